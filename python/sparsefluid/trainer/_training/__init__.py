"""A training run: the search for settings, the loop, resuming and publishing."""
