"""The spec, and making one from a file, options and keywords."""
