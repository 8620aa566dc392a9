"""A trained model, as Python programs hold it."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import sparsefluid as fluid
from sparsefluid._runtime._data import holds_compact_model

from .._errors import InputError
from .._models._saved import CHECKPOINTS, MODEL_FILES, RECIPE, SavedModel, checkpoints_in
from .._reading._samples import Numbers
from ._cells import CellScorer, open_compact, scorer_of
from ._scorer import Scorer

_PICKLE_VERSION = 1


class Model:
    """What `train` and `load` give. Any number of threads may use one, and it can be pickled."""

    __module__ = "sparsefluid.trainer"  # Pickles name it.

    def __init__(
        self,
        _folder: Path,
        _device: str,
        _report: dict[str, Any] | None = None,
        _scratch: tempfile.TemporaryDirectory[str] | None = None,
        _watch: bool = False,
        _verify: bool = False,
    ) -> None:
        self._folder, self._device, self._report = _folder.absolute(), _device, _report
        if _scratch:
            weakref.finalize(self, _scratch.cleanup)
        self._saved: SavedModel | None = None  # A compact model has none.
        self._history: list[dict[str, Any]] = []
        self._scorer: Scorer
        if holds_compact_model(_folder):
            self._scorer = open_compact(_folder, _device, _watch, _verify)
            self._description = self._scorer.description
            return
        self._saved, self._history, self._scorer = SavedModel.read(
            _folder, lambda saved: (saved, saved.history(), scorer_of(saved, _device, _watch))
        )
        self._description = self._saved.description

    def __repr__(self) -> str:
        about = self._description
        label, features = about.recipe.with_role("label")[0].name, len(about.recipe.features)
        sizes = f"{features:,} features and {len(self._scorer.table):,} keys"
        return f"<Model {about.settings.model} of {label!r}, with {sizes}>"

    @property
    def history(self) -> list[dict[str, Any]]:
        """A dict for each epoch of the run: `epoch`, `train_loss`, and such as `valid_auc`."""
        return self._history

    @property
    def report(self) -> dict[str, Any] | None:
        """What `sparsefluid train --json` prints, or None for a model from `load`."""
        return self._report

    @property
    def version(self) -> int:
        """The number of the one that scores. It rises each time that its folder is written."""
        return self._on_the_cpu().following.value.version.number

    @property
    def problem(self) -> str | None:
        """Why a newer version is not in use, such as a missing or damaged delta."""
        return self._on_the_cpu().following.problem

    def refresh(self) -> bool:
        """Moves to the folder's newest good version, and returns whether that is a new one."""
        return self._on_the_cpu().following.refresh()

    def predict(self, table: Any, *, shared: Mapping[str, Any] | None = None) -> Numbers:
        """A score for each row: the chance of the positive class, or else the predicted number.

        `table` is an Arrow table, a pandas or Polars DataFrame, a dict of lists or a list of dicts.
        Its columns are found as those of a file are, and only the features are read. `shared` has
        further cells that all rows have in common, such as a user's beside many candidates.
        """
        if isinstance(table, list) and not table:
            return np.empty(0)
        return self._scorer.predict(table, {} if shared is None else dict(shared))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes what it was loaded from. A folder that is not empty requires `overwrite`."""
        folder = Path(folder)
        if folder.is_file():
            raise InputError(f"{folder} exists, and is not a folder")
        if folder.is_dir() and any(folder.iterdir()):
            if not overwrite:
                raise InputError(f"{folder} exists; pass overwrite=True or another folder")
            others = [path for name in MODEL_FILES for path in folder.glob(name)]
            if others and not (folder / RECIPE).exists():
                raise InputError(
                    f"{others[0]} is not from `sparsefluid train`; choose another folder"
                )
            if self._saved and folder.samefile(self._folder) and self._saved.snapshot.is_current():
                return
        if self._saved:
            _write(self._files(), folder)
        else:
            self._on_the_cpu().following.value.version.save_as_base(folder)

    def __getstate__(self) -> dict[str, Any]:
        files = {name: file.read() for name, file in self._files()}
        return {
            "version": _PICKLE_VERSION,
            "files": files,
            "device": self._device,
            "report": self._report,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise InputError("this pickled model needs a newer sparsefluid")
        scratch = tempfile.TemporaryDirectory(prefix="sparsefluid-")
        _write(
            ((name, io.BytesIO(data)) for name, data in state["files"].items()), Path(scratch.name)
        )
        Model.__init__(self, Path(scratch.name), state["device"], state["report"], scratch)

    def _files(self) -> Iterator[tuple[str, BinaryIO]]:
        if self._saved:
            yield from SavedModel(self._current_folder(), self._saved.snapshot).files()
            return
        with tempfile.TemporaryDirectory(prefix="sparsefluid-") as scratch:
            self.save(scratch)
            for path in Path(scratch).iterdir():
                with path.open("rb") as file:
                    yield path.name, file

    def _current_folder(self) -> Path:
        if self._saved:
            self._saved.require_current()
        return self._folder

    def _on_the_cpu(self) -> CellScorer:
        if not isinstance(self._scorer, CellScorer):
            raise InputError("only a model on the CPU can follow its folder")
        return self._scorer


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "cpu",
    watch: bool = False,
    verify: bool = False,
) -> Model:
    """Loads what `train --out`, `train --publish` or `compact` wrote. The device may be "cuda".

    With `watch`, a thread follows the folder. A compact model's blocks are verified when they are
    first used, or with `verify`, now.
    """
    return Model(Path(folder), device, _watch=watch, _verify=verify)


def _write(files: Iterable[tuple[str, BinaryIO]], folder: Path) -> None:
    with fluid.io.replace_files(folder, remove=MODEL_FILES) as draft:
        for name, file in files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            with (draft / name).open("wb") as copy:
                shutil.copyfileobj(file, copy, 1 << 20)
        # With the higher number, it is the newest from the instant that it is beside the old.
        above = max(checkpoints_in(folder / CHECKPOINTS), default=0)
        for number, path in checkpoints_in(draft / CHECKPOINTS).items():
            path.rename(path.with_name(f"checkpoint-{max(number, above + 1):06}"))
            path.with_name(".lock").touch()
