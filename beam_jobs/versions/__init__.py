"""A dataset's folder, and what a new version carries on from earlier ones."""
