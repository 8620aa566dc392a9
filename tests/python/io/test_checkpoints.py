import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sparsefluid as fluid
from saved_files import rewrite_manifest, with_each_field_wrong
from sparsefluid import _native, layers
from tables import EVERY_POLICY, OPTIMIZERS, Clicks, Counting, table

CPU = fluid.CPUPlace()


def numbers(folder):
    return [found["number"] for found in fluid.io.inspect(folder)["checkpoints"]]


def parents(folder):
    return [found["adds_to"] for found in fluid.io.inspect(folder)["checkpoints"]]


def saved_chain(folder, place=CPU, length=3):
    model = Clicks(place, **EVERY_POLICY)
    for link in range(length):
        model.train(range(3 * link, 3 * link + 3))
        model.save(folder, incremental=True, extra=link)
    return model


@pytest.mark.parametrize("incremental", [False, True], ids=["full", "incremental"])
@pytest.mark.parametrize(
    "policy",
    [{}, EVERY_POLICY, EVERY_POLICY | {"dtype": "float16"}, {"dtype": "bfloat16"}],
    ids=["plain", "bounded", "bounded float16", "bfloat16"],
)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resuming_gives_the_bits_of_never_stopping(place, tmp_path, optimizer, policy, incremental):
    def advance(model, stage):
        model.table.erase(sorted(model.table)[::7])
        model.table.assign([stage << 50], np.full((1, 5), stage))
        return model.train(range(3 * stage, 3 * stage + 3))

    steady, resumed = (Clicks(place, optimizer, **policy) for _ in range(2))
    for stage in range(6):
        assert resumed.save(tmp_path, incremental=incremental, extra={"at": stage}) == stage + 1
        if stage % 3 != 1:  # So that both a loaded table and a saved one are added to.
            resumed = Clicks(place, optimizer, start=stage % 2 == 0, **policy)
            assert resumed.load(tmp_path) == {"at": stage}
        assert advance(resumed, stage) == advance(steady, stage)
    assert resumed.state() == steady.state()
    assert parents(tmp_path) == ([None, 1, 2, 3, 4, 5] if incremental else [None] * 3)


def test_loading_replaces_all_that_training_has_done_since(place, tmp_path):
    model = saved_chain(tmp_path, place)
    expected = model.train(range(9, 14)), model.state()
    model.load(tmp_path)
    assert (model.train(range(9, 14)), model.state()) == expected


def test_a_checkpoint_moves_between_devices(place, tmp_path):
    for source, target, folder in [(place, CPU, tmp_path / "a"), (CPU, place, tmp_path / "b")]:
        model, moved = saved_chain(folder, source), Clicks(target, start=False)
        moved.load(folder)
        assert moved.state() == model.state()
        model.exe = fluid.Executor(target)
        assert moved.train(range(9, 14)) == model.train(range(9, 14))


def test_what_does_not_fit_one_file_is_laid_out_by_partition(place, tmp_path):
    big = layers.create_parameter([5_000_000], "float32", name="big")
    model = Counting(place, width=3)
    keys = np.arange(1_200_000) * 3
    table().assign(keys, keys.repeat(3).reshape(-1, 3))
    expected = np.array(fluid.global_scope().find_var(big.name).get_tensor())
    fluid.io.save_checkpoint(model.exe, tmp_path)
    model.step(keys[::100])
    fluid.io.save_checkpoint(model.exe, tmp_path, incremental=True)

    full, change = (
        [f for f in json.loads(path.read_text())["files"] if "table" in f]
        for path in sorted(tmp_path.glob("*/manifest.json"))
    )
    assert [f["partitions"][0] == 0 for f in full] == [True, False, True]
    assert sum(f["bytes"] for f in change) < 0.011 * sum(f["bytes"] for f in full)
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_checkpoint(model.exe, tmp_path)
        np.testing.assert_array_equal(table().lookup(keys)[:, 2], keys + (keys % 300 == 0))
        np.testing.assert_array_equal(fluid.global_scope().find_var("big").get_tensor(), expected)


