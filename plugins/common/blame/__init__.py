"""Host self-disable."""
