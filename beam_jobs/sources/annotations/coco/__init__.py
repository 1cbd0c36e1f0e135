"""COCO JSON, whose files can be too large to hold in memory."""
