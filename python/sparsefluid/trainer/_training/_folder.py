"""The folder that a run writes: its unfinished checkpoints, and at the end its model."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    are_checkpoints_finite,
    checkpoints_in,
    link_newest,
    renumber_above,
)

from .._errors import InputError
from .._models._saved import CHECKPOINTS, MODEL_FILES, RECIPE, UNFINISHED
from .._models._typed_json import from_json
from ._progress import RunState

_LOCK, _PROBE = ".training-lock", ".rename-probe"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # A file system has no locks.


class Workspace:
    """Where a run keeps its checkpoints. A model that is already there stays until it ends."""

    def __init__(self, folder: Path, is_lasting: bool) -> None:
        self.folder, self._work, self.is_lasting = folder, folder / UNFINISHED, is_lasting
        self.best, self.latest = self._work / "best", self._work / "latest"
        self.ids = self._work / "ids"  # A stream's `IdLog`.
        self.first_rows = self._work / "first-rows"
        self.published = folder / CHECKPOINTS

    @contextlib.contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Keeps other runs out. A failure leaves nothing in the way, unless it can be resumed."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} exists, and is not a folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / _LOCK, self.folder):
            self._require_renaming()
            with fluid.io.replace_files(self.folder):
                pass  # Finishes the moves of a run that died while it published.
            self._require_free(resume, overwrite)
            try:
                yield
            finally:
                if not (checkpoints_in(self.best) or checkpoints_in(self.latest)):
                    self.discard_run()

    def _require_renaming(self) -> None:
        """Each checkpoint takes its name by a rename, so a run would fail at its first."""
        probe = self.folder / _PROBE
        shutil.rmtree(probe, ignore_errors=True)
        try:
            (probe / "old").mkdir(parents=True)
            (probe / "old" / "file").touch()
            try:
                (probe / "old").rename(probe / "new")
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise InputError(
                    f"{self.folder} is on a file system that cannot rename folders "
                    f"({error.strerror}), which checkpoints need; give --out a local folder, and "
                    "copy the model from there"
                ) from None
        finally:
            shutil.rmtree(probe, ignore_errors=True)

    def _require_free(self, resume: bool, overwrite: bool) -> None:
        can_resume = self.has_begun() or checkpoints_in(self.published)
        is_empty = all(path.name == _LOCK or path.is_dir() for path in self.folder.rglob("*"))
        if not is_empty and not overwrite and not (resume and can_resume):
            ways = "--resume, --overwrite" if can_resume else "--overwrite"
            raise InputError(f"{self.folder} exists; pass {ways} or another --out")
        is_ours = self.has_begun() or self.has_model()
        others = [path for name in MODEL_FILES for path in self.folder.glob(name)]
        if others and not is_ours:
            raise InputError(f"{others[0]} is not from `sparsefluid train`; choose another --out")

    def has_begun(self) -> bool:
        """Whether there is an unfinished run, though it may have no checkpoint yet."""
        return self._work.is_dir()

    def has_model(self) -> bool:
        return (self.folder / RECIPE).exists()

    def start_afresh(self) -> None:
        """Keeps a stream's first rows, which no checkpoint has yet."""
        self._work.mkdir(parents=True, exist_ok=True)
        for checkpoints in filter(Path.exists, (self.latest, self.best)):
            self.discard(checkpoints)
        for path in set(self._work.iterdir()) - {self.first_rows}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def discard_run(self) -> None:
        if self._work.exists():
            for checkpoints in filter(Path.exists, (self.latest, self.best)):
                self.discard(checkpoints)
            shutil.rmtree(self._work)

    def discard(self, checkpoints: Path) -> None:
        """Renames them, so that a kill leaves no half of a checkpoint to resume from."""
        checkpoints.replace(tempfile.mkdtemp(prefix="discarded-", dir=self._work))

    def furthest(self) -> tuple[Path, RunState] | None:
        """The unfinished run's checkpoints that have come furthest, and their state."""
        found = [(f, state) for f in (self.best, self.latest) if (state := state_in(f))]
        return max(found, key=lambda x: (x[1].progress.epoch, x[1].progress.steps), default=None)

    def finished(self, may_be_damaged: bool) -> RunState | None:
        """Returns the state of the finished run. One that may be damaged, and is, gives None."""
        try:
            return state_in(self.published)
        except InputError:
            if may_be_damaged:
                return None
            raise

    def reopened(self, checkpoints: Path) -> Path:
        """Returns the checkpoints to go on from. A finished run becomes unfinished again."""
        if checkpoints != self.published:
            return checkpoints
        self.start_afresh()
        with fluid.io.replace_files(self.best, manifest=False) as draft:
            link_newest(self.published, draft)
        return self.best

    def is_best_finite(self) -> bool:
        """Whether all its weights and optimizer state are. It reads one file at a time."""
        return are_checkpoints_finite(self.best)

    @contextlib.contextmanager
    def publishing(self) -> Iterator[Path]:
        """Gives a folder for the model's files. The old model and the run go as they appear."""
        with fluid.io.replace_files(self.folder, remove=[*MODEL_FILES, UNFINISHED]) as draft:
            yield draft
            link_newest(self.best, draft / CHECKPOINTS)
            renumber_above(draft / CHECKPOINTS, self.published)


def state_in(folder: Path) -> RunState | None:
    """Returns the state of the newest checkpoint, if there is one."""
    if not checkpoints_in(folder):
        return None
    found = fluid.io.inspect(folder)
    if found["problems"]:
        raise InputError(f"cannot resume: {found['problems'][0]}")
    try:
        return from_json(RunState, found["checkpoints"][-1]["extra"], "extra")
    except ValueError as error:
        raise InputError(f"cannot resume: {folder} is not from a run: {error}") from None


@contextlib.contextmanager
def locked(path: Path, used: Path) -> Iterator[None]:
    """Locks a file, since on NFS a folder's lock holds only within one host."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The holder removes the file at its end, and its lock then excludes no one.
            is_held = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_held = False
        except OSError as error:
            if not (is_held := error.errno in _NO_LOCKS):
                raise
        if not is_held:
            raise InputError(f"another run is using {used}")
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
