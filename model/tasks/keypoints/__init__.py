"""Objects with named points: a heat map for each point."""
