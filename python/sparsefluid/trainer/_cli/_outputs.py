"""Writes results so that a failure leaves no half of one, and nothing is replaced unasked."""

from contextlib import AbstractContextManager
from pathlib import Path

import sparsefluid as fluid

from .._errors import InputError


def require_free(out: Path, overwrite: bool) -> None:
    if out.exists() and not overwrite and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists; pass --overwrite or another --out")


def new_files(out: Path, folder: Path, overwrite: bool) -> AbstractContextManager[Path]:
    """Gives a folder whose files move to `folder` at the end. `out` is that, or a file in it."""
    require_free(out, overwrite)
    return fluid.io.replace_files(folder.absolute(), manifest=False)
