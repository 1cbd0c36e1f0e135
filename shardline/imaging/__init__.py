"""Decoding images, fitting them to a size, and drawing on them."""
