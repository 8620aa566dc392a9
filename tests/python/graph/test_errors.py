"""Each mistake names its cause, changes nothing, and leaves the next step working."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from values import Rows, as_feed, put

GOOD = models.batch(0)
KEYS, OFFSETS = GOOD["keys"]
MISTAKES = {
    "bad id": (
        {"item": np.where(np.arange(64)[:, None] == 17, 5000, GOOD["item"])},
        r'lookup_table: Ids\[17\] is 5000 \(in "item"\), but W \("fixed"\) has 50 rows\n'
        r".*models.py:\d+: row = layers.embedding",
    ),
    "shape": (
        {"label": np.zeros((64, 2), np.float32)},
        r'"label" has shape \[64, 2\], .* \[-1, 1\]',
    ),
    "batch size": ({"label": GOOD["label"][:5]}, r'Label \("label"\) has shape \[5, 1\]'),
    "type": ({"label": np.zeros((64, 1))}, '"label" is float64, .* float32'),
    "float ids": ({"item": np.zeros((64, 1), np.float32)}, '"item" is float32, .* int64'),
    "float ids in a list": ({"item": [[0.5]] * 64}, '"item": ids must be integers'),
    "unsupported type": ({"label": np.zeros((64, 1), np.float16)}, '"label": .* of float16'),
    "text": ({"item": np.full((64, 1), "a")}, '"item": expected a dense array'),
    "none": ({"label": None}, '"label": '),
    "short LoD": ({"keys": (KEYS, OFFSETS[:-9])}, f'"keys" has {len(KEYS)} rows, but its LoD ends'),
    "long LoD": ({"keys": (KEYS[:3], OFFSETS)}, '"keys" has 3 rows, but its LoD ends'),
    "lengths for offsets": ({"keys": (KEYS, [2, 3])}, '"keys": .* must start with 0'),
    "falling LoD": ({"keys": (KEYS, [0, 5, 4, len(KEYS)])}, "goes from 5 to 4"),
    "ragged lists": ({"keys": [[1, 2], [3]]}, r'"keys": the lists differ .* \(values, offsets\)'),
    "fed state": ({"fixed": np.zeros((50, 4), np.float32), "item": GOOD["item"] + 50}, "50 rows"),
    "no LoD": ({"keys": KEYS}, '"keys" has a LoD of 0 levels'),
    "missing feed": ({"label": ..., "item": ...}, 'missing feed: .* "item", "label"'),
    "misspelt feed": ({"label": ..., "lable": GOOD["label"]}, 'did you mean "label"'),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_failed_step_might_never_have_run(place, mistake):
    change, message = MISTAKES[mistake]
    bad = {name: value for name, value in (GOOD | change).items() if value is not ...}
    loss, _ = models.build()
    ends = []
    for fails in (False, True):
        exe = models.started(place)
        exe.run(feed=GOOD)
        if fails:
            with pytest.raises(fluid.Error, match=message):
                exe.run(feed=bad, fetch_list=[loss])
        ends.append((exe.run(feed=GOOD, fetch_list=[loss]), models.state()))
    assert ends[0] == ends[1]


def test_an_op_added_after_the_optimizer_fails_before_any_update(place):
    models.build()
    late = layers.embedding(layers.data("late", [1], dtype="int64"), [3, 1])
    exe = models.started(place)
    exe.run(feed=GOOD)
    before = models.state()
    with pytest.raises(fluid.Error, match=r"Ids\[0\] is 3"):
        exe.run(feed=GOOD | {"late": [[3]]}, fetch_list=[late])
    assert models.state() == before


def test_a_bad_id_does_not_reach_a_persistable_output(place):
    rows = layers.embedding(layers.data("ids", [1], dtype="int64"), [3, 1])
    total = layers.create_global_var([1], 0, "float32", persistable=True)
    layers.sums([total, layers.mean(rows)], out=total)
    exe = models.started(place)
    before = models.state()
    with pytest.raises(fluid.Error, match=r"Ids\[1\] is 9"):
        exe.run(feed={"ids": [[1], [9]]})
    assert models.state() == before


@pytest.mark.parametrize("kind", ["sgd", "table", "sum"])
def test_every_update_is_checked_before_the_first_writes(place, kind):
    counter = layers.create_global_var([1], 0, "float32", persistable=True)
    layers.sums([counter, layers.fill_constant([1], "float32", 1)], out=counter)
    rows = layers.data("rows", [0, 1], False, type=fluid.core.VarDesc.VarType.SELECTED_ROWS)
    if kind == "table":
        layers.sparse_embedding(layers.data("keys", [1], dtype="int64"), 1, param_attr="w")
    else:
        layers.create_parameter([4, 1], "float32", "w")
    weight = fluid.default_main_program().global_block().var("w")
    if kind == "sum":
        layers.sums([weight, rows], out=weight)
    else:
        fluid.optimizer.SGD(1).apply_gradients([(weight, rows)])
    exe = models.started(place)
    before = models.state()
    feed = {"rows": as_feed(Rows([9], np.float32([[1]])), place)}
    with pytest.raises(fluid.Error, match=r"rows\[0\] is 9"):
        exe.run(feed=feed | ({"keys": []} if kind == "table" else {}))
    assert models.state() == before


def test_a_fetch_that_numpy_cannot_hold_fails_before_any_update(place):
    models.build()
    exe = models.started(place)
    exe.run(feed=GOOD)
    before = models.state()
    with pytest.raises(fluid.Error, match="return_numpy=False"):
        exe.run(feed=GOOD, fetch_list=["sparse_embedding_0.tmp_0"])
    assert models.state() == before


def test_a_handle_notices_that_its_variable_changed_kind():
    scope, place = fluid.Scope(), fluid.CPUPlace()
    put(scope, place, a=Rows([1], [[1.0]]))
    handle = scope.var("out").get_tensor()
    fluid.op.Operator("sum", X=["a"], Out="out").run(scope, place)
    with pytest.raises(fluid.Error, match="holds a SelectedRows"):
        np.array(handle)


def test_the_startup_program_must_run_first(place):
    loss, _ = models.build()
    exe = fluid.Executor(place)
    with pytest.raises(
        fluid.Error, match=r'"growing" has no value .* run the startup program first'
    ):
        exe.run(feed=GOOD)
    exe.run(fluid.default_startup_program())
    assert exe.run(feed=GOOD, fetch_list=[loss])[0] > 0


def test_cuda_place_without_a_gpu_says_so_and_the_cpu_still_works():
    script = """
