"""One class for each image or table row."""
