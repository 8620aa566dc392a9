"""The `sparsefluid` command. It uses nothing of the library but its public API."""
