"""Draws what each column is worth, the learning curves and the calibration."""

import importlib.util
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._models._description import Description
from .._reading._recipe import distinct_names
from ._evaluation import Evaluation

_MOST_BARS, _LONGEST_NAME, _BINS = 20, 30, 10
_MOST_CALIBRATIONS, _PANELS_IN_A_ROW = 7, 3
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
        heads = min(len(model.targets), _MOST_CALIBRATIONS)
        count = bool(history) + (1 + heads if found else 0)
        rows, columns = math.ceil(count / _PANELS_IN_A_ROW), min(count, _PANELS_IN_A_ROW)
        figure = Picture(figsize=(4.6 * columns, 4.2 * rows), layout="constrained")
        panels = (figure.add_subplot(rows, columns, at + 1) for at in range(count))
        if found:
            _draw_importance(next(panels), found.report["importance"], model)
        if history:
            _draw_curves(next(panels), history, model)
        if found:
            for head, name in enumerate(distinct_names(model.recipe.labels)[:heads]):
                _draw_calibration(next(panels), found, head, name)
        for panel in figure.axes:
            panel.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_importance(panel: Any, importance: dict[str, float], model: Description) -> None:
    names, rises = zip(*list(importance.items())[:_MOST_BARS], strict=True)
    panel.barh(range(len(names)), rises)
    panel.set_yticks(range(len(names)), list(map(_shown, names)))
    panel.invert_yaxis()
    loss = _name_of_the_loss(model)
    some = f": the first {len(names)} of {len(importance):,}" * (len(names) < len(importance))
    panel.set(title=f"Importance{some}", xlabel=f"rise in the {loss} when shuffled")


def _draw_curves(panel: Any, history: Sequence[dict[str, Any]], model: Description) -> None:
    """Several labels' losses are each over that of a constant, so that they share a scale."""

    def curve(name: str) -> Any:
        return np.array([entry.get(name) for entry in history], float)

    targets, curves = model.targets, {"training": curve("train_loss")}
    if len(targets) > 1:
        curves["training"] /= sum(it.loss_of_a_constant / it.deviation**2 for it in targets)
    for name, target in zip(distinct_names(model.recipe.labels), targets, strict=True):
        start = f"valid_{name}." if len(targets) > 1 else "valid_"
        losses = curve(f"{start}logloss") if target.classes else curve(f"{start}rmse") ** 2
        if np.isfinite(losses).any():
            several = {f"validation: {_shown(name)}": losses / target.loss_of_a_constant}
            curves |= several if len(targets) > 1 else {"validation": losses}
    for title, losses in curves.items():
        panel.plot(curve("epoch"), losses, marker=".", label=title)
    panel.xaxis.get_major_locator().set_params(integer=True)
    panel.set(title="Learning curves", xlabel="epoch", ylabel=_name_of_the_loss(model))
    panel.legend(frameon=False)


def _draw_calibration(panel: Any, found: Evaluation, head: int, name: str) -> None:
    """Rows go into bins of equal weight, by their scores."""
    order = np.argsort(found.scores[:, head], kind="stable")
    scores, labels, weights = (
        found.scores[order, head],
        found.labels[order, head],
        found.weights[order],
    )
    bins = ((weights.cumsum() - weights / 2) / (weights.sum() or 1) * _BINS).astype(int)
    totals, *sums = (np.bincount(bins, weights * it) for it in (1, scores, labels))
    panel.plot(*(it[totals > 0] / totals[totals > 0] for it in sums), marker="o")
    panel.axline([float(scores.mean())] * 2, slope=1, color="grey", linewidth=0.8, linestyle="--")
    panel.set(title=f"Calibration of {_shown(name)}", xlabel="predicted", ylabel="observed")


def _name_of_the_loss(model: Description) -> str:
    if len(model.targets) != 1:
        return "loss" if model.recommends else "relative loss"
    return "log loss" if model.targets[0].classes else "squared error"


def _shown(name: str) -> str:
    plain = "".join(c if c.isprintable() else " " for c in name)
    return plain if len(plain) <= _LONGEST_NAME else plain[: _LONGEST_NAME - 1] + "…"
