"""Email and Slack alerts."""
