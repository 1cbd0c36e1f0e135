"""Tables whose rows name or hold images."""
