"""From a source to a checked row for each example."""
