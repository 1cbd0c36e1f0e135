"""The networks, each with its loss and its way of turning outputs into predictions."""
