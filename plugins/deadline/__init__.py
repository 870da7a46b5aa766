"""The Deadline plugin. repository.py lists the modules that run inside Deadline, on the standard library alone."""
