"""Finding the examples that are copies of each other."""
