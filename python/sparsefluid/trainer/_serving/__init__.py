"""Scores rows with a saved model."""
