"""Tables whose rows are plain features."""
