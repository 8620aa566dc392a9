import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from tables import OPTIMIZERS, Clicks, Counting, table
from values import read_tensor

CPU = fluid.CPUPlace()
PADDLES = Path(__file__).parents[4] / "shared/fluid-files"
from_paddle = pytest.mark.skipif(not PADDLES.exists(), reason="Paddle's own files are not here")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def tensor_record(values, shape=None):
    """Of float32, written here from the format's description."""
    desc = b"\x08\x05" + b"".join(b"\x10" + varint(size) for size in shape or values.shape)
    return struct.pack("<Ii", 0, len(desc)) + desc + values.astype("<f4").tobytes()


def dense_record(values, shape=None):
    return struct.pack("<IQ", 0, 0) + tensor_record(values, shape)


def rows_record(keys, values, height=0):
    return struct.pack(f"<IQ{len(keys)}qq", 0, len(keys), *keys, height) + tensor_record(values)


def tail(path, *shape):
    return np.frombuffer(path.read_bytes()[-4 * np.prod(shape) :], "<f4").reshape(shape)


def call(function, model, folder, **options):
    with fluid.scope_guard(model.scope):
        return function(model.exe, folder, model.main, **options)


def test_the_bytes_are_fluids(place, tmp_path):
    for name in ("b", "a"):
        layers.create_parameter([2, 200], "float32", name=name)
    model = Counting(place, width=2, dtype="float16")
    model.step([9, -1, 9])
    fluid.io.save_params(model.exe, tmp_path, filename="all")
    assert {path.name: path.read_bytes() for path in tmp_path.glob("[!_]*")} == {
        "all": dense_record(read_tensor("a")) + dense_record(read_tensor("b")),
        "w": rows_record([9, -1], np.array([[3, 3], [2, 2]])),
    }


def test_a_lod_and_every_dtype_come_back(place, tmp_path):
    block, exe = fluid.default_main_program().global_block(), fluid.Executor(place)
    dtypes = ["float32", "float64", "int32", "int64", "uint64"]
    variables = [block.create_var(f"in/{dtype}", [-1, 1], dtype) for dtype in dtypes]
    for variable in variables:
        tensor = fluid.global_scope().var(variable.name).get_tensor()
        tensor.set(np.array([[1], [2], [3]], variable.dtype), place)
        tensor.set_lod([[0, 2], [0, 1, 3]])
    fluid.io.save_vars(exe, tmp_path, vars=variables)
    assert (
        (tmp_path / "in/int32")
        .read_bytes()
        .startswith(struct.pack("<I8Q", 0, 2, 16, 0, 2, 24, 0, 1, 3))
    )
    with fluid.scope_guard(scope := fluid.Scope()):
        fluid.io.load_vars(exe, tmp_path, vars=[variable.name for variable in variables])
    for variable in variables:
        tensor = scope.find_var(variable.name).get_tensor()
        assert np.array(tensor).tobytes() == read_tensor(variable.name).tobytes()
        assert tensor.lod() == [[0, 2], [0, 1, 3]]


