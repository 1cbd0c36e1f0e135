"""Tables: a row for each image or box, or rows of plain features."""