def test_every_kind_of_variable_comes_back(place, tmp_path):
    block, exe = fluid.default_main_program().global_block(), fluid.Executor(place)
    sparse = fluid.core.VarDesc.VarType.SELECTED_ROWS
    block.create_var("../ragged", [-1, 1], "uint64", persistable=True)
    block.create_var("__metadata__", [0, 3], persistable=True)
    block.create_var("sparse", [9, 1], "float64", type=sparse, persistable=True)
    scope = fluid.global_scope()
    scope.var("../ragged").get_tensor().set(np.uint64([[2**63], [1]]), place)
    scope.var("../ragged").get_tensor().set_lod([[0, 0, 2]])
    scope.var("__metadata__").get_tensor().set(np.ones((0, 3), np.float32), place)
    scope.var("sparse").get_selected_rows().set_rows([4, 4])
    scope.var("sparse").get_selected_rows().set_height(9)
    scope.var("sparse").get_selected_rows().get_tensor().set([[0.1], [0.2]], place)
    extra = {"é": (np.int64(2**62), 2**80, None), "best": float("inf")}
    fluid.io.save_checkpoint(exe, tmp_path / "a" / "b", extra=extra)

    with fluid.scope_guard(scope := fluid.Scope()):
        assert fluid.io.load_checkpoint(exe, tmp_path / "a" / "b")["é"] == [2**62, 2**80, None]
    ragged, rows = scope.var("../ragged").get_tensor(), scope.var("sparse").get_selected_rows()
    assert (np.array(ragged).tolist(), ragged.lod()) == ([[2**63], [1]], [[0, 0, 2]])
    assert scope.var("__metadata__").get_tensor().shape() == [0, 3]
    assert (rows.rows(), rows.height(), np.array(rows.get_tensor())[1, 0]) == ([4, 4], 9, 0.2)


def test_loading_does_not_write_to_an_array_that_was_read_before(tmp_path):
    model = saved_chain(tmp_path)
    model.train([9])
    view = np.asarray(model.scope.find_var("fc_0.w_0").get_tensor())
    before = view.copy()
    model.load(tmp_path)
    np.testing.assert_array_equal(view, before)


def test_a_new_policy_takes_over_what_was_saved(place, tmp_path):
    old = Clicks(place)
    old.train(range(3))
    old.save(tmp_path)
    new = Clicks(place, max_keys=10, min_count=2)
    new.load(tmp_path)
    assert new.state() == old.state()
    new.train([3])
    new.save(tmp_path, incremental=True)
    assert (len(new.table), parents(tmp_path)) == (10, [None, None])


def test_keep_never_breaks_a_chain(tmp_path):
    model = saved_chain(tmp_path, length=4)
    assert numbers(tmp_path) == [1, 2, 3, 4]
    model.save(tmp_path, keep=2)
    assert numbers(tmp_path) == [1, 2, 3, 4, 5]
    model.save(tmp_path, keep=2, incremental=True)
    assert numbers(tmp_path) == [5, 6]
    model.save(tmp_path, keep=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".lock", "checkpoint-000007"]


@pytest.mark.parametrize(
    ("width", "changed", "links"), [(4, 1, 32), (4, 3000, 8), (64, 3000, 3)], ids=str
)
def test_a_chain_ends_once_it_is_long_or_outweighs_its_start(tmp_path, width, changed, links):
    model, full = Counting(CPU, width), []
    model.step(range(5000))
    for number in range(1, 2 * links + 3):
        model.step(range(changed))
        fluid.io.save_checkpoint(model.exe, tmp_path, incremental=True)
        manifest = json.loads((tmp_path / f"checkpoint-{number:06}/manifest.json").read_text())
        full += [number] * (manifest["parent"] is None)
        assert len(list(tmp_path.glob("checkpoint-*"))) <= links + 2
    assert full == [1, links + 1, 2 * links + 1]
    model.step([0])
    fluid.io.load_checkpoint(model.exe, tmp_path)
    assert table().lookup([0, 4999])[:, 0].tolist() == [2 * links + 4, 2]


