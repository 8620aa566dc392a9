"""A model's state: in a `state_dict()`, and in a checkpoint."""
