"""The Slurm adapter: it translates and acts, and decides nothing."""
