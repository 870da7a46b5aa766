"""The process around each job. Standard library only, and a job that succeeds loads as little as can be."""
