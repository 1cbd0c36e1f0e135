"""What the formats share: pairing labels with their images, and making examples of them."""
