"""The `sparsefluid` command, its reader, and its models for a server. See docs/trainer.md.

It uses nothing of the library but its public API.
"""

from ._dataset._batches import batches
from ._errors import InputError
from ._serving._model import Model, load

__all__ = ["InputError", "Model", "batches", "load"]
