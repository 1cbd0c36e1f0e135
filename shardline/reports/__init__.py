"""Pages and spreadsheets for people to read."""
