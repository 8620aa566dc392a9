"""Many tables of mixed widths: a step through an `EmbeddingCollection`, beside FBGEMM's."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

import sparsefluid as fluid
import sparsefluid.torch as sft
from sparsefluid import layers

from .cells import RATE, SETS, Floats, Ids, draw_ids, floats, keys_of
from .peers.torch_peer import from_step
from .timing import Contender, Result, check_agreement, median_ms, result
from .workloads import Times, with_fresh_memory

EPSILON = 1e-6


@dataclass(frozen=True)
class Model:
    device: str
    tables: int
    batch: int
    some_widths: tuple[int, ...] = (8, 16, 32, 64)  # The tables take them in turn.
    rows: int = 50_000
    bag: int = 3
    distribution: str = "skewed"

    @property
    def label(self) -> str:
        return f"{self.tables} tables, {self.batch}"

    @property
    def calls(self) -> int:
        """In a turn, which must outlast the waking of threads."""
        return SETS * min(max(1, 2**14 // (self.tables * self.batch)), 64)

    @cached_property
    def widths(self) -> list[int]:
        return list(itertools.islice(itertools.cycle(self.some_widths), self.tables))

    @cached_property
    def ids(self) -> list[Ids]:
        """For each set, a row for each table."""
        count = self.tables * self.batch * self.bag
        return [
            draw_ids(count, self.rows, self.distribution, seed).reshape(self.tables, -1)
            for seed in range(SETS)
        ]

    @cached_property
    def gradients(self) -> list[torch.Tensor]:
        drawn = floats(self.batch + SETS, sum(self.widths), SETS)
        return [self.tensor(drawn[i : i + self.batch].copy()) for i in range(SETS)]

    @cached_property
    def _numbers(self) -> Floats:
        return floats(self.rows * max(self.widths) + self.tables, 1, 0).ravel()

    def table(self, number: int) -> torch.Tensor:
        size = self.rows * self.widths[number]
        return self.tensor(self._numbers[number : number + size]).view(self.rows, -1)

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)


class _Collection:
    """Our side of a model. Each kind of step is a contender, and all train the same tables."""

    def __init__(self, model: Model) -> None:
        keys, self.model = keys_of(np.arange(model.rows)), model
        self.modules = sft.EmbeddingCollection(
            {
                f"f{i}": sft.EmbeddingBag.from_pretrained(
                    model.table(i), False, keys=keys, mode="sum"
                )
                for i in range(model.tables)
            }
        )
        self.optimizer = sft.RowwiseAdagrad(self.modules.parameters(), RATE, eps=EPSILON)
        self.keys = [model.tensor(keys_of(ids)) for ids in model.ids]
        starts = model.tensor(np.arange(model.batch) * model.bag)
        self.features = [
            {name: (its, starts) for name, its in zip(self.modules, keys, strict=True)}
            for keys in self.keys
        ]

    def contender(
        self,
        look_up: Callable[[int], torch.Tensor] | None = None,
        zeroes_by_model: bool = False,
        clips: bool = False,
    ) -> Contender:
        modules, gradients = self.modules, self.model.gradients
        zero_grad = modules.zero_grad if zeroes_by_model else self.optimizer.zero_grad

        def step(i: int) -> list[torch.Tensor]:
            zero_grad()
            out = look_up(i) if look_up else modules(self.features[i], joined=True)
            out.backward(gradients[i])
            if clips:
                torch.nn.utils.clip_grad_norm_(modules.parameters(), 1.0)
            self.optimizer.step()
            return [out]

        return from_step(step)

    def through_cat(self) -> Contender:
        return self.contender(lambda i: torch.cat(list(self.modules(self.features[i]).values()), 1))

    def from_keyed_jagged_tensors(self) -> Contender:
        from torchrec import KeyedJaggedTensor

        lengths = self.model.tensor(np.full(self.model.tables * self.model.batch, self.model.bag))
        names = list(self.modules)
        given = [KeyedJaggedTensor(names, its.ravel(), lengths=lengths) for its in self.keys]
        return self.contender(lambda i: self.modules(given[i], joined=True))

    def on_new_keys(self) -> Contender:
        """A tenth of each batch's keys change every time, and so the tables grow."""
        # An edit through NumPy wakes none of PyTorch's threads.
        keys = [its.numpy() if its.is_cpu else its for its in self.keys]

        def look_up(i: int) -> torch.Tensor:
            keys[i][:, ::10] += 1
            return self.modules(self.features[i], joined=True)

        return self.contender(look_up)


def _program(model: Model, grows: bool) -> Contender:
    """The gradient of its loss is the same as the others', at the cost of a product and a sum."""
    place = fluid.CUDAPlace(0) if model.device == "cuda" else fluid.CPUPlace()
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup):
        pooled = []
        for i, width in enumerate(model.widths):
            ids = layers.data(f"f{i}", [1], dtype="int64", lod_level=1)
            table = fluid.ParamAttr(f"table{i}", fluid.initializer.Constant())
            rows = (
                layers.sparse_embedding(ids, width, param_attr=table)
                if grows
                else layers.embedding(ids, (model.rows, width), True, param_attr=table)
            )
            pooled.append(layers.sequence_pool(rows, "sum"))
        out = layers.concat(pooled, axis=1)
        loss = layers.reduce_sum(out * layers.data("gradient", [sum(model.widths)]))
        fluid.optimizer.RowwiseAdagrad(RATE, epsilon=EPSILON).minimize(loss)
    executor = fluid.Executor(place)
    executor.run(startup, scope=scope)
    for i in range(model.tables):
        variable = scope.var(f"table{i}")
        if grows:
            variable.get_selected_rows().assign(keys_of(np.arange(model.rows)), model.table(i))
        else:
            variable.get_tensor().set(model.table(i), place)
    lengths = [[model.bag] * model.batch]
    feeds = [
        {"gradient": gradient}
        | {
            f"f{i}": fluid.create_lod_tensor(its[:, None], lengths, place)
            for i, its in enumerate(keys_of(ids) if grows else ids)
        }
        for ids, gradient in zip(model.ids, model.gradients, strict=True)
    ]
    return Contender(
        lambda i: executor.run(main, feeds[i], [out], scope=scope, return_numpy=False), list
    )


