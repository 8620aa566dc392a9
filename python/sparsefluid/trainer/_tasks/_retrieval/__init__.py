"""Trains a model that recommends, from pairs of a user and an item."""
