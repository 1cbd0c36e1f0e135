"""Keypoints in each format that can hold them. They are listed as the `points` of boxes."""