import sparsefluid as fluid
try:
    fluid.CUDAPlace(0)
except fluid.Error as error:
    print(error)
seven = fluid.layers.fill_constant([1], "int64", 7)
print(fluid.Executor(fluid.CPUPlace()).run(fetch_list=[seven]))
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=hidden, text=True)
    assert output.startswith("CUDAPlace(0) needs a GPU, but ")
    assert output.endswith("[array([7])]\n")


def test_a_layer_fails_on_the_users_line_and_can_be_called_again():
    x, y = layers.data("x", [3]), layers.data("y", [4])
    with pytest.raises(fluid.Error, match=r"\[-1, 3\] .* \[-1, 4\] do not broadcast") as raised:
        layers.elementwise_add(x, y)
    assert f"{__file__}:{inspect.currentframe().f_lineno - 1}: layers." in str(raised.value)

    before = str(fluid.default_main_program()), str(fluid.default_startup_program())
    with pytest.raises(ValueError, match="act must be"):
        layers.fc(x, 5, param_attr="w", act="rleu")
    assert (str(fluid.default_main_program()), str(fluid.default_startup_program())) == before
    assert layers.fc(y, 5, param_attr="w").shape == (-1, 5)
    with pytest.raises(fluid.Error, match=r"cannot share a name: .*\[4, 5\].*\[3, 5\]"):
        layers.fc(x, 5, param_attr="w")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: layers.embedding(x, [9, 2], is_spares=True), "did you mean 'is_sparse'"),
        (lambda x: fluid.optimizer.Adam(lr=1), r"Adam\(\) has no argument 'lr'"),
        (lambda x: fluid.op.Operator("sum", X=["a"], Out="b", marge=0), 'did you mean "merge"'),
        (lambda x: fluid.op.Operator("sum", x=["a"], Out="b"), 'did you mean "X"'),
        (lambda x: fluid.op.Operator("lookup_tabel"), 'did you mean "lookup_table"'),
        (lambda x: fluid.op.Operator("scale", X="a", Out="b", scale="2"), "must be of type float"),
        (lambda x: fluid.op.Operator("scale", X="a", Out="b", scale={}), "scale cannot be {}"),
        (lambda x: layers.relu(np.zeros(3)), "expected a Variable or its name, not ndarray"),
        (lambda x: layers.data("y", [1], dtype="float16"), "float16 is not supported"),
        (lambda x: layers.data("y", 3), "a shape must be a list of integers"),
        (lambda x: layers.fc(x.astype("float32"), 2.0), r"list of integers, not \[1, 2.0\]"),
        (lambda x: fluid.Executor(fluid.CPUPlace), r"expected CPUPlace\(\)"),
        (lambda x: fluid.ParamAttr(initializer=fluid.initializer.Constant), "such as Constant"),
        (lambda x: fluid.create_lod_tensor(np.zeros(3), [2, 1], fluid.CPUPlace()), "each level"),
        (lambda x: layers.data("x", [1]), 'already has a variable "x"'),
        (lambda x: layers.embedding(x, [9, 2], padding_idx=9), "the table has 9 rows"),
        (lambda x: layers.sparse_embedding(x, 0), "width must be positive"),
        (
            lambda x: layers.sparse_embedding(x, 2, param_attr=fluid.initializer.Xavier()),
            "no size, so Xavier must be given its fans",
        ),
        (
            lambda x: layers.fc(
                layers.cast(x, "float32"),
                2,
                param_attr=fluid.initializer.NumpyArrayInitializer([1, 2, 3]),
            ),
            r"the array has shape \(3,\), not \(1, 2\)",
        ),
        (lambda x: fluid.Program.parse_from_string(b"\xff\xff"), "not a serialized program"),
    ],
)
def test_a_mistaken_call_is_explained(call, message):
    x = layers.data("x", [1], dtype="int64")
    with pytest.raises((fluid.Error, TypeError, ValueError), match=message):
        call(x)


def test_a_program_with_unknown_ops_names_them_all():
    out = layers.sigmoid(layers.relu(layers.data("x", [1])))
    wire = fluid.default_main_program().serialize_to_string()
    wire = wire.replace(b"\x04relu", b"\x04warp").replace(b"\x07sigmoid", b"\x07dropoff")
    with pytest.raises(fluid.Error, match="lacks: dropoff, warp"):
        fluid.Executor(fluid.CPUPlace()).run(fluid.Program.parse_from_string(wire), {}, [out])
