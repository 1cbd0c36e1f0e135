"""The generated source."""
