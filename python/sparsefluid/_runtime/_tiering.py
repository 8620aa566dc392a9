"""A table's `memory_limit` and `spill_dir`, in the forms that users give them."""

import numbers
import os
from typing import TypeAlias

from .. import _native
from ._paths import local_path

MemoryLimit: TypeAlias = int | float | str | None
SpillDir: TypeAlias = str | os.PathLike[str] | None


def bytes_in(memory_limit: MemoryLimit) -> int:
    """0 stands for no limit."""
    if memory_limit is None:
        return 0
    if isinstance(memory_limit, bool) or not isinstance(memory_limit, str | numbers.Real):
        raise TypeError(f'memory_limit must be bytes, or text such as "8GB", not {memory_limit!r}')
    try:
        return _native.bytes_named(str(memory_limit))
    except _native.Error as error:
        raise ValueError(str(error)) from None


def folder_in(spill_dir: SpillDir) -> str:
    """Returns an absolute path, since the process may change folder before the table spills."""
    if spill_dir is None:
        return ""
    if not isinstance(spill_dir, str | os.PathLike):
        raise TypeError(f"spill_dir must be a path, not {spill_dir!r}")
    return os.path.abspath(local_path(spill_dir))
