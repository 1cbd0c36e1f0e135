"""Users' own transform of each example."""
