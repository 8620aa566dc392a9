"""A model's folder, which docs/formats.md defines, and the unfinished run within it."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import sparsefluid as fluid

from ._errors import InputError
from ._networks import VARIABLES, Settings
from ._recipe import Column, Recipe, Target

RECIPE, IDS, CHECKPOINTS = "recipe.json", "ids.parquet", "checkpoints"
_UNFINISHED = "unfinished-training"
_WHOLE = "checkpoint-*[0-9]"
_FORMAT, _VERSION = "sparsefluid recipe", 1


@dataclass(frozen=True)
class Description:
    """What recipe.json holds."""

    recipe: Recipe
    target: Target
    settings: Settings

    @staticmethod
    def read(folder: Path) -> "Description":
        path = folder / RECIPE
        if not path.is_file():
            hint = "; finish it with train --resume" if (folder / _UNFINISHED).is_dir() else ""
            raise InputError(f"{folder} holds no model from `sparsefluid train`{hint}")
        try:
            saved = json.loads(path.read_bytes())
            if saved["version"] > _VERSION:
                raise InputError(f"{path} needs a newer sparsefluid")
            columns = [Column(**column) for column in saved["columns"]]
            recipe = Recipe(columns, saved["has_names"], saved["sep"])
            if saved["features"] != [column.namespace for column in recipe.features]:
                raise ValueError("its features are not those of its columns")
            return Description(recipe, Target(**saved["target"]), Settings(**saved["settings"]))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from None

    def write(self, folder: Path) -> None:
        saved = {
            "format": _FORMAT,
            "version": _VERSION,
            "features": [column.namespace for column in self.recipe.features],
            **asdict(self.recipe),
            "target": asdict(self.target),
            "settings": asdict(self.settings),
        }
        (folder / RECIPE).write_text(json.dumps(saved, indent=1) + "\n")


class Workspace:
    """Where a run keeps its checkpoints. A model that is already there stays until it ends."""

    def __init__(self, folder: Path, is_lasting: bool) -> None:
        self._folder, self._work, self.is_lasting = folder, folder / _UNFINISHED, is_lasting
        self.best, self.latest = self._work / "best", self._work / "latest"
        self.staging = self._work / "model"

    @contextlib.contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """For one run at a time. A failure leaves nothing in the way, unless it can be resumed."""
        if self._folder.exists() and not self._folder.is_dir():
            raise InputError(f"{self._folder} exists, and is not a folder")
        self._folder.mkdir(parents=True, exist_ok=True)
        with _opened(self._folder) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is using {self._folder}") from None
            self._require_free(resume, overwrite)
            try:
                yield
            finally:
                if self._work.is_dir() and not any(self._work.glob(f"*/{_WHOLE}")):
                    shutil.rmtree(self._work)

    def _require_free(self, resume: bool, overwrite: bool) -> None:
        can_resume = self._work.is_dir() or any((self._folder / CHECKPOINTS).glob(_WHOLE))
        if any(self._folder.iterdir()) and not overwrite and not (resume and can_resume):
            ways = "--resume, --overwrite" if can_resume else "--overwrite"
            raise InputError(f"{self._folder} exists; pass {ways} or another --out")
        is_ours = self._work.is_dir() or (self._folder / RECIPE).exists()
        if not is_ours and (others := self._model_files()):
            raise InputError(f"{others[0]} is not from `sparsefluid train`; choose another --out")

    def _model_files(self) -> list[Path]:
        """The recipe comes first."""
        names = [RECIPE, "__model__", IDS, CHECKPOINTS, *VARIABLES]
        return [path for name in names for path in self._folder.glob(name)]

    def start_afresh(self) -> None:
        if self._work.exists():
            shutil.rmtree(self._work)
        self._work.mkdir(parents=True)

    def resume(self, may_reopen: bool) -> tuple[Path, dict[str, Any]] | None:
        """The checkpoint that has come furthest, and its state. It may be a finished run's."""
        folders = [self.best, self.latest]
        if may_reopen and not self._work.is_dir():
            folders = [self._folder / CHECKPOINTS]
        states = {}
        for folder in folders:
            if any(folder.glob(_WHOLE)):
                found = fluid.io.inspect(folder)
                if found["problems"]:
                    raise InputError(f"cannot resume: {found['problems'][0]}")
                states[folder] = found["checkpoints"][-1]["extra"]

        def position(folder: Path) -> tuple[int, int]:
            return states[folder]["progress"]["epoch"], states[folder]["progress"]["steps"]

        return (furthest := max(states, key=position), states[furthest]) if states else None

    def reopen(self, checkpoints: Path) -> None:
        if checkpoints.parent != self._work:
            shutil.copytree(checkpoints, self._work / "copy")
            (self._work / "copy").rename(self.best)

    def publish(self) -> None:
        """Moves what is staged into place. The recipe comes last, and marks the model as whole."""
        for name in (RECIPE, IDS):
            _sync(self.staging / name)
        for old in self._model_files():
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        for new in sorted(self.staging.iterdir(), key=lambda path: path.name == RECIPE):
            new.replace(self._folder / new.name)
        if self.latest.exists():
            shutil.rmtree(self.latest)
        self.best.rename(self._folder / CHECKPOINTS)
        _sync(self._folder)
        shutil.rmtree(self._work)


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    """A folder too."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
