"""What shapes training beyond the model: decay, clipping, accumulation, schedules and dropout."""

import math

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers, optimizer
from sparsefluid.initializer import Constant
from tables import table
from values import read_tensor

each_table = pytest.mark.parametrize("kind", ["fixed", "growing"])


def look_up(kind, width=1, **attr):
    ids, attr = layers.data("ids", [1], dtype="int64"), fluid.ParamAttr("w", **attr)
    if kind == "growing":
        return layers.sparse_embedding(ids, width, param_attr=attr)
    return layers.embedding(ids, [10, width], is_sparse=True, param_attr=attr)


def rows_of(kind, ids):
    return table().lookup(ids) if kind == "growing" else read_tensor("w")[ids]


def parameter(name, **attr):
    return layers.create_parameter([1], "float32", attr=fluid.ParamAttr(name, Constant(2), **attr))


def started(place):
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    return exe


@each_table
@pytest.mark.parametrize(("decay", "pull"), [("L2Decay", 0.5), ("L1Decay", 0.25)])
def test_decay_touches_each_row_of_the_batch_once(place, kind, decay, pull):
    own = getattr(fluid.regularizer, decay)(0.25)
    loss = layers.reduce_sum(look_up(kind, initializer=Constant(2), regularizer=own))
    optimizer.SGD(1, regularization=fluid.regularizer.L2Decay(2)).minimize(loss + parameter("b"))
    exe = started(place)
    exe.run(feed={"ids": [1, 1, 1, 4]})
    assert read_tensor("b") == 2 - 1 - 4
    exe.run(feed={"ids": [7]})
    assert rows_of(kind, [1, 4, 7]).ravel().tolist() == [-1 - pull, 1 - pull, 1 - pull]


@each_table
@pytest.mark.parametrize(
    ("clip", "steps"),
    [
        (fluid.clip.GradientClipByValue(3.5), [3.5, 3, 3.5]),
        (fluid.clip.GradientClipByNorm(2.5), [2, 1.5, 2.5]),
        (fluid.clip.GradientClipByGlobalNorm(6.5), [2, 1.5, 6]),
        (fluid.clip.GradientClipByGlobalNorm(13.5), [4, 3, 12]),
    ],
)
def test_clipping_adds_up_repeated_ids_first(place, kind, clip, steps):
    loss = layers.reduce_sum(look_up(kind, initializer=Constant(2))) + 12 * parameter("b")
    optimizer.SGD(1, grad_clip=clip).minimize(loss)
    test = fluid.default_main_program().clone(for_test=True)
    exe = started(place)
    exe.run(feed={"ids": [1, 5, 1, 5, 1, 5, 1]})
    exe.run(feed={"ids": np.zeros(0, np.int64)}, program=test, fetch_list=[loss])
    assert [*(2 - rows_of(kind, [1, 5]).ravel()), *(2 - read_tensor("b"))] == steps


def test_one_global_norm_can_serve_two_optimizers(place):
    pairs = fluid.append_backward(3 * parameter("a") + 4 * parameter("b"))
    first, second = fluid.clip.GradientClipByGlobalNorm(2.5)(pairs)
    optimizer.SGD(1).apply_gradients([first])
    optimizer.SGD(2).apply_gradients([second])
    started(place).run()
    assert (read_tensor("a"), read_tensor("b")) == (0.5, -2)


def test_optimizers_that_share_a_loss_see_the_same_weights(place):
    a, b, c = parameter("a"), parameter("b", learning_rate=0.25), parameter("c", trainable=False)
    loss = a * b * c
    optimizer.SGD(1).minimize(loss, parameter_list=[a])
    optimizer.SGD(2).minimize(loss, no_grad_set=[a])
    with pytest.raises(fluid.Error, match='already an optimizer for "a", "b"'):
        optimizer.SGD(1).minimize(loss)
    started(place).run()
    assert [read_tensor(name) for name in "abc"] == [-2, 0, 2]


@each_table
@pytest.mark.parametrize("inner", ["SGD", "Adagrad", "Adam", "Ftrl", "RowwiseAdagrad"])
def test_four_quarters_accumulate_to_one_batch(place, kind, inner):
    random = np.random.default_rng(0)
    ids, labels = random.integers(0, 10, (3, 16)), random.random((3, 16, 1), np.float32)

    def train(parts):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
            score = layers.fc(layers.fc(look_up(kind, 4), 3, act="tanh"), 1)
            chosen = getattr(optimizer, inner)(
                0.1,
                regularization=fluid.regularizer.L2Decay(0.1),
                grad_clip=fluid.clip.GradientClipByGlobalNorm(0.5),
            )
            chosen = optimizer.GradientMergeOptimizer(chosen, parts) if parts > 1 else chosen
            chosen.minimize(layers.mean(layers.square_error_cost(score, layers.data("y", [1]))))
            exe = started(place)
            for keys, y in zip(
                ids.reshape(3 * parts, -1), labels.reshape(3 * parts, -1), strict=True
            ):
                exe.run(feed={"ids": keys, "y": y})
        return np.concatenate([rows_of(kind, np.unique(ids)), read_tensor("fc_0.w_0").T])

    np.testing.assert_allclose(train(4), train(1), atol=1e-5)


