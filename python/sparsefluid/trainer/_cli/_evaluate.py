"""Shows an evaluation, as lines or as a picture."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sparsefluid as fluid
from sparsefluid._runtime._data import holds_compact_model

from .._errors import InputError
from .._models._description import Description
from .._models._saved import SavedModel
from .._training._display import show_metrics
from .._using._evaluation import Evaluation
from .._using._plot import draw, require_matplotlib
from ._outputs import new_files

_NOT_METRICS = ("rows", "pairs", "known_pairs", "unseen", "unseen_by_column", "importance")


def lines_of(report: dict[str, Any]) -> Iterator[str]:
    figures = {name: value for name, value in report.items() if name not in _NOT_METRICS}
    yield f"{report['rows']:,} rows  {show_metrics(figures)}"
    yield f"{report['unseen']:6.1%} of the ids were not trained on"
    yield from (f"{it:6.1%} in {name!r}" for name, it in report["unseen_by_column"].items() if it)
    if "importance" in report:
        yield "the loss rises, when a column is shuffled, by"
        yield from (f"{rise:10.4g}  {name!r}" for name, rise in report["importance"].items())


def require_plottable(out: Path, overwrite: bool) -> None:
    require_matplotlib()
    out = fluid.io.local_path(out)
    if out.suffix.lower() not in (".png", ".svg", ".pdf") or out.is_dir():
        raise InputError(f"--plot takes the name of a .png, .svg or .pdf file, not {out}")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; pass --overwrite or another --plot")


def save_plot(
    folder: Path, model: Description, found: Evaluation, out: Path, overwrite: bool
) -> None:
    folder = fluid.io.local_path(folder)
    history = [] if holds_compact_model(folder) else SavedModel.read(folder, SavedModel.history)
    with new_files(out, out.parent, overwrite) as staging:
        draw(model, history, found).savefig(staging / out.name, dpi=150)
