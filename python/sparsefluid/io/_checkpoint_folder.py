"""A folder of numbered checkpoints, and the chains that incremental ones form."""

import contextlib
import fcntl
import math
import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import _native
from .._native import Error
from .._team import ALONE, Team
from ._checkpoint import Checkpoint, Damaged

_NAME = re.compile(r"checkpoint-(\d{6}|[1-9]\d{6,})")
_UNFINISHED = ".unfinished"  # Ends the name of one that is being written or removed.
_this_thread = threading.local()


def number_of(path: Path) -> int | None:
    match = _NAME.fullmatch(path.name)
    return int(match[1]) if match else None


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def path_of(self, number: int) -> Path:
        return self.path / f"checkpoint-{number:06}"

    def draft_of(self, number: int) -> Path:
        return self.path_of(number).with_suffix(_UNFINISHED)

    def numbers(self) -> list[int]:
        """Ascending."""
        found = map(number_of, self.path.glob("checkpoint-*"))
        return sorted(number for number in found if number is not None)

    def chain(self, number: int) -> list[Checkpoint]:
        """What loading that one needs, from the full checkpoint on."""
        chain = [Checkpoint.read(self.path_of(number))]
        while link := chain[-1].parent:
            path, needs = self.path_of(link[0]), f"{chain[-1].path.name} adds to"
            if not path.exists():
                raise Damaged(f"the chain has a gap: {needs} {path}, which is missing")
            chain.append(Checkpoint.read(path))
            if chain[-1].checksum != link[1] or link[0] >= number:
                raise Damaged(f"the chain has a gap: {needs} another {path} than is there now")
            number = link[0]
        return chain[::-1]

    @contextlib.contextmanager
    def locked(self, to_write: bool) -> Iterator[None]:
        """Writers take turns, across processes too, and remove nothing that is being read."""
        if getattr(_this_thread, "is_busy", False):  # A signal's handler would wait for itself.
            raise Error("this thread is already saving or loading a checkpoint")
        lock = self.path / ".lock"
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, _this_thread, "is_busy", False)
            _this_thread.is_busy = True
            if to_write or lock.exists():  # A reader may have no right to create it.
                file = stack.enter_context(lock.open("a" if to_write else "r"))
                fcntl.flock(file, fcntl.LOCK_EX if to_write else fcntl.LOCK_SH)
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child shares it.
            yield

    @contextlib.contextmanager
    def drafting(self, number: int) -> Iterator[None]:
        """Makes an empty draft, which becomes that checkpoint once the block has filled it."""
        for leftover in self.path.glob(f"checkpoint-*{_UNFINISHED}"):
            shutil.rmtree(leftover)
        draft = self.draft_of(number)
        draft.mkdir()
        try:
            yield
            for path in [*draft.iterdir(), draft]:
                sync(path)
            draft.rename(self.path_of(number))
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        sync(self.path)

    def keep_newest(self, count: int) -> None:
        """Also keeps their ancestors, and whatever cannot be read or might be needed by that."""
        needed = set(self.numbers()[-count:])
        for number in reversed(self.numbers()):  # A child goes first, so no gap ever opens.
            try:
                parent = Checkpoint.read(self.path_of(number)).parent
            except Damaged:
                if number in needed:
                    needed.add(number - 1)
                continue
            if number not in needed:
                path = self.path_of(number)
                shutil.rmtree(path.rename(path.with_suffix(_UNFINISHED)))
            elif parent:
                needed.add(parent[0])


def verify(
    chain: list[Checkpoint], names: Collection[str], team: Team = ALONE
) -> list[Counter[str]]:
    """Checks all that loading those variables reads, so that no size is taken on trust.

    Returns the lengths of the arrays in each of the newest one's files that are of no table.
    """
    newest = chain[-1]
    tables = [name for name in names if newest.variables[name]["kind"] == "table"]
    with ThreadPoolExecutor(min(_native.thread_count(), 4)) as threads:

        def lengths(checkpoint: Checkpoint, table: str | None) -> list[Counter[str]]:
            files = checkpoint.files_of(table)
            own = list(threads.map(checkpoint.verify, files[team.rank :: team.size]))
            found = team.all_gather("verifying a checkpoint", own)
            return [found[i % team.size][i // team.size] for i in range(len(files))]

        for name in tables:
            keys_written = 0
            for checkpoint in chain:
                keys_written += sum(file["keys"] for file in lengths(checkpoint, name))
                with checkpoint.blaming_manifest():
                    _verify_table(name, checkpoint, newest, keys_written)
        by_file = lengths(newest, None)
    found = sum(by_file, Counter[str]())
    with newest.blaming_manifest():
        for name in set(names) - set(tables):
            for part, array in newest.variables[name]["parts"].items():
                if math.prod(array["shape"]) != found[f"{part}/{name}"]:
                    raise Error(f'"{name}" has shape {array["shape"]}, which its files do not fill')
    return by_file


def _verify_table(name: str, checkpoint: Checkpoint, newest: Checkpoint, keys_written: int) -> None:
    table, last = checkpoint.variables[name], newest.variables[name]
    if not 0 <= table["keys"] <= keys_written:
        raise Error(f'"{name}" claims {table["keys"]:,} keys, but the files hold {keys_written:,}')
    if any(table[field] != last[field] for field in ("dtype", "stored_as", "width", "max_waiting")):
        raise Error(f'"{name}" is not the same table as in {newest.path.name}')
