"""Draws a run's speedups over each peer."""

import statistics
from collections import defaultdict
from pathlib import Path

from .timing import Result


def mean_speedups(results: list[Result]) -> dict[tuple[str, str], float]:
    """By workload and peer: the geometric mean over the cells."""
    cells = defaultdict(list)
    for result in results:
        cells[result.workload, result.peer].append(result.speedup)
    return {key: statistics.geometric_mean(speedups) for key, speedups in cells.items()}


def draw(results: list[Result], path: Path) -> None:
    from matplotlib import pyplot

    means = {
        key: mean
        for key, mean in mean_speedups(results).items()
        if key[1] not in ("fixed", "plain")
    }
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 0.6 + 0.28 * len(means)), layout="constrained")
    colors = ["#3b6ea5" if peer == "torch" else "#d08c3c" for _, peer in means]
    bars = axes.barh(
        [f"{workload} / {peer}" for workload, peer in means], means.values(), color=colors
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times the peer's speed")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
