"""Each workload through sparsefluid's public API."""

from collections.abc import Callable
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid import layers

from .cells import SETS, Cell, Contender


class _Session:
    """Builds a program in its block, then runs it on feeds that are already in place."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.place = fluid.CUDAPlace(0) if cell.device == "cuda" else fluid.CPUPlace()
        self.main, self.startup, self.scope = fluid.Program(), fluid.Program(), fluid.Scope()
        self.executor = fluid.Executor(self.place)

    def tensor(self, values: Any) -> fluid.LoDTensor:
        return fluid.create_lod_tensor(values, [], self.place)

    def table(self) -> fluid.Variable:
        self.scope.var("table").get_tensor().set(self.cell.table, self.place)
        return self.main.global_block().create_var("table", self.cell.table.shape, persistable=True)

    def sparse_input(self) -> tuple[fluid.Variable, list[dict[str, Any]]]:
        feeds = []
        for ids, values in zip(self.cell.ids, self.cell.gradients, strict=True):
            rows = fluid.core.SelectedRows(ids, self.cell.rows)
            rows.get_tensor().set(values, self.place)
            feeds.append({"rows": rows})
        kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
        return layers.data("rows", self.cell.table.shape, False, type=kind), feeds

    def stepper(
        self, feeds: list[dict[str, Any]], fetches: list[fluid.Variable]
    ) -> Callable[[int], list[Any]]:
        return lambda i: self.executor.run(
            self.main, feeds[i], fetches, scope=self.scope, return_numpy=False
        )


def _ids_and_values(parts: list[fluid.core.SelectedRows]) -> list[Any]:
    return [array for part in parts for array in (part.rows(), np.array(part.get_tensor()))]


def _lookup(session: _Session) -> Contender:
    ids = layers.data("ids", [1], dtype="int64")
    session.main.global_block().append_op(
        "lookup_table", {"W": session.table(), "Ids": ids}, {"Out": "out"}
    )
    feeds = [{"ids": session.tensor(session.cell.ids[i][:, None])} for i in range(SETS)]
    step = session.stepper(feeds, [session.main.global_block().var("out")])
    return Contender(step, lambda: step(0))


def _merge(session: _Session) -> Contender:
    rows, feeds = session.sparse_input()
    step = session.stepper(feeds, [layers.sum(rows)])
    return Contender(step, lambda: _ids_and_values(step(0)))


def _scatter(session: _Session) -> Contender:
    rows, feeds = session.sparse_input()
    table = session.table()
    layers.sums([table, rows], out=table)
    return Contender(session.stepper(feeds, []), lambda: session.stepper(feeds, [table])(0))


def _split(session: _Session) -> Contender:
    rows, feeds = session.sparse_input()
    step = session.stepper(feeds, layers.split_selected_rows(rows, [session.cell.rows // 8] * 8))
    return Contender(step, lambda: _ids_and_values(step(0)))


WORKLOADS = {"lookup": _lookup, "merge": _merge, "scatter": _scatter, "split": _split}


def contender(workload: str, cell: Cell) -> Contender:
    session = _Session(cell)
    with fluid.program_guard(session.main, session.startup):
        return WORKLOADS[workload](session)
