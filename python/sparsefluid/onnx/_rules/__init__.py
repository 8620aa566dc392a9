"""The rule for each op that ONNX can express. Importing a family's module registers its rules."""

from . import (  # noqa: F401
    _activations,
    _arithmetic,
    _attention,
    _images,
    _indices,
    _lookups,
    _losses,
    _recurrent,
    _reductions,
    _sequences,
    _shapes,
    _tensors,
)
from ._call import RULES

__all__ = ["RULES"]
