"""Choosing among the ways to read a source, and finding what the choice leaves unexplained."""
