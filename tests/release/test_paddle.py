"""What docs/paddle-models.md says of real Paddle, which runs in a Python of its own."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from environments import new_python, run

import sparsefluid as fluid
from ops.dense import INTEGER_PAIRS
from ops.test_ops import CASES, Trial
from sparsefluid import layers
from values import Dense, Rows, Table, put

CPU = fluid.CPUPlace()
NOT_IN_PADDLE = {"clear_if", "cos_sim", "square_error_cost", "sum_and_squares"}
NOT_IN_PADDLE |= {"sampled_softmax", "sample_by_count", "log_expected_count", "search_top_k"}
NOT_IN_PADDLE |= {
    "masked_fill",
    "reduce_logsumexp",
    "isfinite",
    "expand_as",
    "one_hot",
    "recurrent",
}
NOT_IN_PADDLE |= {"attention", "tied_softmax_loss", "auc", "count_scores", "moving_average"}
NOT_IN_PADDLE |= {"gaussian_random_like", "uniform_random_like", "random_order"}
NOT_IN_PADDLE |= {"truncated_gaussian_random"}
# The cases' samples lack a slot or a shape that Paddle demands. The layers are tried below.
ONLY_AS_LAYERS = {"accuracy", "argsort", "softmax_with_cross_entropy", "top_k", "strided_slice"}
ONLY_AS_LAYERS |= {"gru", "gru_unit", "lstm", "unique_with_counts"}
ONLY_AS_LAYERS |= {"sequence_expand_as", "sequence_pad", "sequence_slice"}
KEYS, BAGS = np.array([[7], [8], [7], [9]]), [[0, 1, 1, 4]]
FULL_BAGS = [[0, 1, 4]]
SAVED_BY_PADDLE = """
import sys, numpy, paddle
paddle.enable_static()
x = paddle.static.data("x", [-1, 3])
exe = paddle.static.Executor()
for dtype in ("float32", "int64"):
    paddle.static.save_inference_model(f"{sys.argv[1]}/{dtype}", x, x.sum(1, dtype), exe)
