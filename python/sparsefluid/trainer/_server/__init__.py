"""The HTTP server of `sparsefluid serve`, and its workers."""
