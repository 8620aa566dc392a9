"""A folder of numbered checkpoints, and the chains that incremental ones form."""

import contextlib
import errno
import fcntl
import re
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from .. import _native
from .._native import Error
from ._checkpoint import Checkpoint, Damaged

_NAME = re.compile(r"checkpoint-(\d{6}|[1-9]\d{6,})")
_UNFINISHED = ".unfinished"  # Ends the name of one that is being written or removed.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # From a file system that has none.
_this_thread = threading.local()


def number_of(path: Path) -> int | None:
    match = _NAME.fullmatch(path.name)
    return int(match[1]) if match else None


class CheckpointFolder:
    """For one save, load or inspection, since it reads each manifest only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: dict[int, Checkpoint] = {}

    def path_of(self, number: int) -> Path:
        return self.path / f"checkpoint-{number:06}"

    def draft_of(self, number: int) -> Path:
        return self.path_of(number).with_suffix(_UNFINISHED)

    def numbers(self) -> list[int]:
        """Ascending."""
        found = map(number_of, self.path.glob("checkpoint-*"))
        return sorted(number for number in found if number is not None)

    def read(self, number: int) -> Checkpoint:
        if number not in self._read:
            self._read[number] = Checkpoint.read(self.path_of(number))
        return self._read[number]

    def parent_of(self, checkpoint: Checkpoint, number: int) -> int | None:
        """The number of the one that it adds to. Raises if that one is not there."""
        if checkpoint.parent is None:
            return None
        parent, checksum = checkpoint.parent
        path, needs = self.path_of(parent), f"the chain has a gap: {checkpoint.path.name} adds to"
        if not path.exists():
            raise Damaged(f"{needs} {path}, which is missing")
        if parent >= number or self.read(parent).checksum != checksum:
            raise Damaged(f"{needs} another {path} than is there now")
        return parent

    def chain(self, number: int) -> list[Checkpoint]:
        """What loading that one needs, from the full checkpoint on."""
        chain = [self.read(number)]
        while (parent := self.parent_of(chain[-1], number)) is not None:
            chain.append(self.read(number := parent))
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
                try:
                    fcntl.flock(file, fcntl.LOCK_EX if to_write else fcntl.LOCK_SH)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child shares it.
                except OSError as error:
                    if error.errno not in _NO_LOCKS:
                        raise
            yield

    @contextlib.contextmanager
    def drafting(self, number: int) -> Iterator[None]:
        """Makes an empty draft, which becomes that checkpoint once the block has filled it."""
        for leftover in self.path.glob(f"checkpoint-*{_UNFINISHED}"):
            shutil.rmtree(leftover)
        with contextlib.closing(_native.Draft(self.draft_of(number))) as draft:
            yield
            draft.commit_as(self.path_of(number))

    def keep_newest(self, count: int) -> None:
        """Also keeps their ancestors, and whatever cannot be read or might be needed by that."""
        numbers = self.numbers()
        needed = set(numbers[-count:])
        for number in reversed(numbers):  # A child goes first, so no gap ever opens.
            try:
                parent = self.read(number).parent
            except Damaged:
                if number in needed:
                    needed.add(number - 1)
                continue
            if number not in needed:
                path = self.path_of(number)
                shutil.rmtree(path.rename(path.with_suffix(_UNFINISHED)))
            elif parent:
                needed.add(parent[0])
