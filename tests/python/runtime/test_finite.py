"""A step whose rate or any gradient is not finite raises, and changes nothing."""

import itertools

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from sparsefluid.initializer import Constant
from values import put, read_rows, read_tensor

optimizer = fluid.optimizer
OPTIMIZERS = {
    "sgd": optimizer.SGD,
    "adam": optimizer.Adam,
    "decay": lambda rate: optimizer.Adagrad(rate, regularization=fluid.regularizer.L2Decay(0.1)),
    "by value": lambda rate: optimizer.SGD(rate, grad_clip=fluid.clip.GradientClipByValue(1)),
    "by norm": lambda rate: optimizer.SGD(rate, grad_clip=fluid.clip.GradientClipByGlobalNorm(1)),
    "accumulating": lambda rate: optimizer.GradientMergeOptimizer(optimizer.Adam(rate), 3),
}
GOOD = {"keys": ([1, 2, 2], [0, 1, 3]), "x": [[1.0], [2.0]], "label": [0.0, 1.0], "rate": [0.1]}
BAD = {
    "a label": ({"label": [np.nan, 1.0]}, "gradient of .* is not finite"),
    "a feature that tanh hides": ({"x": [[np.inf], [2.0]]}, 'gradient of "of_x" is not finite'),
    "the rate": ({"rate": [np.nan]}, "learning rate .* is not finite: it is nan"),
    "an infinite rate": ({"rate": [np.inf]}, "learning rate .* is not finite: it is inf"),
}


def build(name, dtype="float32"):
    keys = layers.data("keys", [1], dtype="int64", lod_level=1)
    rows = layers.sequence_pool(layers.sparse_embedding(keys, 2, dtype=dtype), "average")
    hidden = layers.fc(layers.data("x", [1], dtype=dtype), 2, param_attr="of_x", act="tanh")
    score = layers.fc(layers.dropout(rows, 0.1) + hidden, 1)
    loss = layers.mean(layers.square_error_cost(score, layers.data("label", [1], dtype=dtype)))
    OPTIMIZERS[name](layers.create_global_var([1], 0.1, dtype, True, name="rate")).minimize(loss)
    return loss


@pytest.fixture(params=["fused", "explicit"])
def _either_way(request, set_flag):
    set_flag("fuse", request.param == "fused")


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_bad_step_raises_and_leaves_no_trace(place, name, dtype):
    loss = build(name, dtype)
    exe = models.started(place)
    for _ in range(4):
        exe.run(feed=GOOD)
    undisturbed = models.state()

    exe = models.started(place)
    for _ in range(3):
        exe.run(feed=GOOD)
        before = models.state()
        for (bad, message), fetches in itertools.product(BAD.values(), [[], [loss]]):
            with pytest.raises(fluid.Error, match=message):
                exe.run(feed=GOOD | bad, fetch_list=fetches)
            assert models.state() == before
    exe.run(feed=GOOD)
    assert models.state() == undisturbed


def weighted_sum(kind="growing", rate=1.0, **options):
    """The gradient of each key is the sum of its weights, and its row starts at zero."""
    attr = fluid.ParamAttr("w", Constant())
    terms = []
    for suffix in "ab":
        keys = layers.data(f"keys_{suffix}", [1], dtype="int64", lod_level=1)
        if kind == "growing":
            rows = layers.sparse_embedding(keys, 1, param_attr=attr, padding_idx=0, **options)
        else:
            rows = layers.embedding(keys, [9, 1], kind == "fixed", padding_idx=0, param_attr=attr)
        weights = layers.data(f"weights_{suffix}", [1])
        terms.append(layers.reduce_sum(layers.sequence_pool(rows, "sum", weights=weights)))
    optimizer.SGD(rate).minimize(layers.sum(terms))