@pytest.mark.parametrize("event", ["rolled back", "saved elsewhere", "replaced", "gap", "cut"])
def test_an_incremental_one_is_full_if_it_has_nothing_sound_to_add_to(tmp_path, event):
    model = saved_chain(folder := tmp_path / "run")
    if event == "rolled back":
        assert model.load(folder, number=2) == 1
    elif event == "saved elsewhere":
        model.train([9])
        model.save(tmp_path / "other")
    elif event == "replaced":
        model.table.get_tensor().set(np.ones((len(model.table), 5), np.float32), CPU)
    elif event == "gap":
        shutil.rmtree(folder / "checkpoint-000002")
    else:
        next(folder.glob("*1/*keys*")).write_bytes(b"")
    model.save(folder, incremental=True)
    assert parents(folder)[-1] is None
    (loaded := Clicks(CPU, start=False)).load(folder)
    assert loaded.state() == model.state()


def test_a_gap_is_refused_by_name(tmp_path):
    model = saved_chain(tmp_path / "a")
    shutil.rmtree(tmp_path / "a/checkpoint-000002")
    with pytest.raises(fluid.Error, match=r"gap.*checkpoint-000002, which is missing.*number=1"):
        model.load(tmp_path / "a")
    model.save(tmp_path / "b")
    (tmp_path / "b/checkpoint-000001").rename(tmp_path / "a/checkpoint-000002")
    with pytest.raises(fluid.Error, match=r"gap.*another .*checkpoint-000002"):
        model.load(tmp_path / "a")


@pytest.mark.parametrize("harm", ["flipped", "cut", "missing"])
def test_damage_to_any_file_is_named_and_changes_nothing(place, tmp_path, harm):
    model = saved_chain(tmp_path, place)
    model.train([9])
    before = model.state()
    files = sorted((tmp_path / "checkpoint-000003").iterdir())
    assert len(files) == 6
    for file in files:
        whole = file.read_bytes()
        flipped = whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:]
        file.write_bytes(flipped if harm == "flipped" else whole[: len(whole) // 2])
        if harm == "missing":
            file.unlink()
        with pytest.raises(fluid.Error, match=f"{file.name}.*for the one before, pass number=2"):
            model.load(tmp_path)
        assert file.name in fluid.io.inspect(tmp_path)["problems"][0]
        file.write_bytes(whole)
    assert model.state() == before
    assert model.load(tmp_path, number=2) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["variables"]["w"].update(keys=2**31), "claims 2147483648 keys"),
        (lambda m: m["variables"]["w"].update(states={}), "do not fit its table"),
        (lambda m: m["variables"]["w"].update(time="now"), '"time" is missing or of the wrong'),
        (lambda m: m["variables"]["w"].update(max_waiting=8), "buckets that its table lacks"),
        (lambda m: m["variables"]["fc_0.b_0"].update(lod=[[1]]), '"fc_0.b_0" .*LoD'),
        (lambda m: m["files"].pop(), "which its files do not fill"),
        (lambda m: m["files"][0].update(name="../../secret"), "cannot name a file inside"),
        (lambda m: m["files"][0].update(name="/etc/passwd"), "cannot name a file inside"),
        (lambda m: m.update(version=3), "needs a newer sparsefluid"),
        (lambda m: m.update(parent={"number": 1, "xxh3": ""}), "gap"),
        (lambda m: m.update(variables=[]), "manifest.json: it is damaged"),
    ],
)
def test_a_manifest_is_not_taken_on_trust(tmp_path, edit, message):
    model = saved_chain(tmp_path, length=1)
    model.train([3])
    before = model.state()
    rewrite_manifest(tmp_path / "checkpoint-000001", edit)
    with pytest.raises(fluid.Error, match=message):
        model.load(tmp_path)
    assert model.state() == before


def test_a_wrong_type_anywhere_in_a_manifest_is_a_problem_of_that_file(tmp_path):
    model, path = saved_chain(tmp_path, length=2), tmp_path / "checkpoint-000002/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["format"], manifest["extra"]
    manifest["variables"] = {name: manifest["variables"][name] for name in ("w", "fc_0.b_0")}
    texts = [text.replace("{", '{"extra": 0, ', 1) for text in with_each_field_wrong(manifest)]
    for text in [*texts, f'{{"extra": {"[" * 100_000}{"]" * 100_000}}}']:
        path.write_text(text)
        path.with_suffix(".xxh3").write_text(_native.checksum_of_file(path))
        [problem] = fluid.io.inspect(path)["problems"]
        assert problem.startswith(f"checkpoint 2: {path}: it is damaged"), text
    with pytest.raises(fluid.Error, match="nest too deeply; for the one before, pass number=1"):
        model.load(tmp_path)


