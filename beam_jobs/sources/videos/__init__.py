"""Videos. Formats list them as they list images, and workers turn each into its frames."""
