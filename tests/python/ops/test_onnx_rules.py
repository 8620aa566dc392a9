"""Holds each op's ONNX rule to the op itself, on the samples of the op table."""

import re
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import _native
from values import Dense, Rows, Table, as_value, assert_close, put

from .test_ops import CASES, Trial, each_case, each_dtype, listed, tolerance_for

pytest.importorskip("onnxruntime")
from onnx_models import run_onnx
from sparsefluid.onnx._rules import RULES

# They draw, keep state, serve only training, or work on SelectedRows.
WITHOUT_RULES = {
    *("uniform_random", "gaussian_random", "create_table", "clear_if"),
    "moving_average",
    *("uniform_random_like", "gaussian_random_like"),
    *("truncated_gaussian_random", "random_order", "count_scores", "auc", "split_ids", "merge_ids"),
    *("sample_by_count", "log_expected_count", "sampled_softmax"),
    *("concat_rows", "get_tensor_from_selected_rows", "merge_selected_rows", "split_selected_rows"),
}

# ONNX Runtime has these, or a part of them, only in float32.
IN_FLOAT32 = {"acos", "asin", "atan", "erf", "gelu"}


def exported_results(trial, targets, path):
    """Returns ONNX Runtime's results and ours, for the trial's program set for test."""
    scope, program = fluid.Scope(), trial.program.clone(for_test=True)
    tables = {name: value for name, value in trial.given.items() if isinstance(value, Table)}
    feeds = {name: value for name, value in trial.given.items() if name not in tables}
    put(scope, trial.place, **tables)
    fluid.onnx.export(path, list(feeds), targets, program, overwrite=True, scope=scope)
    trial.program = program
    return run_onnx(path, feeds, targets), trial.run(targets)


def is_expressible(op, sample):
    """ONNX has no SelectedRows, and its sum does not skip an empty term."""
    given = [it for value in sample.values() for it in listed(value)]
    if any(type(it) is Rows or it is Rows for it in given):
        return False
    return op != "sum" or len({as_value(term).values.shape for term in sample["X"]}) == 1


def test_every_op_has_a_documented_rule_or_a_reason():
    assert {case.op for case in CASES} - WITHOUT_RULES == set(RULES)
    page = (Path(__file__).parents[3] / "docs/onnx.md").read_text()
    table = page.partition("ops with a rule |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(RULES)


@each_dtype
@each_case(lambda case: case.op in RULES)
def test_a_rule_gives_what_its_op_does(case, dtype, tmp_path):
    samples = [sample for sample in case.samples if is_expressible(case.op, sample)]
    assert samples
    for sample in samples:
        trial = Trial(case, sample, fluid.CPUPlace(), dtype)
        targets = [output.name for output in trial.outputs]
        for theirs, ours in zip(*exported_results(trial, targets, tmp_path / "m"), strict=True):
            assert theirs.values.dtype == ours.values.dtype
            is_coarse = case.op in IN_FLOAT32
            assert_close(theirs, ours, case.tolerance if is_coarse else tolerance_for(case, ours))


@each_case(
    lambda case: case.op in ("top_k", "search_top_k", "softmax_with_cross_entropy", "accuracy")
)
def test_a_rule_gives_the_other_outputs_too(case, tmp_path):
    slots = {slot.name: slot.name for slot in _native.schema(case.op).outputs}
    for sample in case.samples:
        trial = Trial(case, sample, fluid.CPUPlace(), np.float64)
        trial.program.global_block().append_op(case.op, trial.names, slots, trial._attrs())
        for theirs, ours in zip(*exported_results(trial, list(slots), tmp_path / "m"), strict=True):
            assert_close(theirs, ours, 1e-6)


INF, NAN = np.inf, np.nan
SPOILT = Dense([[NAN], [1e30], [INF], [1.0], [2.0]], [[0, 1, 3, 5]])


@pytest.mark.parametrize(
    ("op", "sample"),
    [
        *(
            ("cast", {"X": np.array([NAN, INF, -INF, 1e30, -1e30, -1.5]), "out_dtype": code})
            for code in (2, 3)
        ),
        ("clip", {"X": np.array([INF, -INF, 1.0]), "min": 0.0}),
        ("cos_sim", {"X": np.zeros((2, 3)), "Y": np.ones((1, 3))}),
        ("cross_entropy", {"X": np.array([[0.0, 1.0]]), "Label": np.array([[0]])}),
        ("layer_norm", {"X": np.array([[1000.0, 1000.5, 1001.0]])}),
        ("masked_fill", {"X": np.array([NAN, 1.0]), "Mask": np.array([1, 0]), "value": -INF}),
        *(
            (op, {"X": x, "dim": [1]})
            for op in ("reduce_max", "reduce_logsumexp")
            for x in (np.array([[-INF, -INF], [-INF, 1.0]]), np.zeros((2, 0)))
        ),
        ("reshape2", {"X": np.zeros((0, 6)), "shape": [0, 2, -1]}),
        ("search_top_k", {"Query": np.ones((1, 1)), "W": np.array([[NAN], [1.0]])}),
        ("sequence_pool", {"X": SPOILT, "pooltype": "SUM"}),
        ("softmax", {"X": np.array([[-INF, 0.0, 1.0]])}),
    ],
)
@each_dtype
def test_a_rule_follows_its_op_at_the_edges(op, sample, dtype, tmp_path):
    [case] = [case for case in CASES if case.op == op]
    trial = Trial(case, sample, fluid.CPUPlace(), dtype)
    [theirs], [ours] = exported_results(trial, [trial.outputs[0].name], tmp_path / "m")
    assert_close(theirs, ours, 1e-5)