def test_fields_that_a_later_release_may_add_are_ignored(tmp_path):
    model, later = saved_chain(tmp_path, length=1), {"later": {"kind": [1.5]}}

    def edit(manifest):
        for part in (manifest, manifest["variables"]["w"], manifest["files"][0]):
            part.update(later)

    rewrite_manifest(tmp_path / "checkpoint-000001", edit)
    (loaded := Clicks(CPU, start=False)).load(tmp_path)
    assert loaded.state() == model.state()


@pytest.mark.parametrize(
    "extra",
    [None, -(10**30), -0.0, float("-inf"), 'a "b\\", }]: \0\n', "\udc80😀", {"": [{}, []]}],
    ids=ascii,
)
def test_extra_comes_back_as_it_was(tmp_path, extra):
    (model := Clicks(CPU)).save(tmp_path, extra={"extra": extra, "files": float("nan")})
    for found in (model.load(tmp_path), fluid.io.inspect(tmp_path)["checkpoints"][0]["extra"]):
        assert repr(found) == repr({"extra": extra, "files": float("nan")})


@pytest.mark.parametrize(
    ("lost", "advice", "unloadable"),
    [
        ("*3", "the newest that is whole, pass number=2", [4, 5, 6]),
        ("*3/*keys*", "the newest that is whole, pass number=2", [3, 4, 5, 6]),
        ("*[56]/*values*", "the newest that is whole, pass number=4", [5, 6]),
        ("*1/manifest.json", "no earlier one is whole", [1, 2, 3, 4, 5, 6]),
    ],
)
def test_the_checkpoint_that_is_advised_loads(tmp_path, lost, advice, unloadable):
    model = saved_chain(tmp_path, length=6)
    for path in tmp_path.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(fluid.Error, match=f"{advice}$"):
        model.load(tmp_path)
    problems = fluid.io.inspect(tmp_path)["problems"]
    assert [int(problem.split()[1][:-1]) for problem in problems] == unloadable
    for number in set(numbers(tmp_path)) - set(unloadable):
        assert model.load(tmp_path, number=number) == number - 1


def bytes_read_by(call):
    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = so_far()
    call()
    return so_far() - before


def test_a_long_chain_is_read_once_to_inspect_it_or_add_to_it(tmp_path):
    model = saved_chain(tmp_path, length=7)
    manifests, files = (sum(p.stat().st_size for p in tmp_path.glob(g)) for g in ("*/m*", "*/*"))
    assert files < bytes_read_by(lambda: fluid.io.inspect(tmp_path)) < 1.5 * files
    assert manifests < bytes_read_by(lambda: model.save(tmp_path, incremental=True)) < 2 * manifests


def test_a_state_that_the_first_checkpoints_lack_comes_back(tmp_path):
    model = Clicks(CPU)
    model.table.assign([1 << 50], np.ones((1, 5)))
    model.save(tmp_path)
    model.train(range(2))
    model.save(tmp_path, incremental=True)
    (loaded := Clicks(CPU, start=False)).load(tmp_path)
    assert (loaded.train([2]), loaded.state()) == (model.train([2]), model.state())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace(b"I64", b"C64", 1), "an array of C64"),
        (lambda text: text.replace(b"[0,", b"[8,", 1), "does not lie within it"),
        (lambda text: text + b"more", "do not fill it"),
        (lambda text: b"\xff" * 8 + text[8:], "cut short or damaged"),
        (lambda text: text[:8] + b"[" + text[9:], '"header" is missing'),
    ],
)
def test_a_files_header_is_not_taken_on_trust(tmp_path, edit, message):
    model = saved_chain(tmp_path, length=1)
    [file] = tmp_path.glob("*/*keys*")
    file.write_bytes(edit(file.read_bytes()))
    rewrite_manifest(file.parent, lambda _: None)
    with pytest.raises(fluid.Error, match=f"{file.name}: .*{message}"):
        model.load(tmp_path)