@pytest.mark.parametrize("filename", [None, "all"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_goes_on_from_persistables(place, tmp_path, optimizer, filename):
    model, resumed = Clicks(place, optimizer), Clicks(place, optimizer, start=False)
    model.train(range(3))
    call(fluid.io.save_persistables, model, tmp_path, filename=filename)
    call(fluid.io.load_persistables, resumed, tmp_path, filename=filename)
    assert resumed.train(range(3, 7)) == model.train(range(3, 7))


def test_state_never_joins_rows_that_it_was_not_saved_with(tmp_path):
    model = Clicks(CPU)
    model.train([0])
    call(fluid.io.save_persistables, model, tmp_path)
    state = (tmp_path / "w@state.moment1").read_bytes()
    model.train([1])
    call(fluid.io.save_params, model, tmp_path)
    assert not list(tmp_path.glob("w@*"))
    (tmp_path / "w@state.moment1").write_bytes(state)
    with pytest.raises(fluid.Error, match="moment1: it was not saved together with its table"):
        call(fluid.io.load_persistables, model, tmp_path)


def test_a_loaded_table_keeps_its_policy_and_drops_spare_rows(place, tmp_path):
    model = Counting(place, max_keys=2)
    (tmp_path / "w").write_bytes(rows_record([8, 3], np.array([[5], [6], [7]]), height=4))
    fluid.io.load_params(model.exe, tmp_path)
    assert (model.step([3, 1]), sorted(table()), table().height()) == ([6, 1], [1, 3], 4)


@pytest.mark.parametrize("names", [{}, {"model_filename": "m.pdmodel", "params_filename": "p"}])
def test_an_inference_model_predicts_the_same(place, tmp_path, names):
    model = Clicks(place, min_count=2, dtype="bfloat16")
    model.train(range(4))
    feed = {name: model.batch(9)[name] for name in ("seen", "user")}
    with fluid.scope_guard(model.scope):
        expected = model.exe.run(model.main.clone(for_test=True), feed, [model.score])
        fluid.io.save_inference_model(
            tmp_path, [*feed], model.score, model.exe, model.main, **names
        )
    program, feeds, targets = fluid.io.load_inference_model(tmp_path, model.exe, **names)
    assert feeds == ["seen", "user"]
    assert b"tables.py" not in program.serialize_to_string()
    np.testing.assert_array_equal(model.exe.run(program, feed, targets), expected)
    assert len(table()) == len(model.table)
    found = fluid.io.inspect(tmp_path)
    assert (found["problems"], sorted(found["variables"])) == (
        [],
        ["fc_0.b_0", "fc_0.w_0", "fc_0.w_1", "w"],
    )
    (tmp_path / "w").write_bytes((tmp_path / "w").read_bytes()[:-1] + b"?")
    assert "w has changed" in fluid.io.inspect(tmp_path)["problems"][0]


def test_a_model_that_needs_another_feed_is_not_saved(tmp_path):
    model = Clicks(CPU)
    with pytest.raises(fluid.Error, match="also need these to be fed: label, seen"):
        fluid.io.save_inference_model(tmp_path / "m", "user", model.loss, model.exe, model.main)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def saved(tmp_path):
    model = Clicks(CPU)
    model.train([0])
    with fluid.scope_guard(model.scope):
        fluid.io.save_inference_model(
            tmp_path, ["user", "seen"], model.score, model.exe, model.main
        )
    model.train([1])
    return model


def edit_program(folder, old, new):
    assert len(old) == len(new)
    program = (folder / "__model__").read_bytes()
    assert old in program
    with fluid.io.replace_files(folder) as draft:
        (draft / "__model__").write_bytes(program.replace(old, new))


def test_one_error_names_unknown_ops_and_missing_files(saved, tmp_path):
    edit_program(tmp_path, b"\x03mul", b"\x03crf")
    edit_program(tmp_path, b"\x03sum", b"\x03nc\xff")
    for name in ("w", "fc_0.b_0"):
        (tmp_path / name).unlink()
    with pytest.raises(fluid.Error, match=r"lacks: crf, nc.\n.*these files: fc_0.b_0, w"):
        fluid.io.load_inference_model(tmp_path, saved.exe)


def test_an_unknown_attribute_of_zero_is_ignored_but_a_value_that_cannot_be_honoured_is_not(
    saved, tmp_path
):
    edit_program(tmp_path, b"pad_value", b"new_thing")
    program, _, _ = fluid.io.load_inference_model(tmp_path, saved.exe)
    [pool] = [op for op in program.global_block().ops if op.type == "sequence_pool"]
    assert pool.attr("pad_value") == 0
    edit_program(tmp_path, b"AVERAGE", b"MAXIMUM")
    with pytest.raises(fluid.Error, match='not "MAXIMUM"'):
        fluid.io.load_inference_model(tmp_path, saved.exe)


@pytest.mark.parametrize("name", [b"../fc0.b", b"/tmp/fcb", b"a/../../", b"fc_0.b\0_"])
def test_no_name_in_a_program_leads_out_of_its_folder(saved, tmp_path, name):
    edit_program(tmp_path, b"fc_0.b_0", name)
    with pytest.raises(fluid.Error, match="cannot name a file inside"):
        fluid.io.load_inference_model(tmp_path, saved.exe)


@pytest.mark.parametrize("name", ["fc_0.w_1", "w"])
def test_a_file_cut_anywhere_is_named_and_nothing_is_loaded(saved, tmp_path, name):
    whole, before = (tmp_path / name).read_bytes(), saved.state()
    for size in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(fluid.Error, match=re.escape(f"{tmp_path / name}: it is cut short")):
            call(fluid.io.load_params, saved, tmp_path)
    assert saved.state() == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("fc_0.b_0", dense_record(np.ones(1), [2**40]), "claims 1099511627776 values"),
        ("fc_0.b_0", struct.pack("<IQ", 0, 2**63), "claims 9223372036854775808 levels"),
        ("fc_0.b_0", dense_record(np.ones(2)), r"holds float32\[2\], but .* float32\[1\]"),
        ("fc_0.b_0", dense_record(np.ones(1)) + b"\n", "1 bytes more"),
        ("fc_0.b_0", b"version https://git-lfs.github.com/spec/v1", "not in Fluid's format"),
        ("w", struct.pack("<IQ", 0, 2**60), "claims 1152921504606846976 ids"),
        ("w", rows_record([1, 2], np.ones((1, 5))), "2 ids, but only 1 rows"),
        ("w", rows_record([1, 1], np.ones((2, 5))), "keys of a table must differ"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file_is_explained(saved, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(fluid.Error, match=f"{name}: .*{message}"):
        call(fluid.io.load_params, saved, tmp_path)


@from_paddle
def test_fit_a_line_runs(place):
    folder, exe = PADDLES / "fit_a_line_1.7", fluid.Executor(place)
    program, [feed], targets = fluid.io.load_inference_model(folder, exe)
    x = np.random.default_rng(0).random((4, 13), np.float32)
    expected = x @ tail(folder / "fc_0.w_0", 13, 1) + tail(folder / "fc_0.b_0", 1)
    np.testing.assert_allclose(exe.run(program, {feed: x}, targets)[0], expected, rtol=1e-5)


@from_paddle
def test_the_click_model_names_its_missing_file_and_runs_with_it(place, tmp_path):
    folder, exe = (
        shutil.copytree(PADDLES / "ctr_dnn_paddlerec", tmp_path / "m"),
        fluid.Executor(place),
    )
    with pytest.raises(fluid.Error, match=r"lacks these files: linear_0\.w_0$"):
        fluid.io.load_inference_model(folder, exe)
    random = np.random.default_rng(0)
    folder.chmod(0o755)
    (folder / "linear_0.w_0").write_bytes(dense_record(random.normal(0, 3e4, (3672, 512))))
    program, feeds, targets = fluid.io.load_inference_model(folder, exe)

    rows = table("embedding")
    assert (len(rows), rows.height(), rows.rows()[:3]) == (3949, 3949, [0, 1905912492, 3052599814])
    assert rows.lookup([1905912492])[0, :2] == pytest.approx([-0.000903, 0.00122], rel=1e-3)
    picks = random.integers(1, 3949, (408, 3, 2))
    keys = np.array(rows.rows())[picks]
    feed = {name: (ids.ravel(), [0, 2, 4, 6]) for name, ids in zip(feeds, keys, strict=True)}
    x = np.hstack(tail(folder / "embedding", 3949, 9)[picks].sum(2)).astype(np.float64)
    for i, size in enumerate([512, 256, 128, 128, 128, 1]):
        x = x @ tail(folder / f"linear_{i}.w_0", x.shape[1], size) + tail(
            folder / f"linear_{i}.b_0", size
        )
        x = np.maximum(x, 0) if size > 1 else 1 / (1 + np.exp(-x.clip(-15, 15)))
    assert np.ptp(x) > 1e-3
    np.testing.assert_allclose(exe.run(program, feed, targets)[0], x, rtol=1e-4)


@from_paddle
def test_a_combined_file_is_read_and_written_in_the_order_of_names(place, tmp_path):
    folder, exe = PADDLES / "combined_params_2.x", fluid.Executor(place)
    with pytest.raises(fluid.Error, match="lacks: flatten_contiguous_range, gap"):
        fluid.io.load_inference_model(folder, exe, "custom_gap.pdmodel", "custom_gap.pdiparams")
    program = fluid.Program.parse_from_string((folder / "custom_gap.pdmodel").read_bytes())
    fluid.io.load_persistables(exe, folder, program, "custom_gap.pdiparams")
    assert len(fluid.global_scope().local_var_names()) == 6
    fluid.io.save_persistables(exe, tmp_path, program, "again")
    assert (tmp_path / "again").read_bytes() == (folder / "custom_gap.pdiparams").read_bytes()


@from_paddle
def test_a_program_of_2018_lists_all_that_is_missing():
    folder, exe = PADDLES / "lac_2018_program", fluid.Executor(CPU)
    with pytest.raises(fluid.Error, match=r"lacks: crf_decoding\n.*lacks these files: fc_0"):
        fluid.io.load_inference_model(folder, exe)
    program = fluid.Program.parse_from_string((folder / "__model__").read_bytes())
    with pytest.raises(fluid.Error, match=r"lacks: crf_decoding$"):
        exe.run(program)
    fluid.io.load_vars(exe, folder, program, ["crfw", "fc_4.b_0"])
    np.testing.assert_array_equal(read_tensor("crfw"), tail(folder / "crfw", 59, 57))


def test_a_table_has_its_bounds_and_type_without_the_startup_program(tmp_path):
    first, second = (
        Clicks(fluid.CPUPlace(), start=start, max_keys=30, dtype="float16")
        for start in (True, False)
    )
    first.train(range(3))
    fluid.io.save_persistables(first.exe, tmp_path, first.main, scope=first.scope)
    fluid.io.load_persistables(second.exe, tmp_path, second.main, scope=second.scope)
    second.train(range(3, 9))
    rows = second.table.lookup(list(second.table))
    assert (len(rows), (rows == rows.astype(np.float16)).all()) == (30, True)