def _fbgemm(model: Model) -> Contender:
    from .peers import fbgemm_peer

    offsets = model.tensor(np.arange(model.tables * model.batch + 1) * model.bag)
    ids = [model.tensor(its.ravel()) for its in model.ids]
    tables = [model.table(i) for i in range(model.tables)]
    return fbgemm_peer.of_many_tables(tables, ids, offsets, model.gradients, EPSILON)


def _torch(model: Model) -> Contender:
    """For a GPU, where FBGEMM is not installed. PyTorch has no row-wise Adagrad, so it is SGD."""
    bags = [
        torch.nn.EmbeddingBag.from_pretrained(model.table(i), False, mode="sum", sparse=True)
        for i in range(model.tables)
    ]
    optimizer = torch.optim.SGD([bag.weight for bag in bags], RATE)
    starts, ids = (
        model.tensor(np.arange(model.batch) * model.bag),
        list(map(model.tensor, model.ids)),
    )

    def step(i: int) -> list[torch.Tensor]:
        optimizer.zero_grad()
        out = torch.cat([bag(its, starts) for bag, its in zip(bags, ids[i], strict=True)], 1)
        out.backward(model.gradients[i])
        optimizer.step()
        return [out]

    return from_step(step)


def _timed(model: Model, contenders: dict[str, Contender]) -> Times:
    return median_ms({name: its.step for name, its in contenders.items()}, model.calls)


def _beside_peer(model: Model, ours: dict[str, Contender]) -> dict[str, Contender]:
    """Each of `ours` must have tables of its own, not yet trained."""
    if model.device != "cpu":
        check_agreement(ours)
        return ours | {"torch": _torch(model)}
    contenders = ours | {"fbgemm": _fbgemm(model)}
    check_agreement(contenders)
    return contenders


def _step(model: Model) -> Times:
    return _timed(model, _beside_peer(model, {"ours": _Collection(model).contender()}))


def _forward(model: Model) -> Times:
    collection = _Collection(model)
    ours, features = collection.modules["f0"], [its["f0"] for its in collection.features]
    theirs = torch.nn.EmbeddingBag.from_pretrained(model.table(0), False, mode="sum", sparse=True)
    ids = [model.tensor(its[0]) for its in model.ids]
    contenders = {
        "ours": from_step(lambda i: [ours(*features[i])]),
        "torch": from_step(lambda i: [theirs(ids[i], features[i][1])]),
    }
    check_agreement(contenders)
    return median_ms({name: its.step for name, its in contenders.items()}, 32 * SETS)


def _habits(model: Model) -> Times:
    ours = _Collection(model)
    contenders = {
        "plain": ours.contender(),
        "zero_grad": ours.contender(zeroes_by_model=True),
        "clipping": ours.contender(zeroes_by_model=True, clips=True),
    }
    return _timed(model, contenders)


def _interfaces(model: Model) -> Times:
    ours = _Collection(model)
    programs = {"fixed program": _program(model, False), "growing program": _program(model, True)}
    contenders = _beside_peer(model, {"ours": ours.contender()} | programs)
    contenders |= {"cat": ours.through_cat(), "new keys": _Collection(model).on_new_keys()}
    if model.device == "cpu":
        contenders["keyed jagged"] = ours.from_keyed_jagged_tensors()
    return _timed(model, contenders)


def _measured(measure: Callable[[Model], Times], model: Model) -> Times:
    return with_fresh_memory(model.device, partial(measure, model))


def beside_fbgemm(device: str) -> Iterator[Result]:
    for tables, batch in (1, 64), (26, 128), (200, 128), (26, 2048), (200, 2048):
        model = Model(device, tables, batch)
        (_, ours), (peer, theirs) = _measured(_step, model).items()
        yield result("tables", sum(model.widths), model.label, peer, ours, theirs)
    for batch in 32, 128, 256:
        ms = _measured(_forward, Model(device, 1, batch, (32,)))
        yield result("module forward", 32, f"batch {batch}", "torch", ms["ours"], ms["torch"])
    for batch in 128, 2048:
        model = Model(device, 26, batch)
        ms = _measured(_habits, model)
        for habit in "zero_grad", "clipping":
            width = sum(model.widths)
            yield result(f"tables {habit}", width, model.label, "plain", ms[habit], ms["plain"])


def in_other_ways(device: str) -> Iterator[Result]:
    """Other interfaces and other shapes, each beside the peer's step."""
    usual = Model(device, 26, 128)
    odd = Model(device, 7, 1000, (4, 20, 100, 256), 300_000, 11, "uniform")
    for model in usual, dataclasses.replace(usual, tables=100, batch=512, rows=9_000, bag=1), odd:
        ms = _measured(_interfaces, model)
        peer = "fbgemm" if device == "cpu" else "torch"
        theirs = ms.pop(peer)
        for way, ours in ms.items():
            name = "joined" if way == "ours" else way
            yield result(name, sum(model.widths), model.label, peer, ours, theirs)
