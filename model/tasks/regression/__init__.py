"""Numbers for each image or table row."""
