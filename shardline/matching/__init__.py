"""Telling which images show the same picture: edited copies, overlaps and near frames.

Pure functions of arrays: `features` of each image, `candidates` from those, and `confirm` for each
pair that `trials` picks. `search` runs them all in one process.
"""
