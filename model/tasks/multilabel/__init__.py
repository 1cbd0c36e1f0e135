"""Any number of classes for each image or table row."""
