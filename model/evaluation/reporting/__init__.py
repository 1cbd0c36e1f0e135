"""What is shown of a model's scores: the report, its parts, and the verdict."""
