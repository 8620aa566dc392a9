"""The `sparsefluid` command."""

from ._commands import app, main

__all__ = ["app", "main"]
