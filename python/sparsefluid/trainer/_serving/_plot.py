"""Draws what each column is worth, the learning curves and the calibration."""

import importlib.util
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._models._description import Description
from .._reading._recipe import distinct_names
from ._evaluation import Evaluation

_MOST_BARS, _LONGEST_NAME, _BINS = 20, 30, 10
_AS_TYPED = {"text.parse_math": False, "text.usetex": False}  # Names are users' text.


def require_matplotlib() -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("plots are an extra: pip install 'sparsefluid[plot]'")


def draw(model: Description, history: Sequence[dict[str, Any]], found: Evaluation | None) -> Any:
    """A matplotlib figure, of the parts that there is something for."""
    import matplotlib
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:
            """So that a notebook shows it, though pyplot has not been imported."""
            self.savefig(content := io.BytesIO(), format="png")
            return content.getvalue()

    with matplotlib.rc_context(_AS_TYPED):
        count = 2 * bool(found) + bool(history)
        figure = Picture(figsize=(4.6 * count, 4.2), layout="constrained")
        panels = list(figure.subplots(1, count, squeeze=False)[0])
        if found:
            _draw_importance(panels.pop(0), found.report["importance"], model)
            _draw_calibration(panels.pop(), found, model)
        if history:
            _draw_curves(panels[0], history)
        for panel in figure.axes:
            panel.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_importance(panel: Any, importance: dict[str, float], model: Description) -> None:
    names, rises = zip(*list(importance.items())[:_MOST_BARS], strict=True)
    panel.barh(range(len(names)), rises)
    panel.set_yticks(range(len(names)), list(map(_shown, names)))
    panel.invert_yaxis()
    loss = "log loss" if model.targets[0].classes else "squared error"
    loss = loss if len(model.targets) == 1 else "relative loss"
    some = f": the first {len(names)} of {len(importance):,}" * (len(names) < len(importance))
    panel.set(title=f"Importance{some}", xlabel=f"rise in the {loss} when shuffled")


def _draw_curves(panel: Any, history: Sequence[dict[str, Any]]) -> None:
    """An RMSE is squared, to be in the units of the training loss."""
    epochs = [entry["epoch"] for entry in history]
    for name in (name for name in history[0] if name.endswith(("loss", "rmse"))):
        values = np.array([entry[name] for entry in history], float)
        is_root = name.endswith("rmse")
        title = (name.removesuffix("rmse") + "squared error" if is_root else name).replace(
            "_", " ", 1
        )
        panel.plot(epochs, values**2 if is_root else values, marker=".", label=_shown(title))
    panel.xaxis.get_major_locator().set_params(integer=True)
    panel.set(title="Learning curves", xlabel="epoch", ylabel="loss")
    panel.legend(frameon=False)


def _draw_calibration(panel: Any, found: Evaluation, model: Description) -> None:
    """Rows go into bins of equal weight, by their scores."""
    names, lines = distinct_names(model.recipe.labels), []
    for scores, labels in zip(found.scores.T, found.labels.T, strict=True):
        order = np.argsort(scores, kind="stable")
        weights = found.weights[order]
        bins = ((weights.cumsum() - weights / 2) / (weights.sum() or 1) * _BINS).astype(int)
        totals, *sums = (
            np.bincount(bins, weights * it) for it in (1, scores[order], labels[order])
        )
        lines += panel.plot(*(it[totals > 0] / totals[totals > 0] for it in sums), marker="o")
    start = float(found.scores.mean())
    panel.axline((start, start), slope=1, color="grey", linewidth=0.8, linestyle="--")
    panel.set(title="Calibration", xlabel="predicted", ylabel="observed")
    panel.legend(lines, list(map(_shown, names)), frameon=False)


def _shown(name: str) -> str:
    plain = "".join(c if c.isprintable() else " " for c in name)
    return plain if len(plain) <= _LONGEST_NAME else plain[: _LONGEST_NAME - 1] + "…"