def test_arrays_of_unequal_length_are_refused(tmp_path):
    model = saved_chain(tmp_path, length=1)
    [file] = tmp_path.glob("*/*keys*")
    save_file((arrays := load_file(file)) | {"rows": arrays["rows"][1:]}, file)
    rewrite_manifest(file.parent, lambda _: None)
    with pytest.raises(fluid.Error, match=f"{file.name}: its arrays do not fit"):
        model.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 6}, r"a table of float32\[\d+, 5\], but the program has w"),
        ({"optimizer": "adagrad"}, 'it lacks "fc_0.w_0_moment_0", '),
        ({"dtype": "float16"}, "float32 rows of width 5, but the table has float16"),
        ({"min_count": 2}, "saved with max_waiting 8192"),
    ],
)
def test_another_models_checkpoint_changes_nothing(tmp_path, options, message):
    saved_chain(tmp_path)
    other, twin = Clicks(CPU, **options), Clicks(CPU, **options)
    with pytest.raises(fluid.Error, match=message):
        other.load(tmp_path)
    assert (other.train(range(2)), other.state()) == (twin.train(range(2)), twin.state())


def test_mistakes_in_the_call_are_explained(tmp_path):
    model = saved_chain(tmp_path, length=1)
    for call, message in [
        (lambda: model.load(tmp_path / "none"), "there is no checkpoint in"),
        (lambda: model.load(tmp_path / "checkpoint-000001"), "parent folder and number=1"),
        (lambda: model.load(tmp_path, number=5), r"only \[1\]"),
        (lambda: model.save(tmp_path, keep=0), "keep must be at least 1"),
        (lambda: model.save(tmp_path, extra={1: 2}), "keys in extra must be text"),
        (lambda: model.save(tmp_path, extra={1}), "not JSON serializable"),
        (lambda: model.save(tmp_path / ".lock"), "cannot save a checkpoint in"),
        (lambda: Clicks(CPU, start=False).save(tmp_path), "run the startup program"),
        (lambda: fluid.io.save_checkpoint(model.exe, tmp_path), "nothing to save"),
    ]:
        with pytest.raises((fluid.Error, TypeError, ValueError), match=message):
            call()
    assert numbers(tmp_path) == [1]


def test_a_save_beside_a_training_thread_holds_one_instant(place, tmp_path):
    steps = layers.create_global_var([1], 0.0, "float32", persistable=True, name="steps")
    block = fluid.default_main_program().global_block()
    block.append_op("scale", {"X": steps}, {"Out": steps}, {"bias": 1.0})
    model, done, stepped = Counting(place), threading.Event(), threading.Event()
    model.step(range(1000))

    def train():
        while not done.is_set():
            model.step(range(1000))
            stepped.set()

    (trainer := threading.Thread(target=train)).start()
    try:
        for _ in range(8):
            stepped.clear()
            assert stepped.wait(60)
            fluid.io.save_checkpoint(model.exe, tmp_path, incremental=True)
    finally:
        done.set()
        trainer.join()
    counts = set()
    for number in numbers(tmp_path):
        fluid.io.load_checkpoint(model.exe, tmp_path, number=number)
        [count] = np.array(fluid.global_scope().find_var("steps").get_tensor())
        np.testing.assert_array_equal(table().get_tensor(), np.full((1000, 1), 1 + count))
        counts.add(count)
    assert len(counts) > 1


def test_a_state_that_starts_at_infinity_loads_as_python_once_wrote_it(tmp_path):
    model = saved_chain(tmp_path, length=1)

    def edit(manifest):
        table = manifest["variables"]["w"]
        table["states"] = dict.fromkeys(table["states"], float("inf"))

    rewrite_manifest(tmp_path / "checkpoint-000001", edit)
    (model := Clicks(CPU, start=False)).load(tmp_path)
    model.save(tmp_path)
    saved = json.loads((tmp_path / "checkpoint-000002/manifest.json").read_text())
    assert set(saved["variables"]["w"]["states"].values()) == {"Infinity"}
    assert fluid.io.inspect(tmp_path)["problems"] == []
