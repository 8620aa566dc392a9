"""Paths as users give them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from .. import _native

PathLike: TypeAlias = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """Returns the path with `~` expanded. Raises for a URL, even one that has been a `Path`."""
    if re.match(r"[A-Za-z][\w+.-]*(::[\w+.-]+)*:(/|$)", os.fspath(path)):
        raise _native.Error(
            f"{path} is a URL, but only local paths can be read and written; mount the store, or "
            "copy the files with its own tool"
        )
    return Path(path).expanduser()
