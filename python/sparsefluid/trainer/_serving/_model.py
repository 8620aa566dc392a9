"""A trained model, as Python programs hold it."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import sparsefluid as fluid

from .._errors import InputError
from .._models._saved import CHECKPOINTS, MODEL_FILES, RECIPE, SavedModel, checkpoints_in
from .._reading._frames import from_table
from .._reading._reader import Reader
from .._reading._recipe import FEATURES
from .._reading._samples import Numbers
from ._scorer import scorer_of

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
    ) -> None:
        self._device, self._report = _device, _report
        if _scratch:
            weakref.finalize(self, _scratch.cleanup)
        self._saved, self._history, self._scorer = SavedModel.read(
            _folder, lambda saved: (saved, saved.history(), scorer_of(saved, _device))
        )
        self._folder = _folder.absolute()

    def __repr__(self) -> str:
        about = self._saved.description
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

    def predict(self, table: Any) -> Numbers:
        """A score for each row: the chance of the positive class, or else the predicted number.

        `table` is an Arrow table, a pandas or Polars DataFrame, a dict of lists or a list of dicts.
        Its columns are found as those of a file are, and only the features are read.
        """
        if isinstance(table, list) and not table:
            return np.empty(0)
        encoder = self._scorer.encoder
        source = from_table(table, "the table", encoder.recipe.key_rule, encoder.recipe)
        reader = Reader(encoder, [source], FEATURES)
        parts = [self._scorer.scores(chunk.samples) for chunk in reader.chunks()]
        reader.finish(is_trained=True, may_be_empty=True)
        return np.concatenate([np.empty(0), *parts])

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes what `train --out` does. A folder that is not empty requires `overwrite`."""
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
            if folder.samefile(self._folder) and self._saved.snapshot.is_current():
                return
        _write(self._files(), folder)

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

    def _files(self) -> Iterable[tuple[str, BinaryIO]]:
        return SavedModel(self._current_folder(), self._saved.snapshot).files()

    def _current_folder(self) -> Path:
        self._saved.require_current()
        return self._folder


def load(folder: str | os.PathLike[str], *, device: str = "cpu") -> Model:
    """Loads what `sparsefluid train --out FOLDER` saved. The device may also be "cuda"."""
    return Model(Path(folder), device)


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
