"""Each task's networks, losses and scores."""
