"""A bad host costs users seconds, and never a job."""
