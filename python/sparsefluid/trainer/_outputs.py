"""Writes results so that a failure leaves no half of one, and nothing is replaced unasked."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ._errors import InputError


@contextlib.contextmanager
def new_files(out: Path, folder: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a folder whose files move to `folder` at the end. `out` is that, or a file in it."""
    if out.exists() and not overwrite and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists; pass --overwrite or another --out")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as staging:
        yield Path(staging)
        for file in Path(staging).iterdir():
            file.replace(folder / file.name)
