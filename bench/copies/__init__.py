"""The search for copies: what it finds, what it costs, and what it does to a score."""
