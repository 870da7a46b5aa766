"""What hosts ask of the watcher: the endpoint, and the records that pass through it."""
