"""Finding a source's files, and what their names say: splits, and which image a label means."""
