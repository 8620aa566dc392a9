"""Whole examples beside their PyTorch twins: that the losses agree, and the time of a step."""

import importlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import sparsefluid as fluid

from . import self_attention
from .peers import twins
from .timing import Result, median_ms, result, say

STEPS = 50
TOLERANCE = 1e-4


def beside_twins(device: str) -> Iterator[Result]:
    for name in ("recommender", "wide_and_deep", "two_towers"):
        with (
            fluid.program_guard(fluid.Program(), fluid.Program()),
            fluid.scope_guard(fluid.Scope()),
            fluid.unique_name.guard(),
        ):
            yield _compare(name, device)
    yield from self_attention.beside_padded(device)


def _compare(name: str, device: str) -> Result:
    example = importlib.import_module(name)
    feeds = list(itertools.islice(example.load().batches(example.BATCH, 1), STEPS))
    loss, _ = example.build()
    exe = example.common.executor(device)
    weights, batches = _for_twin(exe, feeds, device)
    twin = getattr(twins, name)(weights)

    exe.run(fluid.default_startup_program())
    steps = {
        "ours": lambda i: exe.run(feed=feeds[i], fetch_list=[loss])[0].item(),
        "torch": lambda i: twin(batches[i]),
    }
    gap = max(abs(steps["ours"](i) - steps["torch"](i)) for i in range(STEPS))
    say(f"models: over {STEPS} steps, the losses of {name} and its twin differ by {gap:.1e}")
    if not gap <= TOLERANCE:
        raise RuntimeError("our answer differs from that of torch")
    return result("models", example.WIDTH, name, "torch", *median_ms(steps, STEPS).values())


def _for_twin(
    exe: fluid.Executor, feeds: list[dict[str, Any]], device: str
) -> tuple[twins.Tensors, list[twins.Tensors]]:
    """Our starting weights, with a row for every key of the feeds, and the feeds by row."""
    scope, block = fluid.Scope(), fluid.default_main_program().global_block()
    exe.run(fluid.default_startup_program(), scope=scope)
    lookups = [op for op in block.ops if op.type == "lookup_sparse_table"]
    for op, feed in itertools.product(lookups, feeds):
        scope.var("keys").get_tensor().set(
            _parts(feed[op.input("Ids")[0]])[0].reshape(-1, 1), exe.place
        )
        draw = {attr: op.attr(attr) for attr in ("min", "max", "seed")}
        grow = fluid.op.Operator(op.type, W=op.input("W"), Ids="keys", Out="rows", **draw)
        grow.run(scope, exe.place)

    tables = {op.input("Ids")[0]: op.input("W")[0] for op in lookups}
    keys, weights = {}, {}
    for name in (parameter.name for parameter in block.all_parameters()):
        if name in tables.values():
            table = scope.var(name).get_selected_rows()
            keys[name] = np.sort(table.rows())
        values = (
            table.lookup(keys[name]) if name in keys else np.array(scope.var(name).get_tensor())
        )
        weights[name] = torch.tensor(values, device=device, requires_grad=True)

    def translated(name: str, value: Any) -> Any:
        values, *offsets = _parts(value)
        values = np.searchsorted(keys[tables[name]], values) if name in tables else values
        tensors = [torch.tensor(array, device=device) for array in (values, *offsets)]
        return tensors if offsets else tensors[0]

    return weights, [{name: translated(name, v) for name, v in feed.items()} for feed in feeds]


def _parts(feed: Any) -> tuple[Any, ...]:
    return feed if isinstance(feed, tuple) else (feed,)
