"""Formats that pack many images into one binary file."""
