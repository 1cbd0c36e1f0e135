"""Training a network on one or many devices."""
