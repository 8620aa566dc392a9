"""A model's folder, which docs/formats.md defines, and the unfinished run within it."""

import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import sparsefluid as fluid

from ._errors import InputError
from ._networks import PREFIX, Settings
from ._recipe import Column, Recipe, Target

RECIPE, IDS, CHECKPOINTS = "recipe.json", "ids.parquet", "checkpoints"
_UNFINISHED = "unfinished"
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

    def require_free(self, resume: bool, overwrite: bool) -> None:
        if self._folder.exists() and not self._folder.is_dir():
            raise InputError(f"{self._folder} exists, and is not a folder")
        is_ours = self._work.is_dir() or (self._folder / RECIPE).exists()
        if any(self._folder.glob("*")) and not overwrite and not (resume and is_ours):
            raise InputError(f"{self._folder} exists; pass --resume, --overwrite or another --out")

    def start_afresh(self) -> None:
        if self._work.exists():
            shutil.rmtree(self._work)
        self._work.mkdir(parents=True)

    def resume(self) -> tuple[Path, dict[str, Any]] | None:
        """The checkpoint that has come furthest, and its state. A finished run is opened again."""
        folders = [self.best, self.latest] if self._work.is_dir() else [self._folder / CHECKPOINTS]
        states = {}
        for folder in folders:
            if any(folder.glob("checkpoint-*[0-9]")):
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
        for old in (self._folder / RECIPE, *self._folder.glob(f"{PREFIX}*")):
            old.unlink(missing_ok=True)
        if (self._folder / CHECKPOINTS).exists():
            shutil.rmtree(self._folder / CHECKPOINTS)
        for new in sorted(self.staging.iterdir(), key=lambda path: path.name == RECIPE):
            new.replace(self._folder / new.name)
        if self.latest.exists():
            shutil.rmtree(self.latest)
        self.best.rename(self._folder / CHECKPOINTS)
        _sync(self._folder)
        shutil.rmtree(self._work)

    def abandon(self) -> None:
        """After a failure, leaves nothing in the way of the next try, unless it can be resumed."""
        if self._work.is_dir() and not any(self._work.glob("*/checkpoint-*[0-9]")):
            shutil.rmtree(self._work)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