"""


@pytest.fixture(scope="module")
def paddle_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    yield new_python(folder, "paddlepaddle==2.6.*", "setuptools")
    shutil.rmtree(folder)


def save(folder, feeds, targets, program):
    """Returns what the saved model gives here."""
    exe = fluid.Executor(CPU)
    fluid.io.save_inference_model(folder, list(feeds), targets, exe, program)
    (folder / "feeds.pickle").write_bytes(pickle.dumps(feeds))
    feed = {name: fluid.LoDTensor() for name in feeds}
    for name, (values, offsets) in feeds.items():
        feed[name].set(values, CPU)
        feed[name].set_lod(offsets)
    program = program.clone(for_test=True)
    return np.array(exe.run(program, feed, targets, return_numpy=False)[0])


def in_paddle(paddle_python, root):
    """By folder, the values of the first target, or the text of the error."""
    run(paddle_python, Path(__file__).with_name("run_in_paddle.py"), root)
    return {
        folder.name: (folder / "error.txt").read_text()
        if (folder / "error.txt").exists()
        else pickle.loads((folder / "results.pickle").read_bytes())[0][0]
        for folder in root.iterdir()
    }


def is_documented_to_differ(op, sample, theirs):
    overflows = op in ("sequence_softmax", "sigmoid_cross_entropy_with_logits")
    return (
        op in ("gaussian_random", "uniform_random")
        or (op in ("relu6", "swish", "hard_swish") and len(sample) > 1)
        or (op in ("elementwise_mod", "elementwise_pow") and theirs.dtype.kind == "i")
        or (op == "log_softmax" and theirs.min() == -64)
        or (op == "pool2d" and not sample.get("exclusive", True) and "padding_algorithm" in sample)
        or (overflows and np.isnan(theirs).all())
        or abs(float(sample.get("str_value", 0))) > 2**53
    )


def test_paddle_gives_our_values_for_every_op_or_fails(paddle_python, tmp_path):
    ours = {}
    for case in CASES:
        for number, sample in enumerate(case.samples):
            trial = Trial(case, sample, CPU, np.float32)
            values = [*trial.given.values(), *trial.run(trial.outputs)]
            if any(type(value) is Rows or value.values.size == 0 for value in values):
                continue
            if sample is INTEGER_PAIRS[0]:  # Dividing the lowest integer by -1 can trap.
                continue
            tables = {name: v for name, v in trial.given.items() if isinstance(v, Table)}
            feeds = {
                name: (v.values, [np.asarray(level).tolist() for level in v.lod])
                for name, v in trial.given.items()
                if isinstance(v, Dense)
            }
            with fluid.scope_guard(fluid.Scope()):
                put(fluid.global_scope(), CPU, **tables)
                folder = tmp_path / f"{case.op}-{number}"
                ours[folder.name] = (
                    case.op,
                    sample,
                    save(folder, feeds, trial.outputs, trial.program),
                )

    have_run = set()
    for name, theirs in in_paddle(paddle_python, tmp_path).items():
        op, sample, expected = ours[name]
        if isinstance(theirs, str):
            continue
        have_run.add(op)
        if not is_documented_to_differ(op, sample, theirs):
            np.testing.assert_allclose(theirs.ravel(), expected.ravel(), 1e-3, 1e-3, err_msg=name)
    assert {op for op, _, _ in ours.values()} - have_run == NOT_IN_PADDLE | ONLY_AS_LAYERS


def weighted(rows):
    return layers.sequence_pool(rows, "sqrt", weights=layers.slice(rows, [1], [0], [1]))


def guesses(rows):
    return layers.topk(rows, 2)[1]


def label(rows):
    return layers.topk(rows, 1)[1]


def padded(rows):
    return layers.sequence_pad(rows, layers.zeros([1], "float32"))[0]


def heads(rows):
    starts = layers.zeros([2, 1], "int64")
    return layers.sequence_slice(rows, starts, starts + 1)


def spread(rows):
    return layers.sequence_expand_as(layers.sequence_pool(rows, "sum"), rows)


# What follows a lookup, the keys that are served, and the error that Paddle gives, if any.
MODELS = {
    "weighted": (weighted, KEYS, BAGS, None),
    "unseen": (weighted, KEYS + 1, BAGS, None),
    "dense": (lambda rows: layers.dropout(layers.fc(rows, 2, act="tanh"), 0.5), KEYS, [], None),
    "top_k": (guesses, KEYS, [], None),
    "accuracy": (lambda rows: layers.accuracy(-rows, label(rows), 2), KEYS, [], None),
    "loss": (lambda rows: layers.softmax_with_cross_entropy(rows, label(rows)), KEYS, [], None),
    "sorted": (lambda rows: layers.argsort(rows)[0], KEYS, [], None),
    "strided": (lambda rows: rows[::2, ::-1], KEYS, [], None),
    "unique": (lambda rows: layers.unique(layers.reshape(rows, [-1]))[0], KEYS, [], None),
    "gru": (lambda rows: layers.dynamic_gru(rows, 1), KEYS, FULL_BAGS, None),
    "gru_unit": (lambda rows: layers.gru_unit(rows, rows[:, :1], 3)[0], KEYS, [], None),
    "lstm": (lambda rows: layers.dynamic_lstm(layers.fc(rows, 8), 8)[0], KEYS, FULL_BAGS, None),
    "padded": (padded, KEYS, FULL_BAGS, None),
    "heads": (heads, KEYS, FULL_BAGS, None),
    "spread": (spread, KEYS, FULL_BAGS, None),
    "several": (layers.relu, KEYS.reshape(2, 2), [], None),
    "several unseen": (layers.relu, KEYS.reshape(2, 2) + 1, [], "not in current rows table"),
    "negative": (layers.relu, -KEYS, [], "expected >= 0"),
    "int32": (layers.relu, KEYS.astype(np.int32), [], "does not match the type"),
    "more bags than keys": (weighted, KEYS, [[0, 0, 0, 0, 0, 4]], "large than batch size"),
    "lost LoD": (lambda rows: weighted(layers.l2_normalize(rows, 1)), KEYS, BAGS, "LoD"),
}


def test_models_from_layers_run_or_fail_as_documented(paddle_python, tmp_path):
    ours, exe = {}, fluid.Executor(CPU)
    for name, (head, keys, offsets, _) in MODELS.items():
        main, startup = fluid.Program(), fluid.Program()
        with fluid.program_guard(main, startup), fluid.scope_guard(fluid.Scope()):
            ids = fluid.data("keys", [-1, keys.shape[1]], keys.dtype, len(offsets))
            rows = layers.sparse_embedding(ids, 3, param_attr=fluid.initializer.Uniform(-1, 1))
            target = head(rows)
            exe.run(startup)
            fluid.global_scope().find_var(main.all_parameters()[0].name).get_selected_rows().assign(
                [7, 8, 9], np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
            )
            ours[name] = save(tmp_path / name, {"keys": (keys, offsets)}, [target], main)

    for name, theirs in in_paddle(paddle_python, tmp_path).items():
        if error := MODELS[name][-1]:
            assert error in theirs, name
        else:
            assert not isinstance(theirs, str), f"{name}: {theirs}"
            np.testing.assert_allclose(theirs.ravel(), ours[name].ravel(), 1e-5, 1e-6, err_msg=name)


def test_paddles_sum_to_another_dtype_is_refused(paddle_python, tmp_path):
    run(paddle_python, "-c", SAVED_BY_PADDLE, tmp_path)
    exe = fluid.Executor(CPU)
    program, _, targets = fluid.io.load_inference_model(tmp_path, exe, "float32.pdmodel")
    assert exe.run(program, {"x": np.float32([[0.5, 0.5, 1.5]])}, targets)[0].item() == 2.5
    with pytest.raises(fluid.Error, match="out_dtype is 3"):
        fluid.io.load_inference_model(tmp_path, exe, "int64.pdmodel")