def weights_of(a, b):
    feed = {}
    for suffix, weights in zip("ab", (a, b), strict=True):
        feed[f"keys_{suffix}"] = list(weights), [0, len(weights)]
        feed[f"weights_{suffix}"] = list(weights.values())
    return feed


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("kind", ["growing", "fixed", "dense gradient"])
def test_only_what_would_be_applied_must_be_finite(place, kind):
    weighted_sum(kind, rate=2.0**-127)
    exe, huge = models.started(place), 2.0**127
    exe.run(feed=weights_of({1: huge, 0: np.nan}, {2: huge, 0: np.inf}))
    rows = read_rows("w").values if kind == "growing" else read_tensor("w")[1:3]
    assert rows.ravel().tolist() == [-1, -1]

    before = models.state()
    with pytest.raises(
        fluid.Error, match=r'"w" is not finite: it has inf (in the row of id 2|at \[2)'
    ):
        exe.run(feed=weights_of({1: huge, 2: huge}, {2: huge}))
    assert models.state() == before


@pytest.mark.usefixtures("_either_way")
def test_a_key_that_has_no_row_yet_still_counts(place):
    weighted_sum(min_count=5)
    with pytest.raises(fluid.Error, match="it has nan in the row of id -1"):
        models.started(place).run(feed=weights_of({-1: np.nan}, {2: 1.0}))


@pytest.mark.parametrize("size", [1, 7, 8, 9, 100_003])
def test_every_position_is_screened(target, size):
    w = layers.create_parameter([size], "float32", "w", default_initializer=Constant())
    optimizer.SGD(1).minimize(layers.reduce_sum(w * layers.data("x", [size], False)))
    exe = models.started(target)
    for position, bad in zip([0, size // 2, size - 1], [np.inf, -np.nan, -np.inf], strict=True):
        x = np.ones(size, np.float32)
        x[position] = bad
        with pytest.raises(fluid.Error, match=rf"it has {bad} at \[{position}\]"):
            exe.run(feed={"x": x})
    assert not read_tensor("w").any()


def test_an_update_that_is_read_again_is_checked_too(place):
    w = layers.create_parameter([1], "float32", "w", default_initializer=Constant())
    optimizer.SGD(1).minimize(w * layers.data("x", [1], False))
    after, exe = layers.scale(w, 2), models.started(place)
    with pytest.raises(fluid.Error, match="not finite"):
        exe.run(feed={"x": [np.nan]}, fetch_list=[after])
    assert exe.run(feed={"x": [2.0**100]}, fetch_list=[after]) == [-(2.0**101)]


def test_a_single_op_is_checked_unless_it_skips_its_update(place):
    scope = fluid.global_scope()
    put(scope, place, w=np.float32([1]), g=np.float32([np.inf]), rate=np.float32([1]), skip=[1])
    slots = {"Param": "w", "Grad": "g", "LearningRate": "rate", "ParamOut": "w"}
    fluid.op.Operator("sgd", SkipUpdate="skip", **slots).run(scope, place)
    with pytest.raises(fluid.Error, match='gradient of "w" is not finite'):
        fluid.op.Operator("sgd", **slots).run(scope, place)
    assert read_tensor("w") == [1]


def test_a_bad_id_is_named_before_the_gradient_that_it_spoils(place):
    weighted_sum("fixed")
    with pytest.raises(fluid.Error, match=r"Ids\[0\] is 9"):
        models.started(place).run(feed=weights_of({9: 1.0}, {2: np.nan}))


def test_the_flag_turns_the_check_off(place, set_flag):
    weighted_sum()
    set_flag("check_finite", False)
    models.started(place).run(feed=weights_of({1: np.nan}, {2: 1.0}))
    np.testing.assert_array_equal(read_rows("w").values, [[0], [-1]])


@pytest.mark.parametrize(
    ("value", "kind"), [(np.nan, fluid.ErrorKind.NOT_FINITE), (1e30, fluid.ErrorKind.OVERFLOW)]
)
def test_the_error_has_a_kind_and_names_its_parameter(value, kind):
    x = fluid.layers.data("x", [1])
    loss = fluid.layers.mean(fluid.layers.fc(x, 1, param_attr="w", bias_attr=False))
    fluid.optimizer.Adagrad(0.1).minimize(loss)
    (exe := fluid.Executor(fluid.CPUPlace())).run(fluid.default_startup_program())
    with pytest.raises(fluid.Error, match="added at") as raised:
        exe.run(feed={"x": np.float32([[value]])})
    assert (raised.value.kind, raised.value.variable) == (kind, "w")
    with pytest.raises(fluid.Error) as raised:
        exe.run(feed={})
    assert (raised.value.kind, raised.value.variable) == (fluid.ErrorKind.OTHER, "")
