"""Corrections to labels, which a build applies without touching the source."""
