"""Masks: files of their own, or painted from polygons. Workers turn each into a `Mask`."""
