"""Auditing anyone's split: what leaks between its parts, and which labels conflict."""
