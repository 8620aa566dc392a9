"""Small programs around one growing table, and a click model with every policy on."""

import numpy as np

import sparsefluid as fluid
from sparsefluid import layers

OPTIMIZERS = {
    "sgd": lambda: fluid.optimizer.SGD(0.1),
    "adagrad": lambda: fluid.optimizer.Adagrad(0.1, initial_accumulator_value=0.25),
    "adam": lambda: fluid.optimizer.Adam(0.05),
    "momentum": lambda: fluid.optimizer.Momentum(0.1, 0.9),
    "ftrl": lambda: fluid.optimizer.Ftrl(0.1, 1e-4),
    "rowwise adagrad": lambda: fluid.optimizer.RowwiseAdagrad(0.1, initial_accumulator_value=0.25),
    "merged, on a schedule": lambda: fluid.optimizer.GradientMergeOptimizer(
        fluid.optimizer.Adam(layers.exponential_decay(0.05, 4, 0.5)), k_steps=4
    ),
}
EVERY_POLICY = {"min_count": 2, "max_waiting": 8192, "ttl_steps": 4, "max_keys": 60}


def table(name="w"):
    return fluid.global_scope().find_var(name).get_selected_rows()


def limit_for(keys, row_bytes):
    """The `memory_limit` with room for that many keys, each with that much of row and state."""
    return keys * (row_bytes + 80)


class Counting:
    """Each row starts at 1 and gains 1 for each time that it is trained on."""

    def __init__(self, place, width=1, rate=1.0, initial=1.0, **policy):
        keys = layers.data("keys", [1], dtype="int64")
        attr = fluid.ParamAttr("w", fluid.initializer.Constant(initial))
        self.rows = layers.sparse_embedding(keys, width, param_attr=attr, **policy)
        self.test = fluid.default_main_program().clone(for_test=True)
        fluid.optimizer.SGD(rate).minimize(layers.scale(layers.reduce_sum(self.rows), -1.0))
        self.exe = fluid.Executor(place)
        self.exe.run(fluid.default_startup_program())

    def step(self, keys, program=None):
        (rows,) = self.exe.run(program, {"keys": np.array(keys, np.int64)}, [self.rows])
        return rows[:, 0].tolist()


class Clicks:
    """Has a scope and programs of its own. Two lookups share the table "w"."""

    def __init__(self, place, optimizer="adam", width=5, start=True, **policy):
        self.main, self.startup, self.scope = fluid.Program(), fluid.Program(), fluid.Scope()
        with fluid.program_guard(self.main, self.startup), fluid.unique_name.guard():
            user = layers.data("user", [1], dtype="int64")
            seen = layers.data("seen", [1], dtype="int64", lod_level=1)
            own = layers.sparse_embedding(user, width, param_attr="w", padding_idx=0, **policy)
            rows = layers.sparse_embedding(seen, width, param_attr="w", padding_idx=0)
            self.score = layers.fc([own, layers.sequence_pool(rows, "average")], 1)
            self.test = self.main.clone(for_test=True)
            label = layers.data("label", [1])
            self.loss = layers.mean(layers.sigmoid_cross_entropy_with_logits(self.score, label))
            OPTIMIZERS[optimizer]().minimize(self.loss)
        self.exe = fluid.Executor(place)
        if start:
            self.exe.run(self.startup, scope=self.scope)

    @property
    def table(self):
        return self.scope.find_var("w").get_selected_rows()

    @staticmethod
    def batch(step, size=24):
        """The keys in use drift, so that new ones come and old ones go."""
        random = np.random.default_rng(step)
        offsets = np.cumsum([0, *random.integers(0, 6, size)])

        def keys(count):
            return (
                random.zipf(1.2, count) % 150 + 9 * step * random.integers(0, 2, count) - 1
            ) << 50

        return {
            "user": keys(size)[:, None],
            "seen": (keys(offsets[-1]), offsets),
            "label": random.integers(0, 2, (size, 1)).astype(np.float32),
        }

    def train(self, steps):
        """Returns the losses' bits."""
        return [
            self.exe.run(self.main, self.batch(step), [self.loss], scope=self.scope)[0].tobytes()
            for step in steps
        ]

    def serve(self, batch):
        """Returns the scores' bits."""
        feed = {name: batch[name] for name in ("user", "seen")}
        return self.exe.run(self.test, feed, [self.score], scope=self.scope)[0].tobytes()

    def state(self):
        """All that can be read, whatever the order of the table's rows."""
        keys = sorted(self.table)
        found = {"keys": keys, "rows": self.table.lookup(keys).tobytes()}
        found["stats"] = self.table.stats() | {"bytes": None}
        for variable in self.main.list_vars():
            if variable.persistable and variable.name != "w":
                held = self.scope.find_var(variable.name)
                is_dense = variable.type == fluid.core.VarDesc.VarType.LOD_TENSOR
                values = (held if is_dense else held.get_selected_rows()).get_tensor()
                found[variable.name] = np.array(values).tobytes()
        return found

    def save(self, folder, **options):
        with fluid.scope_guard(self.scope):
            return fluid.io.save_checkpoint(self.exe, folder, self.main, **options)

    def load(self, folder, **options):
        with fluid.scope_guard(self.scope):
            return fluid.io.load_checkpoint(self.exe, folder, self.main, **options)
