"""Tests of ops, your own included. `import sparsefluid` does not load this module."""

from ._op_test import OpTest

__all__ = ["OpTest"]
