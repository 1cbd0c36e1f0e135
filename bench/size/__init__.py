"""Builds of very large sources, and the memory that each of their processes needs."""
