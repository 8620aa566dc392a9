"""Trains a model that predicts labels."""
