"""The rule for each op that ONNX can express. Importing a family's module registers its rules."""

from . import _arithmetic, _images, _lookups, _losses, _recurrent, _reductions, _sequences, _shapes  # noqa: F401
from ._call import RULES

__all__ = ["RULES"]
