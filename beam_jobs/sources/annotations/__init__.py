"""Formats that keep labels in files of their own, apart from the images."""