def test_a_failed_step_is_neither_counted_nor_accumulated(place):
    loss = layers.reduce_sum(look_up("fixed", initializer=Constant(0)))
    optimizer.GradientMergeOptimizer(optimizer.SGD(1), 2, avg=False).minimize(loss)
    exe = started(place)
    exe.run(feed={"ids": [1]})
    with pytest.raises(fluid.Error, match="is 10"):
        exe.run(feed={"ids": [2, 10]})
    assert not read_tensor("w").any()
    exe.run(feed={"ids": [1, 3]})
    assert read_tensor("w").ravel().tolist()[:4] == [0, -2, 0, -1]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (lambda: layers.exponential_decay(2, 3, 0.5), lambda t: 2 * 0.5 ** (t / 3)),
        (lambda: layers.exponential_decay(2, 3, 0.5, True), lambda t: 2 * 0.5 ** (t // 3)),
        (lambda: layers.polynomial_decay(2, 5, 1, 2), lambda t: 1 + max(1 - t / 5, 0) ** 2),
        (
            lambda: layers.polynomial_decay(2, 4, 1, cycle=True),
            lambda t: 2 - t / (4 * max(math.ceil(t / 4), 1)),
        ),
        (lambda: layers.cosine_decay(2, 3, 4), lambda t: 1 + math.cos(t // 3 * math.pi / 4)),
        (lambda: layers.piecewise_decay([2, 7], [3, 2, 1]), lambda t: 3 - (t >= 2) - (t >= 7)),
        (lambda: layers.linear_lr_warmup(0.1, 4, 0, 2), lambda t: t / 2 if t < 4 else 0.1),
        (
            lambda: layers.linear_lr_warmup(layers.exponential_decay(1, 1, 0.5), 2, 0, 1),
            lambda t: t / 2 if t < 2 else 0.5**t,
        ),
    ],
)
def test_a_schedule_sets_each_steps_rate(place, schedule, expected):
    weight = layers.create_parameter([1], "float64", "w", default_initializer=Constant(0))
    optimizer.SGD(schedule()).minimize(-weight)
    exe, test = started(place), fluid.default_main_program().clone(for_test=True)
    for step in range(10):
        before = read_tensor("w")
        exe.run(test, fetch_list=[weight])
        exe.run()
        assert (read_tensor("w") - before).item() == pytest.approx(expected(step), 1e-6)


def test_dropout_differs_by_step_and_layer_but_not_by_run(place, tmp_path):
    x = layers.data("x", [4000])
    outputs = [layers.dropout(x, 0.25), layers.dropout(x, 0.25)]
    test, feed = fluid.default_main_program().clone(for_test=True), {"x": np.ones((1, 4000), "f")}

    def two_steps():
        exe = started(place)
        return np.concatenate([out for _ in range(2) for out in exe.run(None, feed, outputs)])

    masks = two_steps()
    np.testing.assert_array_equal(masks, two_steps())
    np.testing.assert_allclose(masks.mean(axis=1), 0.75, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(4), atol=0.06)
    exe = fluid.Executor(place)
    assert (exe.run(test, feed, outputs)[0] == 0.75).all()
    fluid.io.save_inference_model(tmp_path, ["x"], outputs, exe)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["__manifest__", "__model__"]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1.0, -1], r'^log: Out \("log_0.tmp_0"\) would get nan at \[1, 0\]\n.*: logs = layers'),
        ([np.inf, 1], r'^log: X \("x"\) already has inf at \[0, 0\]'),
        ([1.0, 2], r"^sqrt_grad: X@GRAD .* would get inf at \[0, 0\]\n.*: roots = layers"),
    ],
)
def test_the_first_nan_is_named_before_any_weight_changes(place, set_flag, x, message):
    logs = layers.log(layers.data("x", [1]))
    roots = layers.sqrt(logs * parameter("a"))
    optimizer.Adam(0.1).minimize(layers.reduce_sum(roots) + parameter("b"))
    set_flag("check_nan_inf", True)
    exe = models.started(place)
    before = models.state()
    with pytest.raises(fluid.Error, match=message):
        exe.run(feed={"x": x})
    assert models.state() == before
    exe.run(feed={"x": [2.0, 3.0]})
    assert models.state() != before


def test_a_bad_rate_is_found_before_the_first_update(place, set_flag):
    loss = parameter("a") + parameter("b")
    optimizer.SGD(1).minimize(loss, parameter_list=["a"])
    optimizer.SGD(layers.data("rate", [1], False)).minimize(loss, parameter_list=["b"])
    set_flag("check_nan_inf", True)
    with pytest.raises(fluid.Error, match=r'sgd: LearningRate \("rate"\) already has nan'):
        started(place).run(feed={"rate": [math.nan]})
    assert read_tensor("a") == 2
