"""Seeded random models, to show that how a program is run changes nothing that it learns."""

import itertools
import random

import numpy as np

import sparsefluid as fluid
from sparsefluid import _native, distributed, layers
from sparsefluid.initializer import Uniform
from values import Dense, read

WIDTH, ROWS, SAMPLES, STEPS = 3, 11, 9, 4
FETCHES = ("nothing", "the loss", "some", "everything")


class _Network:
    """Grows two kinds of value: one row for each sample, and one value for the whole batch."""

    def __init__(self, choices, squash):
        self.squash = squash
        self.choices, self.names = choices, (f"p{n}" for n in itertools.count())
        self.ids = [layers.data(name, [1], dtype="int64") for name in ("user", "item")]
        self.bag = layers.data("bag", [1], dtype="int64", lod_level=1)
        self.is_sparse = {name: choices.random() < 0.7 for name in ("divided", "whole")}
        self.by_sample = [layers.data("x", [WIDTH], dtype="float64"), self.look_up()]
        self.by_batch = []

    def look_up(self):
        pick = self.choices.choice
        ids, table = pick([*self.ids, self.bag]), pick(["growing", "counting", "divided", "whole"])
        options = {"padding_idx": pick([None, 2]), "dtype": "float64"}
        if table in self.is_sparse:
            how = self.is_sparse[table], table == "divided"
            rows = layers.embedding(ids, [ROWS, WIDTH], *how, param_attr=table, **options)
        else:
            attr = fluid.ParamAttr(table, Uniform(-1, 1))
            bounds = {"min_count": 2} if table == "counting" else {}
            rows = layers.sparse_embedding(ids, WIDTH, param_attr=attr, **options, **bounds)
        is_bag = ids is self.bag
        return layers.sequence_pool(rows, pick(["sum", "average", "sqrt"])) if is_bag else rows

    def parameter(self, *shape):
        return layers.create_parameter(shape, "float64", next(self.names))

    def sample(self):
        return self.choices.choice(self.by_sample[-3:] + self.by_sample)

    def total(self):
        """Over the batch, with every reduction and wherever the batch's axis lies."""
        x = self.sample()
        return self.choices.choice(
            [
                lambda: layers.mean(x),
                lambda: layers.reduce_mean(x),
                lambda: layers.reduce_mean(x, dim=0),
                lambda: layers.reduce_mean(x, dim=0, keep_dim=True),
                lambda: layers.reduce_sum(x) * 0.1,
                lambda: layers.reduce_sum(x, dim=0) * 0.1,
                lambda: layers.mean(layers.reduce_mean(x, dim=1)),
                lambda: layers.mean(layers.scale(self.samples_last(x), 2)),
                lambda: layers.reduce_mean(layers.scale(self.samples_last(x), 2), dim=1),
                lambda: layers.mean(layers.square(self.parameter(WIDTH))),
            ]
        )()

    def samples_last(self, x):
        return layers.matmul(self.parameter(WIDTH, WIDTH), x, transpose_y=True)

    def grow(self):
        pick = self.choices.choice
        if self.choices.random() < 0.3:
            self.by_batch.append(self.total())
            return
        shared = pick(self.by_batch) if self.by_batch else self.parameter(WIDTH)
        steps = [
            self.look_up,
            lambda: self.sample() + self.look_up(),
            lambda: layers.fc(self.sample(), WIDTH, act=pick(["tanh", "relu", None])),
            lambda: self.squash(self.sample() * self.sample()),
            lambda: layers.dropout(self.sample(), 0.3),
            lambda: self.sample() - shared,
            lambda: self.sample() * layers.sigmoid(shared),
        ]
        self.by_sample.append(pick(steps)())

    def loss(self):
        for _ in range(self.choices.randint(1, 9)):
            self.grow()
        self.by_sample.append(self.squash(self.by_sample[-1] + self.by_sample[1]))
        last = self.choices.choice([layers.mean, layers.reduce_mean])(self.by_sample[-1])
        shapes = [lambda x: x, layers.square, layers.tanh]
        terms = [layers.reduce_sum(self.choices.choice(shapes)(x)) for x in self.by_batch[-2:]]
        return layers.sum([last, *terms]) if terms else last


