"""The trainer in a job. Each rank reads a share of the files, and trains on part of each batch."""

import contextlib
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import IO

from sparsefluid import distributed

from .._errors import InputError
from .._reading._findings import Findings
from .._reading._samples import Integers
from .._reading._sources import Share, Source
from ._cache import stamps_of
from ._store import Store


def is_rank_zero() -> bool:
    return distributed.rank() == 0


def own_part(rows: Integers) -> Integers:
    """Returns this rank's part of the rows, which may be empty."""
    return part_of(rows, distributed.rank(), distributed.size())


def part_of(rows: Integers, rank: int, size: int) -> Integers:
    return rows[len(rows) * rank // size : len(rows) * (rank + 1) // size]


def scratch_parent() -> Path | None:
    """Hosts do not share their temporary folders, as they do the current one. All ranks call it."""
    return Path.cwd() if len(set(distributed.all_gather(socket.gethostname()))) > 1 else None


def scratch_folder() -> tuple[Path, tempfile.TemporaryDirectory[str] | None]:
    """Returns a folder that all ranks see, and on rank 0 its owner, whose end removes it."""
    parent = scratch_parent()
    owner = (
        tempfile.TemporaryDirectory(prefix="sparsefluid-", dir=parent) if is_rank_zero() else None
    )
    return Path(distributed.all_gather(owner.name if owner else "")[0]), owner


def require_same_rows(fingerprint: object) -> None:
    read = distributed.all_gather(fingerprint)
    if ranks := [rank for rank, theirs in enumerate(read) if theirs != read[0]]:
        raise InputError(
            f"rank {ranks[0]} read other rows than rank 0; give every rank the same files and "
            "options, and they will share the rows"
        )


def read_in_shares(
    sources: Sequence[Source], read: Callable[[Store, Sequence[Share]], Findings]
) -> tuple[Store, Findings] | None:
    """Each rank reads its share, and gets those of all.

    All return None if any fails, since a share may have begun between quotes, and none but the
    first knows its lines' numbers. Each rank must then read everything.
    """
    stamps = stamps_of(sources)
    own = stamps and [
        [s.title, s.names, stamp[:2]] for s, stamp in zip(sources, stamps, strict=True)
    ]
    if any(not theirs or theirs != own for theirs in distributed.all_gather(own)):
        return None
    with _shared_folder() as (folder, is_local):
        found, store, findings = None, Store(), Findings.of(sources)
        with contextlib.suppress(InputError, OSError):
            if folder and stamps:
                part = Store((folder / str(distributed.rank())).open("w+b"))
                found = read(part, _own_shares([size for size, *_ in stamps])), part.pieces
                del part  # Another host sees a file's content once it is closed.
        try:
            for rank, theirs in enumerate(parts := distributed.all_gather(found)):
                if folder and theirs and all(parts):
                    store.adopt(_kept(folder / str(rank), is_local), theirs[1])
                    findings.extend(theirs[0])
        except OSError:
            parts = [None]
        return (store, findings) if all(distributed.all_gather(all(parts))) else None


def _own_shares(sizes: list[int]) -> list[Share]:
    """Returns the part of each file that lies in this rank's stretch of all the files' bytes."""
    rank, size = distributed.rank(), distributed.size()
    stretch = [sum(sizes) * edge // size for edge in (rank, rank + 1)]
    return [
        Share(*(min(max((edge - start) / length, 0), 1) for edge in stretch))
        for start, length in zip(accumulate([0, *sizes]), sizes, strict=False)
    ]


@contextlib.contextmanager
def _shared_folder() -> Iterator[tuple[Path | None, bool]]:
    """Yields a folder, or None if none can be made, and whether all ranks are on one host."""
    parent = scratch_parent()
    with contextlib.ExitStack() as stack:

        def make() -> Path | None:
            with contextlib.suppress(OSError):
                folder = tempfile.TemporaryDirectory("", "sparsefluid-", parent, True)
                return Path(stack.enter_context(folder))
            return None

        yield distributed.on_rank_zero(make), parent is None


def _kept(path: Path, is_local: bool) -> IO[bytes]:
    """An open file outlasts its name, but not on a network's file system."""
    if is_local:
        return path.open("rb")
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with path.open("rb") as file:
        shutil.copyfileobj(file, copy, 1 << 20)
    copy.flush()
    return copy
