"""`sparsefluid.onnx.export` on whole programs, run by ONNX Runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from random_programs import RandomModel, _feed
from saved_files import FORMATS
from sparsefluid import layers
from values import INT64_MAX, INT64_MIN, Dense, as_feed, assert_close, read

pytest.importorskip("onnxruntime")
from onnx_models import run_onnx, session_of

CPU = fluid.CPUPlace()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exe():
    return fluid.Executor(CPU)


def keys(values, *lod):
    return Dense(np.array(values, np.int64).reshape(-1, 1), [list(level) for level in lod])


def assert_agrees(feeds, targets, program=None, tolerance=1e-6, path="model.onnx"):
    names = [getattr(target, "name", target) for target in targets]
    test = (program or fluid.default_main_program()).clone(for_test=True)
    fed = {name: as_feed(value, CPU) for name, value in feeds.items()}
    ours = fluid.Executor(CPU).run(test, fed, names, return_numpy=False)
    for theirs, expected in zip(run_onnx(path, feeds, names), ours, strict=True):
        assert_close(theirs, read(expected), tolerance)


def a_table_of(exe, known, width=2, **options):
    """Returns the lookup of the feed "ids" in a table that has those keys."""
    ids = layers.data("ids", [1], dtype="int64")
    rows = layers.sparse_embedding(ids, width, param_attr="table", **options)
    exe.run(fluid.default_startup_program())
    table = fluid.global_scope().find_var("table").get_selected_rows()
    table.assign(known, np.random.default_rng(0).normal(size=(len(known), width)))
    return rows


def test_a_random_program_gives_each_of_its_values(exe, program_seed):
    model = RandomModel(program_seed)
    exe.run(model.startup)
    exe.run(model.main, _feed(0, 0, 1))
    forward = model.main.clone(for_test=True).global_block().ops
    targets = [name for op in forward for name in op.output("Out") if name in model.computed]
    assert model.loss.name in targets
    fluid.onnx.export("model.onnx", ["user", "item", "x", "bag"], targets, model.main)
    for feed in (_feed(1, 0, 1), _feed(2, 0, 20), _feed(2, 1, 3)):
        feeds = {name: keys(feed[name]) for name in ("user", "item")}
        feeds |= {"x": Dense(feed["x"]), "bag": keys(*feed["bag"])}
        assert_agrees(feeds, targets, model.main, 1e-9)


def test_the_attention_example_agrees(exe, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    import attention

    def batch(seed, films):
        draw = np.random.default_rng(seed)
        offsets = np.cumsum([0, *draw.integers(12, size=64)])
        return {
            "history": keys(draw.integers(films, size=offsets[-1]), offsets),
            "film": keys(draw.integers(films, size=64)),
            "user": keys(draw.integers(films, size=64)),
        }

    _, chance = attention.build()
    exe.run(fluid.default_startup_program())
    for seed in range(60):
        feed = {name: as_feed(value, CPU) for name, value in batch(seed, 40).items()}
        exe.run(feed=feed | {"label": np.float32(np.array(feed["film"]) % 2)})
    fluid.onnx.export("model.onnx", ["history", "film", "user"], [chance])
    with_unknown_ids = batch(99, 50)
    assert run_onnx("model.onnx", with_unknown_ids, [chance.name])[0].values.std() > 0.2
    no_history = {"history": keys([], [0, 0]), "film": keys([3]), "user": keys([4])}
    no_rows = {"history": keys([], [0]), "film": keys([]), "user": keys([])}
    for feeds in (with_unknown_ids, no_history, no_rows):
        assert_agrees(feeds, [chance], tolerance=5e-6)


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("*/model")), ids=lambda it: it.parent.name)
def test_a_stored_model_is_exported_from_a_scope_of_its_own(exe, folder):
    expected, scope = json.loads(folder.with_name("expected.json").read_text()), fluid.Scope()
    program, names, [score] = fluid.io.load_inference_model(folder, exe, scope=scope)
    fluid.onnx.export("new/model.onnx", names, score, main_program=program, scope=scope)
    feeds = {}
    for name in names:
        given, var = expected["batches"][0][name], program.global_block().var(name)
        values, *lod = given if var.lod_level else [given]
        feeds[name] = Dense(np.array(values, var.dtype).reshape(var.shape), lod)
    [found] = run_onnx("new/model.onnx", feeds, [score.name])
    np.testing.assert_allclose(found.values, expected["scores"], atol=1e-6)


@pytest.mark.parametrize(
    "known",
    [
        [],
        [0],
        [INT64_MIN, INT64_MAX, -1, 5],
        np.random.default_rng(0).integers(INT64_MIN, INT64_MAX, 5000).tolist(),
        [1001 * at for at in range(1001)],  # The first modulus would give them one remainder.
    ],
    ids=len,
)
def test_a_table_has_its_keys_and_no_others(exe, known):
    rows = a_table_of(exe, known, padding_idx=5)
    fluid.onnx.export("model.onnx", "ids", rows)
    assert_agrees({"ids": keys([*known, 0, 1, 5, -1, INT64_MIN, 77])}, [rows], tolerance=0)


@pytest.mark.parametrize(
    "options", [{"dtype": "float16"}, {"memory_limit": "1MB", "spill_dir": "."}], ids=str
)
def test_large_weights_go_beside_the_graph(exe, monkeypatch, options):
    monkeypatch.setattr("sparsefluid.onnx._graph._LARGEST_INSIDE", 1000)
    monkeypatch.setattr("sparsefluid.onnx._tables._BYTES_IN_A_CHUNK", 100_000)
    rows = a_table_of(exe, range(0, 30_000, 3), 32, **options)
    fluid.onnx.export("out/model.onnx", ["ids"], [rows])
    folder = Path("out").rename("moved")
    assert sorted(path.name for path in folder.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert (folder / "model.onnx").stat().st_size < 5000
    assert_agrees({"ids": keys(range(30_000))}, [rows], tolerance=0, path="moved/model.onnx")


@pytest.mark.parametrize("id", [-1, 4])
def test_an_id_beyond_a_fixed_table_fails_the_run(exe, id):
    rows = layers.embedding(layers.data("ids", [1], dtype="int64"), [4, 2])
    exe.run(fluid.default_startup_program())
    fluid.onnx.export("model.onnx", ["ids"], [rows])
    assert_agrees({"ids": keys([0, 3])}, [rows])
    with pytest.raises(Exception, match="out of data bounds"):
        run_onnx("model.onnx", {"ids": keys([id])}, [rows.name])


def test_a_feed_may_stand_for_a_computed_value_and_a_target_may_be_ragged(exe):
    words = layers.data("words", [1], dtype="int64", lod_level=2)
    rows = layers.embedding(words, [9, 3])
    sentences = layers.fc(layers.sequence_pool(rows, "max"), 2)
    exe.run(fluid.default_startup_program())
    fluid.onnx.export("model.onnx", [rows], [sentences, sentences])
    session = session_of("model.onnx")
    assert [it.name for it in [*session.get_inputs(), *session.get_outputs()]] == [
        *(rows.name + suffix for suffix in ("", ".offsets.0", ".offsets.1")),
        *(sentences.name + suffix for suffix in ("", ".offsets")),
    ]
    given = Dense(np.arange(12, dtype=np.float32).reshape(4, 3), [[0, 2, 3], [0, 1, 1, 4]])
    assert_agrees({rows.name: given}, [sentences])


def test_a_loop_may_start_from_a_computed_state(exe):
    rows = layers.embedding(fluid.data("ids", [-1, 1], "int64", 1), [9, 3])
    start = layers.fc(layers.sequence_pool(rows, "sum"), 2)
    states = layers.dynamic_gru(layers.fc(rows, 6), 2, h_0=start)
    padded, _ = layers.sequence_pad(rows, layers.zeros([1], "float32"))
    rnn = layers.StaticRNN()
    with rnn.step():
        row, state = rnn.step_input(layers.transpose(padded, [1, 0, 2])), rnn.memory(start)
        rnn.update_memory(state, new := layers.fc([row, state], 2))
        rnn.step_output(new)
    targets = [states, rnn()]
    exe.run(fluid.default_startup_program())
    fluid.onnx.export("model.onnx", ["ids"], targets)
    assert_agrees({"ids": keys([1, 2, 3], [0, 2, 2, 3])}, targets)


@pytest.mark.parametrize("weights_shape", [[-1], [-1, 1]])
@pytest.mark.parametrize("row_shape", [[], [2], [2, 3]])
def test_a_weighted_pool_is_exported_as_it_was_saved(exe, row_shape, weights_shape):
    rows = fluid.data("rows", [-1, *row_shape], "float64", lod_level=1)
    weights = fluid.data("weights", weights_shape, "float64")
    pooled = layers.sequence_pool(rows, "sqrt", pad_value=2, weights=weights)
    fluid.io.save_inference_model("saved", ["rows", "weights"], [pooled], exe)
    program, names, targets = fluid.io.load_inference_model("saved", exe)
    fluid.onnx.export("model.onnx", names, targets, program)
    draw = np.random.default_rng(0).random
    feeds = {"rows": Dense(draw([5, *row_shape]), [[0, 0, 1, 5]])}
    assert_agrees(feeds | {"weights": Dense(draw(5).reshape(weights_shape))}, targets, program)


def test_one_error_names_every_op_without_a_rule():
    block = fluid.default_main_program().global_block()
    for type in ("uniform_random", "gaussian_random"):
        block.append_op(type, outputs={"Out": type}, attrs={"shape": [2]})
    noisy = layers.data("x", [2]) + block.var("uniform_random") + block.var("gaussian_random")
    with pytest.raises(fluid.Error, match="no rule for the ops gaussian_random, uniform_random"):
        fluid.onnx.export("model.onnx", ["x"], [noisy])
    assert list(Path().iterdir()) == []


def test_a_mistake_is_named(exe, monkeypatch):
    ids = layers.data("ids", [1], dtype="int64")
    score = layers.fc(layers.sparse_embedding(ids, 2, param_attr="table"), 1, param_attr="w")
    total = layers.create_global_var([1], 0, "float32", persistable=True, name="total")
    layers.sums([total, layers.mean(score)], out=total)
    with pytest.raises(fluid.Error, match='"table" has no value in this scope: run the startup'):
        fluid.onnx.export("model.onnx", ["ids"], [score])
    exe.run(fluid.default_startup_program())
    for path, feeds, target, message in [
        ("model.onnx", [], score, 'the targets also need "ids"'),
        ("model.onnx", ["idz"], score, "idz"),
        ("model.onnx", ["ids"], "nothing", "nothing"),
        ("model.onnx", ["ids"], "table", '"table" is a table'),
        ("model.onnx", ["ids"], total, 'cannot write "total", which keeps its value'),
        (".", ["ids"], score, "is a folder"),
        ("s3://bucket/model.onnx", ["ids"], score, "URL"),
    ]:
        with pytest.raises(fluid.Error, match=message):
            fluid.onnx.export(path, feeds, [target])
    with pytest.raises(ValueError, match="target_vars is empty"):
        fluid.onnx.export("model.onnx", ["ids"], [])
    fluid.global_scope().var("w").get_tensor().set(np.ones((3, 1), np.float32), CPU)
    with pytest.raises(fluid.Error, match=r'"w" is float32\[3, 1\] in this scope'):
        fluid.onnx.export("model.onnx", ["ids"], [score])
    monkeypatch.delitem(sys.modules, "sparsefluid.onnx._files")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install 'sparsefluid\[onnx\]'"):
        fluid.onnx.export("model.onnx", ["ids"], [score])
    assert list(Path().iterdir()) == []


def test_only_an_export_of_the_same_model_is_replaced_unasked(exe):
    rows = a_table_of(exe, [1])
    fluid.onnx.export("model.onnx", ["ids"], [rows])
    exe.run(feed={"ids": [[2]]}, fetch_list=[rows])
    fluid.onnx.export("model.onnx", ["ids"], [rows])
    assert_agrees({"ids": keys([1, 2])}, [rows])

    other = layers.tanh(rows)
    Path("notes.txt").write_text("my notes")
    for path in map(Path, ("model.onnx", "notes.txt")):
        before = path.read_bytes()
        with pytest.raises(fluid.Error, match="pass overwrite=True"):
            fluid.onnx.export(path, ["ids"], [other])
        assert path.read_bytes() == before
        fluid.onnx.export(path, ["ids"], [other], overwrite=True)
    assert_agrees({"ids": keys([1, 2])}, [other])
