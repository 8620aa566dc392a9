"""What a model can be trained for. Each task has its own samples, metrics and search."""
