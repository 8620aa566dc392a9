"""testing.OpTest, used as Fluid's is, passes what is right and names what is wrong."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid.testing import OpTest
from values import Rows, as_feed

from .case import floats

ROOT = Path(__file__).parents[3]
FAULTY = """
import numpy as np, sparsefluid as fluid, sys
from sparsefluid.testing import OpTest
fluid.load_op_library(sys.argv[1])
test, x = OpTest(), np.float32([[1, -2], [3, 4], [0.5, 6]])
test.op_type = "faulty_square"
test.inputs, test.outputs = {"X": (x, [[1, 2]])}, {"Out": (x * x, [[1, 2]])}
for fault in sys.argv[2:]:
    test.attrs = {"fault": fault}
    try:
        test.check_output()
        test.check_grad(["X"], "Out")
        print("passed")
    except AssertionError as error:
        print(error)
"""


def selected_rows(ids, values, height):
    return as_feed(Rows(ids, values, height), fluid.CPUPlace())


def op_test(op_type, inputs, outputs, **attrs):
    test = OpTest()
    test.op_type, test.inputs, test.outputs, test.attrs = op_type, inputs, outputs, attrs
    return test


class TestSequencePool(OpTest):
    def setUp(self):
        x = floats(5, 3).astype(np.float32)
        self.op_type = "sequence_pool"
        self.inputs = {"X": (x, [[1, 2], [2, 0, 3]])}
        self.attrs = {"pooltype": "SUM", "use_mkldnn": False}
        self.outputs = {"Out": (np.stack([x[:2].sum(0), np.zeros(3), x[2:].sum(0)]), [[1, 2]])}

    def test_check_output(self):
        self.check_output()

    def test_check_grad(self):
        self.check_grad(["X"], "Out")


def test_lists_and_selected_rows(place):
    values = floats(3, 2)
    parts = [("a", selected_rows([], values[:0], 5)), ("b", selected_rows([2], values[:1], 5))]
    whole = {"X": selected_rows([7], values[:1], 10)}
    split = op_test("split_selected_rows", whole, {"Out": parts}, height_sections=[5, 5])
    split.check_output_with_place(place)
    split.check_grad_with_place(place, ["X"], ["a", "b"])

    terms = [("dense", values), ("sparse", selected_rows([1, 1], values[:2], 3))]
    total = values + np.outer([0, 1, 0], values[0] + values[1])
    added = op_test("sum", {"X": terms}, {"Out": total})
    added.check_output_with_place(place)
    added.check_grad_with_place(place, ["sparse"], "Out", no_grad_set={"dense"})


def test_a_table_and_gradients_that_the_user_gives(place):
    rows = floats(2, 1)
    inputs = {"W": selected_rows([-7, 2**40], rows, 0), "Ids": np.array([[2**40], [2**40]])}
    test = op_test("lookup_sparse_table", inputs, {"Out": rows[[1, 1]]})
    test.check_output_with_place(place)
    test.check_grad_with_place(place, ["W"], "Out")
    test.check_grad_with_place(place, ["W"], "Out", user_defined_grads=[[[0], [1]]])
    with pytest.raises(AssertionError, match="W@GRAD"):
        test.check_grad_with_place(place, ["W"], "Out", user_defined_grads=[[[1], [0]]])


def test_only_what_is_asked_for_goes_unchecked():
    x = np.array([[1.0, 3.0, 2.0]])
    test = op_test("top_k", {"X": x}, {"Out": x[:, 1:2] + 1e-3, "Indices": np.array([[2]])})
    with pytest.raises(AssertionError, match=r"Out has 3 at \[0, 0\], but should have 3.001"):
        test.check_output()
    with pytest.raises(AssertionError, match="Indices has 1"):
        test.check_output(atol=0.01)
    test.check_output(atol=0.01, no_check_set=["Indices"])
    with pytest.raises(ValueError, match="nothing to check"):
        test.check_output(no_check_set=["Out", "Indices"])
    with pytest.raises(ValueError, match="nothing to check"):
        test.check_grad([], "Out")
    test.attrs = {"kk": 1}
    with pytest.raises(fluid.Error, match='no slot or attribute "kk"'):
        test.check_output()


def test_a_bare_array_leaves_the_lod_unchecked():
    x = floats(3, 2)
    op_test("scale", {"X": (x, [[1, 2]])}, {"Out": x}).check_output()
    with pytest.raises(AssertionError, match=r"has the LoD \[\[0, 1, 3\]\], but should have \[\]"):
        op_test("scale", {"X": (x, [[1, 2]])}, {"Out": (x, [])}).check_output()


def test_planted_errors_are_caught(tmp_path):
    """In a process of its own, since other tests list the registered ops."""
    library, source = tmp_path / "faulty.so", ROOT / "tests/cpp/testing/faulty_op.cc"
    flags = ["-std=c++20", "-shared", "-fPIC", f'-DSPARSEFLUID_VERSION="{fluid.__version__}"']
    linked = Path(fluid.__file__).with_name("libsparsefluid.so")
    subprocess.run(["c++", *flags, f"-I{ROOT}", source, linked, "-o", library], check=True)
    expected = {
        "": "passed",
        "gradient": "at [2, 1], but central differences give",
        "upstream": "X@GRAD has",
        "value": "at [2, 1], but should have 36",
        "no LoD": "Out has the LoD []",
    }
    said = subprocess.check_output([sys.executable, "-c", FAULTY, library, *expected], text=True)
    for line, message in zip(said.splitlines(), expected.values(), strict=True):
        assert message in line