def _optimizer(choices):
    pick, optimizers = choices.choice, fluid.optimizer
    clips = fluid.clip.GradientClipByValue, fluid.clip.GradientClipByGlobalNorm
    options = {
        "grad_clip": pick([None, None, *(clip(0.05) for clip in clips)]),
        "regularization": pick([None, None, fluid.regularizer.L2Decay(0.1)]),
    }
    rate = pick([lambda: 0.1, lambda: layers.exponential_decay(0.1, 2, 0.5)])()
    # A large epsilon, so that a gradient which is zero but for rounding moves nothing.
    chosen = pick(
        [
            lambda: optimizers.SGD(rate, **options),
            lambda: optimizers.Momentum(rate, 0.9, **options),
            lambda: optimizers.Adagrad(rate, 1e-2, **options),
            lambda: optimizers.RowwiseAdagrad(rate, 1e-2, **options),
            lambda: optimizers.Adam(rate, epsilon=1e-2, **options),
        ]
    )()
    return optimizers.GradientMergeOptimizer(chosen, 2) if choices.random() < 0.2 else chosen


def _feed(step, rank, ranks):
    """That rank's part of the step's batch. Parts are unequal, and some are empty."""
    draw = np.random.default_rng(step)
    ids, x = draw.integers(ROWS, size=(SAMPLES, 5)), draw.normal(size=(SAMPLES, WIDTH))
    bags = [row[2 : 2 + draw.integers(4)] for row in ids]
    ends = [0, *sorted(draw.integers(SAMPLES + 1, size=ranks - 1)), SAMPLES]
    own = slice(ends[rank], ends[rank + 1])
    offsets = np.cumsum([0, *map(len, bags[own])])
    bag = np.concatenate([ids[0, :0], *bags[own]]), offsets
    return {"user": ids[own, 0], "item": ids[own, 1], "x": x[own], "bag": bag}


class RandomModel:
    def __init__(self, seed, is_sharded=False, squash=layers.tanh):
        self.is_sharded, self.main, self.startup = is_sharded, fluid.Program(), fluid.Program()
        choices = random.Random(seed)
        with fluid.program_guard(self.main, self.startup), fluid.unique_name.guard():
            self.loss = _Network(choices, squash).loss()
            pairs, count = fluid.append_backward(self.loss), choices.randint(1, 3)
            for first in reversed(range(count)):
                optimizer = _optimizer(choices)
                if is_sharded and first == 0:
                    optimizer = distributed.distributed_optimizer(optimizer)
                optimizer.apply_gradients(pairs[first::count])
        outputs = [op.outputs.values() for op in self.main._native.ops()]
        written = {name for slots in outputs for names in slots for name in names}
        variables = self.main.list_vars()
        self.computed = [v.name for v in variables if v.name in written and not v.persistable]

    def learn(self, place, fetches):
        """Every parameter after a few steps, with the parts of all ranks joined."""
        exe, scope, choices = fluid.Executor(place), fluid.Scope(), random.Random(0)
        part = (distributed.rank(), distributed.size()) if self.is_sharded else (0, 1)
        exe.run(self.startup, scope=scope)
        for step in range(STEPS):
            some = choices.sample(self.computed, 3)
            wanted = dict(zip(FETCHES, [[], [self.loss], some, self.computed], strict=True))[
                fetches
            ]
            exe.run(self.main, _feed(step, *part), wanted, scope=scope, return_numpy=False)
        return {p.name: self._whole(scope.var(p.name), p) for p in self.main.all_parameters()}

    def assert_serving_gives_the_bits_of_running(self):
        """Batch sizes repeat, so that each recorded run is played again with other values."""
        exe, scope = fluid.Executor(fluid.CPUPlace()), fluid.Scope()
        exe.run(self.startup, scope=scope)
        exe.run(self.main, _feed(0, 0, 1), scope=scope)
        test = self.main.clone(for_test=True)
        outputs = [name for op in test.global_block().ops for name in op.output("Out")]
        dense = [
            n for n in outputs if n in self.computed and not test.global_block().var(n).lod_level
        ]
        for targets in ([self.loss.name], dense):
            served = _native.ServedProgram(
                test._native, list(_feed(0, 0, 1)), targets, scope._scope
            )
            for step, ranks in itertools.product(range(1, 6), [1, 3, 3, 20]):
                feed = _feed(step, step % ranks, ranks)
                ours, expected = (
                    served.run(list(feed.values())),
                    exe.run(test, feed, targets, scope=scope),
                )
                assert [(x.shape, x.tobytes()) for x in ours] == [
                    (x.shape, x.tobytes()) for x in expected
                ]

    def _whole(self, variable, parameter):
        is_table = parameter.type == fluid.core.VarDesc.VarType.SELECTED_ROWS
        own = read(variable.get_selected_rows() if is_table else variable.get_tensor())
        parts = distributed.all_gather(own) if self.is_sharded else [own]
        values = np.concatenate([part.values for part in parts])
        if isinstance(own, Dense):
            return values if parameter.name == "divided" else own.values
        keys = np.concatenate([part.ids for part in parts])
        return np.c_[keys, values][np.argsort(keys)]
