"""The Deadline event plugin and post-task script, and what lays them into a repository."""
