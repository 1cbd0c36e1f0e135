"""Finding wrong labels: each example is judged by a model that never saw its identity."""
