"""Examples that come from the user's own code."""
