"""Each optimizer for several steps, on each kind of parameter and gradient."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid.op import Operator
from values import INT64_MIN, Rows, assert_close, put, read_rows, read_tensor

from .case import WIDTHS, floats, skewed_ids

ROWS = 40
MOVES_EVERY_ROW = {("adam", "sparse"), ("momentum", "sparse"), ("momentum", "lazy")}


def sgd(param, grad, state, rate, step):
    return param - rate * grad


def adagrad(param, grad, state, rate, step):
    state[0] += grad**2
    return param - rate * grad / (np.sqrt(state[0]) + 1e-6)


def adam(param, grad, state, rate, step):
    state[0] += 0.1 * (grad - state[0])
    state[1] += 0.001 * (grad**2 - state[1])
    corrected = rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return param - corrected * state[0] / (np.sqrt(state[1]) + 1e-8)


def momentum(param, grad, state, rate, step):
    state[0] = 0.9 * state[0] + grad
    return param - rate * state[0]


def ftrl(param, grad, state, rate, step, l1=0.3, l2=0.2, power=0.5):
    before, state[0] = state[0] ** power, state[0] + grad**2
    state[1] += grad - param * (state[0] ** power - before) / rate
    shrunk = (l1 * np.sign(state[1]) - state[1]) / (state[0] ** power / rate + 2 * l2)
    return np.where(abs(state[1]) <= l1, 0, shrunk)


def rowwise_adagrad(param, grad, state, rate, step):
    state[0] += (grad**2).mean(axis=1, keepdims=True)
    return param - rate * grad / (np.sqrt(state[0]) + 1e-6)


RULES = {
    "sgd": (sgd, []),
    "adagrad": (adagrad, ["Moment"]),
    "adam": (adam, ["Moment1", "Moment2"]),
    "momentum": (momentum, ["Velocity"]),
    "ftrl": (ftrl, ["SquaredAccumulator", "LinearAccumulator"]),
    "rowwise_adagrad": (rowwise_adagrad, ["RowMoment"]),
}
each_optimizer = pytest.mark.parametrize("type", RULES)


def key_of(row):
    return np.asarray(row, np.int64) * (2**57 + 1) + INT64_MIN


def set_up(type, form, param, place, **attrs):
    """A scope, and the op that updates Param in it."""
    scope, dtype = fluid.Scope(), param.dtype
    state = {"Param": Rows(key_of(range(len(param))), param) if form == "table" else param}
    if form != "table":
        shape = len(param) if type == "rowwise_adagrad" else param.shape
        state |= {slot: np.zeros(shape, dtype) for slot in RULES[type][1]}
    if type == "adam":
        state |= {"Beta1Pow": np.array([0.9], dtype), "Beta2Pow": np.array([0.999], dtype)}
    put(scope, place, LearningRate=np.array([0.1], dtype), **state)
    slots = {slot: slot for slot in state} | {f"{s.removesuffix('ulator')}Out": s for s in state}
    attrs |= {"adam": {"lazy_mode": form == "lazy"}, "ftrl": {"l1": 0.3, "l2": 0.2}}.get(type, {})
    return scope, Operator(type, Grad="Grad", LearningRate="LearningRate", **slots, **attrs)


def read_param(scope, form):
    return read_rows("Param", scope).values if form == "table" else read_tensor("Param", scope)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["dense", "sparse", "lazy", "table"])
@each_optimizer
def test_steps_match_numpy(type, form, dtype, target, schedules):
    batches = [[0, ROWS - 1, 3, 3], [], [5] * 300, skewed_ids(ROWS // 2, 500), [3]]
    for width in WIDTHS:
        start = floats(ROWS, width)
        grads = [Rows(ids, abs(floats(len(ids), width)), ROWS) for ids in batches]
        first, second = (
            run_steps(type, form, start.astype(dtype), grads, target) for _ in schedules()
        )
        np.testing.assert_array_equal(first, second)


def run_steps(type, form, start, grads, place):
    dtype = start.dtype
    scope, op = set_up(type, form, start, place)
    expected, state = start.astype(np.float64), np.zeros((2, *start.shape))
    for step, grad in enumerate(grads, start=1):
        rate, whole = 0.01 / step, grad.added_into(np.zeros(start.shape))
        sparse = Rows(key_of(grad.ids) if form == "table" else grad.ids, grad.values.astype(dtype))
        given = whole.astype(dtype) if form == "dense" else sparse
        put(scope, place, Grad=given, LearningRate=np.array([rate], dtype))
        before = read_param(scope, form)
        op.run(scope, place)

        every_row = form == "dense" or (type, form) in MOVES_EVERY_ROW
        moves = np.isin(range(ROWS), grad.ids) | every_row
        moved_state = state[:, moves]
        expected[moves] = RULES[type][0](expected[moves], whole[moves], moved_state, rate, step)
        state[:, moves] = moved_state
        actual = read_param(scope, form)
        tolerance = 1e-5 if dtype == np.float32 else 1e-12
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
        np.testing.assert_array_equal(actual[~moves], before[~moves])
    return actual


@pytest.mark.parametrize("form", ["sparse", "lazy", "table"])
@each_optimizer
def test_a_bad_id_changes_nothing(type, form, target):
    ids = key_of([1, 2]) if form == "table" else np.array([1, 2])
    good = Rows(ids, floats(2, 3))
    bad = Rows([*ids, 4], floats(3, 3))
    start, results = floats(4, 3), []
    for fails in (False, True):
        scope, op = set_up(type, form, start, target)
        if fails:
            put(scope, target, Grad=bad)
            with pytest.raises(fluid.Error, match=r'Grad.rows\[2\] is 4 .* Param \("Param"\) has'):
                op.run(scope, target)
        put(scope, target, Grad=good)
        op.run(scope, target)
        results.append(read_param(scope, form))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("form", "wrong", "message"),
    [
        ("dense", {"Grad": floats(4, 2)}, r"has shape \[4, 2\]"),
        ("dense", {"Grad": floats(4, 3).astype(np.float32)}, "is float32, but"),
        ("sparse", {"Grad": Rows([1], floats(1, 3), 5)}, r"rows of a \[5, 3\] matrix"),
        ("dense", {"Grad": floats(4, 3), "LearningRate": floats(2)}, "must be one number"),
        ("table", {"Grad": floats(4, 3)}, "is a table, so .* must be a SelectedRows"),
    ],
)
@each_optimizer
def test_mismatched_inputs_are_refused(type, form, wrong, message, place):
    scope, op = set_up(type, form, floats(4, 3), place)
    put(scope, place, **wrong)
    with pytest.raises(fluid.Error, match=message):
        op.run(scope, place)


@pytest.mark.parametrize("form", ["dense", "table"])
@each_optimizer
def test_a_skipped_step_changes_nothing(type, form, place):
    start, results = floats(2, 3), []
    grad = floats(2, 3) if form == "dense" else Rows(key_of([0, 1]), floats(2, 3))
    for skips in ([0], [1, 0, 1]):
        scope, op = set_up(type, form, start, place, SkipUpdate="skip")
        for skip in skips:
            put(scope, place, Grad=grad, skip=np.array([skip]))
            op.run(scope, place)
        results.append(read_param(scope, form))
    np.testing.assert_array_equal(*results)
    assert not np.any(results[0] == start)


def test_nesterov_looks_ahead(place):
    scope, op = set_up("momentum", "dense", np.zeros((1, 1)), place, mu=0.5, use_nesterov=True)
    put(scope, place, Grad=np.ones((1, 1)))
    for expected in (-0.15, -0.325):
        op.run(scope, place)
        assert read_param(scope, "dense").item() == pytest.approx(expected)


def test_ftrl_takes_any_power_and_a_rate_of_zero(place):
    start, grad = floats(4, 3), floats(4, 3) * 4
    scope, op = set_up("ftrl", "dense", start, place, lr_power=-0.25)
    for rate in (0.0, 0.1):
        put(scope, place, Grad=grad, LearningRate=np.array([rate]))
        op.run(scope, place)
    expected = ftrl(start, grad, np.zeros((2, 4, 3)), 0.1, 1, power=0.25)
    np.testing.assert_allclose(read_param(scope, "dense"), expected, 1e-12)


def test_an_update_into_another_variable_leaves_the_parameter(place):
    scope = fluid.Scope()
    put(scope, place, p=np.ones((2, 1)), g=Rows([1], [[4.0]], 2), rate=np.array([0.5]))
    Operator("sgd", Param="p", Grad="g", LearningRate="rate", ParamOut="q").run(scope, place)
    assert read_tensor("p", scope).tolist() == [[1], [1]]
    assert read_tensor("q", scope).tolist() == [[1], [-1]]


def test_a_tables_adagrad_state_starts_at_the_given_value_for_old_and_new_keys(place):
    scope = fluid.Scope()
    put(scope, place, w=Rows([5], [[0.0]]), rate=np.array([1.0]), ids=np.array([6]))
    update = Operator(
        "adagrad",
        Param="w",
        Grad="g",
        LearningRate="rate",
        ParamOut="w",
        epsilon=0,
        initial_accumulator_value=16,
    )
    for key in (5, 6):
        put(scope, place, g=Rows([key], [[3.0]]))
        update.run(scope, place)
        Operator("lookup_sparse_table", W="w", Ids="ids", Out="out", min=0, max=0).run(scope, place)
    assert_close(read_rows("w", scope), Rows([5, 6], [[-0.6], [-0.6]]))
