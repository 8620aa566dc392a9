"""A small model that uses both kinds of table, and batches for it."""

import numpy as np

import sparsefluid as fluid
from sparsefluid import layers
from values import read_rows, read_tensor

VOCABULARY = 50


def build(optimizer=None):
    """Returns the loss and the score. The fixed table's lookup comes last."""
    keys = layers.data("keys", [1], dtype="int64", lod_level=1)
    item = layers.data("item", [1], dtype="int64")
    label = layers.data("label", [1])
    bag = layers.sequence_pool(layers.sparse_embedding(keys, 8, param_attr="growing"), "sqrt")
    row = layers.embedding(item, [VOCABULARY, 4], is_sparse=True, param_attr="fixed")
    score = layers.fc(layers.fc([bag, row], 6, act="relu"), 1)
    loss = layers.mean(layers.sigmoid_cross_entropy_with_logits(score, label))
    (optimizer or fluid.optimizer.Adam(0.05)).minimize(loss)
    return loss, score


def batch(seed, size=64):
    random = np.random.default_rng(seed)
    offsets = np.cumsum([0, *random.integers(0, 5, size)])
    item = random.integers(0, VOCABULARY, (size, 1))
    return {
        "keys": (random.integers(-20, 20, offsets[-1]) << 58, offsets),
        "item": item,
        "label": (item % 2).astype(np.float32),
    }


def state(program=None, scope=None):
    """The bytes of every persistable variable."""
    found = {}
    for variable in (program or fluid.default_main_program()).list_vars():
        if variable.type == fluid.core.VarDesc.VarType.SELECTED_ROWS and variable.persistable:
            table = read_rows(variable.name, scope)
            found[variable.name] = table.ids.tobytes() + table.values.tobytes()
        elif variable.persistable:
            found[variable.name] = read_tensor(variable.name, scope).tobytes()
    return found


def started(place, scope=None):
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program(), scope=scope)
    return exe
