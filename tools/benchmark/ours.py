"""Each workload through sparsefluid's public API, on feeds that are already in place."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid import distributed, layers
from sparsefluid.initializer import Constant

from .cells import (
    CTR_SLOTS,
    RATE,
    SECTIONS,
    SETS,
    Cell,
    CtrData,
    Ids,
    attention_inputs,
    draw_ids,
    fm_ids,
    keys_of,
)
from .timing import Contender

_TABLE = fluid.ParamAttr("table", Constant())


class _Builder:
    def __init__(self, cell: Cell, grows: bool, is_distributed: bool) -> None:
        self.cell, self.grows, self.is_distributed = cell, grows, is_distributed
        self.place = fluid.CUDAPlace(0) if cell.device == "cuda" else fluid.CPUPlace()
        self.scope, self.executor = fluid.Scope(), fluid.Executor(self.place)
        self.feeds: list[dict[str, Any]] = [{} for _ in range(cell.sets)]

    def feed(self, name: str, arrays: list[Any], lod: list[Ids] | None = None) -> None:
        tensors = [fluid.create_lod_tensor(array, [], self.place) for array in arrays]
        for feed, tensor in zip(self.feeds, itertools.cycle(tensors)):
            tensor.set_lod(lod or [])
            feed[name] = tensor

    def data(self, name: str, arrays: list[Any], lod: list[Ids] | None = None) -> fluid.Variable:
        self.feed(name, arrays, lod)
        dtype = str(arrays[0].dtype).removeprefix("torch.")
        return layers.data(name, list(arrays[0].shape[1:]), dtype=dtype)

    def look_up(self, name: str, ids: list[Ids], lod: list[Ids] | None = None) -> fluid.Variable:
        fed = self.data(
            name, [(keys_of(i) if self.grows else i).reshape(len(i), -1) for i in ids], lod
        )
        if self.grows:
            width, dtype, limit = self.cell.width, self.cell.stored_as, self.cell.memory_limit
            return layers.sparse_embedding(
                fed, width, param_attr=_TABLE, dtype=dtype, memory_limit=limit
            )
        size = self.cell.rows, self.cell.width
        return layers.embedding(fed, size, True, self.is_distributed, param_attr=_TABLE)

    def selected_rows(self) -> fluid.Variable:
        for feed, ids, values in zip(self.feeds, self.cell.ids, self.cell.gradients(), strict=True):
            feed["rows"] = fluid.core.SelectedRows(ids, self.cell.rows)
            feed["rows"].get_tensor().set(values, self.place)
        kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
        return layers.data("rows", [self.cell.rows, self.cell.width], False, type=kind)

    def finish(self, *fetches: fluid.Variable) -> Contender:
        self.executor.run(fluid.default_startup_program(), scope=self.scope)
        main = fluid.default_main_program()
        main.matmul_precision = self.cell.precision
        table = self.scope.find_var("table")
        if table and self.cell.sets > SETS:
            self._fill_as_a_long_run_would(table.get_selected_rows())
        elif table:
            if self.grows:
                table.get_selected_rows().set_rows(keys_of(np.arange(self.cell.rows)))
            values = table.get_selected_rows().get_tensor() if self.grows else table.get_tensor()
            values.set(self.cell.table(), self.place)
        return Contender(
            lambda i: self.executor.run(
                main, self.feeds[i], fetches, scope=self.scope, return_numpy=False
            ),
            lambda results: [array for result in results for array in _arrays_of(result)],
            table and self.grows and table.get_selected_rows(),
        )

    def _fill_as_a_long_run_would(self, table: Any) -> None:
        """A step comes first, so that the rows have optimizer state by the time that they spill."""
        self.executor.run(feed=self.feeds[0], scope=self.scope)
        table.erase(table.rows())
        keys, rows, piece = keys_of(np.arange(self.cell.rows)), self.cell.table(), 1 << 18
        for first in range(0, len(keys), piece):
            table.assign(keys[first : first + piece], rows[first : first + piece])


def _arrays_of(result: fluid.LoDTensor | fluid.core.SelectedRows) -> list[Any]:
    if isinstance(result, fluid.LoDTensor):
        return [result]
    return [np.array(result.rows(), np.int64), result.get_tensor()]


def _copy(b: _Builder) -> Contender:
    return b.finish(layers.concat([b.data("x", b.cell.gradients())]))


def _lookup(b: _Builder) -> Contender:
    return b.finish(b.look_up("ids", b.cell.ids))


def _bags(b: _Builder) -> fluid.Variable:
    return layers.sequence_pool(b.look_up("ids", b.cell.ids, [b.cell.offsets]), "sum")


def _merge(b: _Builder) -> Contender:
    return b.finish(layers.sum(b.selected_rows()))


def _scatter(b: _Builder) -> Contender:
    table = layers.create_parameter([b.cell.rows, b.cell.width], "float32", attr=_TABLE)
    layers.sums([table, b.selected_rows()], out=table)
    return Contender(b.finish().step, lambda _: [b.scope.var("table").get_tensor()])


def _split(b: _Builder) -> Contender:
    heights = [b.cell.rows // SECTIONS] * SECTIONS
    return b.finish(*layers.split_selected_rows(b.selected_rows(), heights))


def _train(b: _Builder) -> Contender:
    pooled = _bags(b)
    fluid.optimizer.Adagrad(RATE).minimize(layers.mean(pooled))
    b.feed(f"{pooled.name}@GRAD", b.cell.gradients(pooled=True))  # As the peers' backward takes it.
    return b.finish(pooled)


def _sequence(b: _Builder) -> Contender:
    rows = b.look_up("ids", b.cell.ids)
    fluid.optimizer.SGD(RATE).minimize(layers.mean(rows))
    b.feed(f"{rows.name}@GRAD", b.cell.gradients())
    return b.finish(rows)


def _ctr(b: _Builder) -> Contender:
    data = CtrData.of(b.cell)
    slots = [
        b.look_up(f"slot{s}", [ids[s::CTR_SLOTS] for ids in b.cell.ids]) for s in range(CTR_SLOTS)
    ]
    x = layers.concat([*slots, b.data("numbers", data.numbers)], axis=1)
    for i, weight in enumerate(data.weights):
        x = layers.fc(
            x, weight.shape[1], param_attr=f"w{i}", act="relu" if weight.shape[1] > 1 else None
        )
    loss = layers.mean(layers.sigmoid_cross_entropy_with_logits(x, b.data("label", data.labels)))

    # One backward pass serves two optimizers: Adagrad for the table and Adam for the rest.
    pairs = fluid.append_backward(loss)
    fluid.optimizer.Adagrad(RATE).apply_gradients([p for p in pairs if p[0].name == "table"])
    adam = fluid.optimizer.Adam()
    dense = distributed.distributed_optimizer(adam) if b.is_distributed else adam
    dense.apply_gradients([p for p in pairs if p[0].name != "table"])
    contender = b.finish(loss)
    for i, weight in enumerate(data.weights):
        b.scope.var(f"w{i}").get_tensor().set(weight, b.place)
    return contender


def _fm(b: _Builder) -> Contender:
    sums, squares = layers.sum_and_squares(b.look_up("ids", fm_ids(b.cell)))
    pairs = layers.slice(layers.square(sums) - squares, [1], [1], [b.cell.width])
    logit = layers.slice(sums, [1], [0], [1]) + layers.reduce_sum(pairs, 1, keep_dim=True) * 0.5
    label = b.data("label", CtrData.of(b.cell).labels)
    loss = layers.mean(layers.sigmoid_cross_entropy_with_logits(logit, label))
    fluid.optimizer.Adagrad(RATE).minimize(loss)
    return b.finish(loss)


def _attention(b: _Builder, causal: bool = False) -> Contender:
    *inputs, gradients = attention_inputs(b.cell)
    q, k, v = (b.data(name, sets) for name, sets in zip("qkv", inputs, strict=True))
    q.stop_gradient = k.stop_gradient = v.stop_gradient = False
    out = layers.attention(q, k, v, causal=causal)
    fluid.append_backward(layers.mean(out))
    b.feed(f"{out.name}@GRAD", gradients)
    return b.finish(out, *(out.block.var(f"{name}@GRAD") for name in "qkv"))


def filling_and_finding(cell: Cell) -> dict[str, Callable[[int], object]]:
    """Two passes over as many keys as the cell has rows: into an empty table, and a full one."""
    if cell.distribution == "uniform":
        ids = np.arange(cell.rows)
    else:
        ids = draw_ids(cell.rows, cell.rows, cell.distribution, 0)
    b = _Builder(cell, grows=True, is_distributed=False)
    batches = [
        fluid.create_lod_tensor(keys, [], b.place)
        for keys in keys_of(ids).reshape(-1, cell.count, 1)
    ]
    with fluid.program_guard(main := fluid.Program(), startup := fluid.Program()):
        rows = layers.sparse_embedding(layers.data("keys", [1], dtype="int64"), cell.width)

    def find(_: int) -> None:
        for keys in batches:
            b.executor.run(main, {"keys": keys}, [rows], scope=b.scope, return_numpy=False)

    def fill(_: int) -> None:
        b.executor.run(startup, scope=b.scope)
        find(0)

    return {"fill": fill, "find": find}


def contender(workload: str, cell: Cell, is_distributed: bool = False) -> Contender:
    builders: dict[str, Callable[[_Builder], Contender]] = {
        "copy": _copy,
        "lookup": _lookup,
        "pooled": lambda b: b.finish(_bags(b)),
        "merge": _merge,
        "scatter": _scatter,
        "split": _split,
        "train": _train,
        "sequence": _sequence,
        "ctr": _ctr,
        "fm": _fm,
        "attention": _attention,
        "causal attention": lambda b: _attention(b, causal=True),
    }
    build = builders[workload.removeprefix("growing ")]
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        return build(_Builder(cell, workload.startswith(("growing ", "fm")), is_distributed))
