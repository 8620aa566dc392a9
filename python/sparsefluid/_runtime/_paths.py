"""Paths as users give them."""

import os
from pathlib import Path
from typing import TypeAlias

from .. import _native

PathLike: TypeAlias = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """Returns the path with `~` expanded. Raises for a URL, even one that has been a `Path`."""
    _native.require_local_path(path)
    return Path(path).expanduser()
