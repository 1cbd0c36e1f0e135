"""YOLO's text files, and the settings and lists of classes beside them."""
