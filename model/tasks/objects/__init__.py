"""Locating objects."""
