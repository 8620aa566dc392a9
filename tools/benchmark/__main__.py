"""Times sparsefluid beside its peers, in turns, after checking that they give the same answer."""

import argparse
import dataclasses
import importlib
import json
from functools import partial
from pathlib import Path

from . import chart, extras, long_runs, models, ranks, workloads
from .timing import say

STANDARD = {name: partial(workloads.standard, name) for name in workloads.IN_PYTHON} | {
    "insert": partial(workloads.beside_maps, "insert")
}
EXTRA = {
    "key search": partial(workloads.beside_maps, "key search"),
    "odd shapes": partial(extras.odd_shapes),
    "scaling": partial(extras.scaling),
    "fill": partial(extras.fill),
    "memory": partial(extras.memory),
    "overhead": partial(extras.overhead),
    "bounded": partial(long_runs.bounded),
    "checkpoint": partial(long_runs.checkpoint),
    "models": partial(models.beside_twins),
    "ranks": partial(ranks.over_ranks),
    # Imported late, so that the rest runs where the trainer's packages are missing.
    "trainer": partial(
        lambda d: importlib.import_module("benchmark.trainer").from_file_to_model(d)
    ),
}


def main() -> None:
    measurements = STANDARD | EXTRA
    parser = argparse.ArgumentParser("tools/bench", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=measurements, default=STANDARD)
    parser.add_argument("--json", action="store_true", help="print the results as one object")
    parser.add_argument("--chart", type=Path, help="draw the speedups to this file")
    args = parser.parse_args()

    results = [result for name in args.only for result in measurements[name](args.device)]
    say("")
    for (workload, peer), speedup in chart.mean_speedups(results).items():
        say(f"{workload:17}{speedup:6.2f}x {peer}")
    workloads.say_share_of_copy(results, args.device)
    if args.json:
        print(json.dumps({"results": [dataclasses.asdict(result) for result in results]}))
    if args.chart:
        chart.draw(results, args.chart)


main()
