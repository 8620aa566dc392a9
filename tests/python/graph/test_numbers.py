"""Python's operators on variables, and integers and bools from end to end."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import _native, layers

LARGE = 2**60 + 1
VALUES = {
    "x": np.array([[0.5], [-1.5], [2.0]], np.float32),
    "i": np.array([[LARGE], [0], [3]]),
    "j": np.array([[LARGE - 1], [0], [2]]),
    "b": np.array([[True], [False], [True]]),
}


def declare():
    return {name: fluid.data(name, [-1, 1], array.dtype) for name, array in VALUES.items()}


def run(place, targets, feed=VALUES, program=None):
    return fluid.Executor(place).run(program, feed, targets)


def op_types():
    return [op.type for op in fluid.default_main_program().global_block().ops]


def test_operators_give_what_numpy_does(place):
    expressions = [
        *("i + 1", "i * 3 - j", "-i", "abs(j - i)", "i // 7", "i % 1000", "99 % (i + 1)"),
        *(f"i == {LARGE}", "i != j", "i > j", "2 >= i", "i < 2.5", "x <= 0.5", "x ** 2", "2 ** x"),
        *(
            "x * (i != 0)",
            "b * x",
            "(i == j) * x",
            "1 - b",
            "b + b.astype('int64')",
            "b == (x > 1)",
        ),
        *("b & (x > 1)", "~b | (i == j)", "b ^ True", "x % 0.75", "i.astype('bool')"),
    ]
    names = declare()
    results = run(place, [eval(expression, dict(names)) for expression in expressions])
    for expression, result in zip(expressions, results, strict=True):
        expected = eval(expression, dict(VALUES))
        assert result.dtype == expected.dtype, expression
        np.testing.assert_array_equal(
            result if result.dtype.kind != "f" else result.round(5),
            expected if expected.dtype.kind != "f" else expected.round(5),
            expression,
        )


def test_layers_keep_large_integers_exact(place):
    i = declare()["i"]
    targets = [layers.scale(i, 2, LARGE), layers.clip(i, 1, LARGE - 1), layers.reduce_mean(i)]
    scaled, clipped, mean = (result.ravel().tolist() for result in run(place, targets))
    assert scaled == [3 * LARGE, LARGE, LARGE + 6]
    assert (clipped, mean) == ([LARGE - 1, 1, 3], [(LARGE + 3) // 3])


def test_int64_that_is_fed_as_int32_does_not_overflow(place):
    i = layers.reshape(declare()["i"], [-1])
    [squares] = run(place, [i * i], {"i": np.array([[2**20]], np.int32)})
    assert squares.tolist() == [2**40]


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_int64_that_is_fed_as_another_type_is_joined_and_stored_as_declared(place, dtype):
    i = layers.reshape(declare()["i"], [-1])
    kept = layers.create_global_var([1], 0, "int64", persistable=True)
    layers.assign(fluid.data("k", [1], "int64"), kept)
    pairs = layers.stack([i, layers.fill_constant([1], "int64", LARGE)], 1)
    results = run(place, [pairs, kept], {"i": np.array([[3]], dtype), "k": np.array([4], dtype)})
    assert [(it.dtype, it.tolist()) for it in results] == [("int64", [[3, LARGE]]), ("int64", [4])]


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("i * 0.5", TypeError, "is int64, so cast it"),
        ("i * x", TypeError, "so cast one of them"),
        ("x // 2", fluid.Error, "must be integers"),
        ("x & b", fluid.Error, "must be bool"),
        ("layers.relu(b)", fluid.Error, "not bool"),
        ("layers.embedding(b, [2, 2])", fluid.Error, "must be int64, int32 or uint64, not bool"),
        ("layers.clip(i, 2, 1)", ValueError, "min is 2, but max is 1"),
        ("layers.fc(x, 2, act='prelu')", ValueError, "act must be None or one of"),
    ],
)
def test_a_misuse_raises_and_adds_no_op(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, {"layers": layers, **declare()})
    assert op_types() == []


def test_searching_a_list_adds_no_op_but_a_kept_mask_does(place):
    x, i, j, _ = declare().values()
    assert [x, i, j].index(j) == 2
    misfit = i == x
    assert op_types() == []

    copy = i + 0
    mask = copy == j
    layers.increment(copy, -1)
    assert op_types()[-2:] == ["equal", "increment"]
    clone = fluid.default_main_program().clone(for_test=True)
    assert run(place, [mask], program=clone)[0].ravel().tolist() == [False, True, False]
    with pytest.raises(TypeError, match="cast one of them"):
        layers.logical_not(misfit)


def test_a_division_by_zero_changes_nothing(place):
    _, i, j, _ = declare().values()
    weight = layers.create_parameter(
        [1], "float32", "w", default_initializer=fluid.initializer.Constant(1)
    )
    counter = layers.increment(layers.create_global_var([1], 0, "int64", True, name="counter"))
    fluid.optimizer.SGD(1).minimize(layers.mean(weight * (i / j)))
    fluid.Executor(place).run(fluid.default_startup_program())
    with pytest.raises(fluid.Error, match=r'Y\[1\] is 0 \(in "j.*divided by zero'):
        run(place, [])
    for name, value in (weight.name, 1), (counter.name, 0):
        assert np.array(fluid.global_scope().find_var(name).get_tensor()).tolist() == [value]


def test_a_served_program_checks_its_divisor_on_every_request():
    _, i, j, _ = declare().values()
    target, program = (i % j > 0) & (i != 9), fluid.default_main_program()
    served = _native.ServedProgram(program._native, ["i", "j"], [target.name], fluid.Scope()._scope)
    dividends = np.array([[7], [9], [4]])
    for _ in range(2):
        assert served.run([dividends, np.full((3, 1), 2)])[0].ravel().tolist() == [
            True,
            False,
            False,
        ]
        with pytest.raises(fluid.Error, match=r"elementwise_mod: Y\[2\] is 0"):
            served.run([dividends, np.array([[1], [1], [0]])])


@pytest.mark.parametrize("descending", [False, True])
def test_a_long_sort_keeps_equal_numbers_in_order(place, descending):
    values = np.random.default_rng(0).integers(50, size=(9001, 2)).astype(np.float32)
    values[::97] = np.nan
    keys = np.nan_to_num(values, nan=99)
    x = fluid.data("x", [-1, 2])
    targets = [layers.argsort(x, 0, descending)[1], layers.argmax(x), layers.argmin(x)]
    order, largest, smallest = run(place, targets, {"x": values})
    np.testing.assert_array_equal(order, np.argsort(-keys if descending else keys, 0, "stable"))
    assert largest.tolist() == smallest.tolist() == [0, 0]


def test_layers_that_are_composed(place):
    x = declare()["x"]
    zeros, nan = x * 0, layers.sqrt(x)
    targets = {
        layers.allclose(x, x + 1e-7): True,
        layers.allclose(x, x + 1e-3): False,
        layers.allclose(nan, nan): False,
        layers.allclose(nan, nan, equal_nan=True): True,
        layers.dist(x, zeros, np.inf): 2,
        layers.dist(x, zeros, 1): 4,
        layers.dist(x, zeros, 0): 3,
        layers.dist(x, x): 0,
        layers.reduce_sum(layers.clip_by_norm(zeros, 1)): 0,
        layers.reduce_sum(layers.clamp(x, max=zeros)): -1.5,
    }
    assert [result.item() for result in run(place, list(targets))] == list(targets.values())


def test_rows_of_bools_are_moved_whole(place):
    bools = np.random.default_rng(0).random((4, 3)) > 0.5
    b, rows = fluid.data("b", [-1, 3], "bool"), fluid.data("rows", [-1], "int64")
    targets = [layers.concat([b, ~b], 1), layers.transpose(b, [1, 0]), layers.gather(b, rows)]
    expected = [np.hstack([bools, ~bools]), bools.T, bools[[3, 0, 3]]]
    results = run(place, targets, {"b": bools.tolist(), "rows": [3, 0, 3]})
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("kind", ["checkpoint", "persistables"])
def test_bools_are_saved_and_loaded(place, kind, tmp_path):
    flags = layers.create_global_var([3], False, "bool", persistable=True)
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    exe.run(feed={flags.name: [True, False, True]})
    getattr(fluid.io, f"save_{kind}")(exe, tmp_path / "saved")
    exe.run(fluid.default_startup_program())
    getattr(fluid.io, f"load_{kind}")(exe, tmp_path / "saved")
    assert exe.run(fetch_list=[flags])[0].tolist() == [True, False, True]


def test_fc_refuses_integers_and_bools():
    ids = fluid.data("ids", [-1, 1], "int64")
    for x in (ids, ids > 0):
        with pytest.raises(TypeError, match=f"fc takes floats, so embed or cast {x.name}"):
            layers.fc(x, 3)
