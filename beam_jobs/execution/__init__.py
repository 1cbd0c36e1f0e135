"""Running work on Beam's runners."""
