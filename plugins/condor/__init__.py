"""The HTCondor adapter: it translates and acts, and decides nothing."""
