"""The layers that Fluid keeps apart from its main ones."""

from . import layers

__all__ = ["layers"]
