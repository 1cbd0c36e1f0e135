"""Keeping what is tied together out of different splits."""
