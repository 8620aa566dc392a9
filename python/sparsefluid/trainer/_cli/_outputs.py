"""Writes results so that a failure leaves no half of one, and nothing is replaced unasked."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import sparsefluid as fluid

from .._errors import InputError
from .._training._folder import locked

_LOCK = ".writing-"  # The start of a lock file's name.


@contextlib.contextmanager
def claimed(out: Path, folder: Path, overwrite: bool) -> Iterator[None]:
    """Lets one run at a time write `out`, which is `folder` or a file in it."""
    _require_free(out, overwrite)
    if folder.is_file():
        raise InputError(f"{folder} exists, and is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    name = zlib.crc32(os.fsencode(out.relative_to(folder)))  # The name itself may be too long.
    with locked(folder / f"{_LOCK}{name:08x}", out):
        _require_free(out, overwrite)  # Another run may have just ended.
        yield


@contextlib.contextmanager
def new_files(out: Path, folder: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a folder whose files move to `folder` at the end. `out` is that, or a file in it."""
    out, folder = map(fluid.io.local_path, (out, folder))
    with (
        claimed(out, folder, overwrite),
        fluid.io.replace_files(folder.absolute(), manifest=False) as draft,
    ):
        yield draft
        for path in draft.iterdir():  # Another program may have written one meanwhile.
            _require_free(folder / path.name, overwrite)


def _require_free(out: Path, overwrite: bool) -> None:
    if overwrite or not out.exists():
        return
    if not out.is_dir() or any(not path.name.startswith(_LOCK) for path in out.iterdir()):
        raise InputError(f"{out} exists; pass --overwrite or another --out")
