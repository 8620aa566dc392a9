"""What changes a model that is in use: updates, streams, and the versions that they publish."""
