"""Loads users' own ops."""

import os

from .. import _native
from .._calls import suggests_keywords
from ._paths import local_path


@suggests_keywords
def load_op_library(lib_filename: str | os.PathLike[str]) -> None:
    """Registers the ops of a shared library, for `append_op` and `op.Operator`.

    docs/cpp.md shows how to write one. Call this before any program runs.
    """
    _native.load_op_library(str(local_path(lib_filename)))
