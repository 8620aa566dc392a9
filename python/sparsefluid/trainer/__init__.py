"""What the `sparsefluid` command does, for Python programs. See docs/trainer.md."""

from ._dataset._batches import batches
from ._errors import InputError, InputWarning
from ._serving._model import Model, load
from ._training._notebook import train

__all__ = ["InputError", "InputWarning", "Model", "batches", "load", "train"]
