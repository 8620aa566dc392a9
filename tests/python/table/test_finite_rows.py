"""No row, and no optimizer's state, ever holds an infinity or a NaN."""

import json

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from tables import Counting, table
from values import read_tensor

optimizer = fluid.optimizer
LARGEST = {"float16": 65504.0, "bfloat16": 2.0**128 - 2.0**120}
RISKY_OPTIMIZERS = {
    "sgd": lambda: optimizer.SGD(1.0),
    "momentum": lambda: optimizer.Momentum(1.0, 0.99),
    "adagrad": lambda: optimizer.Adagrad(3e38, epsilon=0.0),
    "rowwise adagrad": lambda: optimizer.RowwiseAdagrad(3e38, epsilon=0.0),
    "adam": lambda: optimizer.Adam(3e38, epsilon=0.0),
    "ftrl": lambda: optimizer.Ftrl(1e-38),
    "decay": lambda: optimizer.SGD(1.0, regularization=fluid.regularizer.L2Decay(1e20)),
}


def floats_in(path):
    """All numbers of a safetensors file but its keys. U16 is bfloat16."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    found = [np.zeros(0)]
    for entry in json.loads(content[8:start]).values():
        if kind := {"F32": "f4", "F16": "f2", "U16": "u2"}.get(entry.get("dtype")):
            numbers = np.frombuffer(content[start:][slice(*entry["data_offsets"])], kind)
            found.append((numbers.astype("u4") << 16).view("f4") if kind == "u2" else numbers)
    return np.concatenate(found)


def weighted(place, chosen, kind="float32"):
    """Returns a step whose argument is the gradient of every number in the row of key 1."""
    keys, x = layers.data("keys", [1], dtype="int64"), layers.data("x", [1])
    attr = fluid.ParamAttr("w", fluid.initializer.Constant(1.0))
    if kind in ("fixed", "dense"):
        rows = layers.embedding(keys, [2, 19], kind == "fixed", param_attr=attr)
    else:
        rows = layers.sparse_embedding(keys, 19, param_attr=attr, dtype=kind)
    chosen.minimize(layers.reduce_sum(rows * x))
    exe = models.started(place)
    return lambda gradient: exe.run(feed={"keys": [1], "x": [gradient]})


@pytest.mark.parametrize(
    ("dtype", "gradient"), [("float16", 40_000), ("bfloat16", 2.0**127 - 2e31)]
)
def test_a_half_stops_at_its_largest_number(target, dtype, gradient):
    step = weighted(target, optimizer.SGD(1.0), dtype)
    table().assign([1], np.zeros((1, 19)))
    step(gradient)
    step(gradient)
    assert (table().lookup([1]) == -LARGEST[dtype]).all()


@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16", "fixed", "dense"])
@pytest.mark.parametrize("name", RISKY_OPTIMIZERS)
def test_no_formula_overflows_into_a_row_or_its_state(place, set_flag, tmp_path, name, kind):
    set_flag("check_finite", False)  # So that nothing stops the step before the formula.
    step = weighted(place, RISKY_OPTIMIZERS[name](), kind)
    for gradient in [0, 1, 1, 1e19, 1e19, 3e38, 3e38, np.inf, np.nan, -1]:
        step(gradient)
    fluid.io.save_checkpoint(fluid.Executor(place), tmp_path / "run")
    saved = np.concatenate([floats_in(path) for path in tmp_path.rglob("*.safetensors")])
    assert saved.size >= 19
    assert np.isfinite(saved).all()


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("kind", ["float32", "fixed", "dense"])
@pytest.mark.parametrize(
    ("chosen", "gradient"), [(lambda: optimizer.SGD(1e10), 1e30), (lambda: optimizer.Adam(1), 1e20)]
)
def test_a_gradient_that_would_overflow_fails_the_step(
    place, set_flag, fuse, kind, chosen, gradient
):
    set_flag("fuse", fuse)
    step = weighted(place, chosen(), kind)
    step(1)
    before = models.state()
    with pytest.raises(fluid.Error, match=r'gradient of "w" would overflow its update.*clip'):
        step(gradient)
    assert models.state() == before


def test_zero_over_zero_leaves_the_weight(place):
    weighted(place, optimizer.Adagrad(1, epsilon=0.0), "dense")(1)
    assert read_tensor("w")[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("dtype", "number", "message"),
    [
        ("float16", 1e5, r"row 1 has 1e\+05, but a table of float16 holds none beyond 65504"),
        ("float16", -65520, "none beyond 65504"),
        ("bfloat16", 3.4e38, "a table of bfloat16 holds none beyond"),
        ("float32", np.inf, "row 1 has inf, but a table holds only finite numbers"),
        ("float64", np.nan, "row 1 has nan"),
    ],
)
def test_a_number_that_a_table_cannot_hold_is_refused(place, dtype, number, message):
    Counting(place, width=2, dtype=dtype).step([7])
    rows = np.array([[1, 1], [number, 1]], table().lookup([7]).dtype)
    with pytest.raises(fluid.Error, match=message):
        table().assign([7, 8], rows)
    with pytest.raises(fluid.Error, match=message):
        table().get_tensor().set(rows, place)
    assert (list(table()), table().lookup([7]).tolist()) == ([7], [[2, 2]])


def test_a_double_beyond_a_float_is_refused(place):
    Counting(place)
    with pytest.raises(fluid.Error, match="row 0 has"):
        table().assign([8], [[1e300]])


def test_a_new_row_stops_at_the_largest_half(place):
    model = Counting(place, initial=1e5, dtype="float16")
    assert model.step([1]) == [65504]


@pytest.mark.parametrize("number", [np.inf, np.nan, 1e300])
def test_an_initializer_must_be_finite(place, number):
    with pytest.raises((fluid.Error, ValueError), match=r"cannot draw|finite"):
        Counting(place, initial=number).step([1])
