"""Samples as a data set: kept on disk, split, shuffled and shared among ranks."""
