"""A program means the same here and in Paddle, or is refused. tests/release runs real Paddle."""

import struct

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def one_op_program(type, inputs, output, **attrs):
    """In Fluid's wire format. Each slot has a float32 matrix that is named after it."""
    op = field(3, type) + field(2, field(1, output) + field(2, output))
    op += b"".join(field(1, field(1, slot) + field(2, slot)) for slot in inputs)
    for name, value in attrs.items():
        code, number = {int: (0, 3), float: (1, 4), str: (2, 5), bool: (6, 10)}[value.__class__]
        op += field(4, field(1, name) + field(2, code) + field(number, value))
    matrix = field(1, 7) + field(3, field(1, field(1, 5) + field(2, -1) + field(2, -1)))
    variables = b"".join(field(3, field(1, slot) + field(2, matrix)) for slot in [*inputs, output])
    return field(1, field(1, 0) + field(2, -1) + variables + field(4, op))


MOMENTUM = "momentum", ["Param", "Grad", "LearningRate"], "ParamOut"
ADAM = "adam", ["Param", "Grad", "LearningRate", "Beta1Pow", "Beta2Pow"], "ParamOut"


@pytest.mark.parametrize(
    ("op", "name", "neutral", "other"),
    [
        (("softmax_with_cross_entropy", ["Logits", "Label"], "Loss"), "use_softmax", True, False),
        (("matmul", ["X", "Y"], "Out"), "head_number", 1, 2),
        (("uniform_random", [], "Out"), "diag_num", 0, 3),
        (MOMENTUM, "regularization_method", "", "l2_decay"),
        (MOMENTUM, "rescale_grad", 1.0, 0.5),
        (ADAM, "use_global_beta_pow", False, True),
    ],
)
def test_an_attribute_that_we_lack_is_refused_unless_it_does_nothing(op, name, neutral, other):
    program = fluid.Program.parse_from_string(one_op_program(*op, **{name: neutral}))
    assert [found.type for found in program.global_block().ops] == [op[0]]
    with pytest.raises(fluid.Error, match=f"{op[0]}: {name} is supported only as"):
        fluid.Program.parse_from_string(one_op_program(*op, **{name: other}))


def test_an_unknown_attribute_is_refused_unless_it_is_switched_off():
    matmul = "matmul", ["X", "Y"], "Out"
    fluid.Program.parse_from_string(one_op_program(*matmul, Scale_x=1.0, force_fp32_output=False))
    fluid.Program.parse_from_string(one_op_program(*matmul, fuse_activation=""))
    with pytest.raises(fluid.Error, match="matmul: fuse_activation is unknown, and may change"):
        fluid.Program.parse_from_string(one_op_program(*matmul, fuse_activation="relu"))


@pytest.mark.parametrize("type", ["reduce_sum", "reduce_mean"])
def test_a_reduction_to_another_dtype_is_refused(tmp_path, type):
    def run(out_dtype):
        content = one_op_program(type, ["X"], "Out", keep_dim=True, in_dtype=5, out_dtype=out_dtype)
        (tmp_path / "__model__").write_bytes(content)
        exe = fluid.Executor(fluid.CPUPlace())
        program, _, _ = fluid.io.load_inference_model(tmp_path, exe)
        return exe.run(program, {"X": np.float32([[1.5]])}, ["Out"])[0].item()

    assert run(-1) == run(5) == 1.5
    for int64_or_float64 in (3, 6):
        with pytest.raises(fluid.Error, match=r"out_dtype is .*float32; cast that first"):
            run(int64_or_float64)


def saved_and_loaded(folder, feed, target, exe):
    fluid.io.save_inference_model(folder, list(feed), [target], exe)
    return fluid.io.load_inference_model(folder, exe)[0]


@pytest.mark.parametrize("pooling", ["sum", "average", "sqrt"])
@pytest.mark.parametrize("weights_shape", [[-1], [-1, 1]])
@pytest.mark.parametrize("row_shape", [[], [36], [4, 9]])
def test_a_weighted_pool_is_saved_as_a_multiply_and_a_pool_with_the_same_bits(
    place, tmp_path, pooling, weights_shape, row_shape
):
    random, offsets = np.random.default_rng(0), [0, 0, 1, 40, 40]
    if row_shape == [36]:  # A lookup, into which the pool is fused.
        rows = layers.sparse_embedding(layers.data("keys", [1], dtype="int64", lod_level=1), 36)
        feed = {"keys": (random.integers(0, 9, (40, 1)), offsets)}
    else:
        rows = fluid.data("rows", [-1, *row_shape], lod_level=1)
        feed = {"rows": (random.random((40, *row_shape), np.float32), offsets)}
    feed["weights"] = random.random(40, np.float32).reshape(weights_shape)
    weights = fluid.data("weights", weights_shape)
    pooled = layers.sequence_pool(rows, pooling, pad_value=2, weights=weights)
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    [expected] = exe.run(feed=feed, fetch_list=[pooled])

    program = saved_and_loaded(tmp_path, feed, pooled, exe)
    *_, multiply, pool = program.global_block().ops
    assert (multiply.type, pool.input("X")) == ("elementwise_mul", multiply.output("Out"))
    assert pool.input("Weights") == []
    np.testing.assert_array_equal(exe.run(program, feed, [pooled.name])[0], expected, strict=True)


def test_a_file_whose_pool_has_weights_still_loads(tmp_path):
    (tmp_path / "__model__").write_bytes(
        one_op_program("sequence_pool", ["X", "Weights"], "Out", pooltype="SUM")
    )
    exe = fluid.Executor(fluid.CPUPlace())
    program, _, _ = fluid.io.load_inference_model(tmp_path, exe)
    feed = {"X": (np.float32([[1], [2]]), [0, 2]), "Weights": np.float32([[10], [100]])}
    assert exe.run(program, feed, ["Out"])[0].item() == 210


def test_a_vector_is_saved_without_its_transpose(tmp_path):
    product = layers.matmul(fluid.data("x", [3]), fluid.data("y", [2, 3]), True, True)
    program = saved_and_loaded(tmp_path, ["x", "y"], product, fluid.Executor(fluid.CPUPlace()))
    [matmul] = program.global_block().ops
    assert (matmul.attr("transpose_X"), matmul.attr("transpose_Y")) == (False, True)
