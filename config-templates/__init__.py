"""Jinja2 templates for every file that mulligan writes."""
