"""A folder of Fluid's files is whole at every instant, and each of its files has a checksum."""

import contextlib
import errno
import functools
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsefluid as fluid
from file_faults import IN_FULL, with_faults
from saved_files import FORMATS, files_in, flipped
from sparsefluid import _native
from tables import Clicks
from waiting import until

CPU = fluid.CPUPlace()


def trained(steps, optimizer="adam"):
    model = Clicks(CPU, optimizer)
    model.train(range(steps))
    return model


def save_model(model, folder):
    fluid.io.save_inference_model(
        folder, ["user", "seen"], model.score, model.exe, model.main, scope=model.scope
    )


def scores_in(folder):
    scope, exe = fluid.Scope(), fluid.Executor(CPU)
    program, feeds, targets = fluid.io.load_inference_model(folder, exe, scope=scope)
    feed = {name: Clicks.batch(0)[name] for name in feeds}
    return exe.run(program, feed, targets, scope=scope)[0].tobytes()


def save_persistables(model, folder):
    fluid.io.save_persistables(model.exe, folder, model.main, scope=model.scope)


def losses_from(folder):
    """They depend on every variable, and on the table's optimizer state."""
    model = Clicks(CPU, start=False)
    fluid.io.load_persistables(model.exe, folder, model.main, scope=model.scope)
    return tuple(model.train(range(3)))


def save_params(model, folder):
    fluid.io.save_params(model.exe, folder, model.main, scope=model.scope)


def save_another(save, folder):
    try:
        save(trained(4), folder)
    except fluid.Error:
        sys.exit(1)


@pytest.mark.parametrize(
    ("first", "second", "read", "fault"),
    [
        (save_model, save_model, scores_in, 0),
        (save_model, save_model, scores_in, errno.ENOSPC),
        (None, save_model, scores_in, 0),
        (save_persistables, save_params, losses_from, 0),
    ],
    ids=["killed", "full disk", "killed over version 1", "killed while removing state"],
)
def test_a_fault_at_any_file_operation_leaves_the_old_or_the_new(
    tmp_path, first, second, read, fault
):
    old = tmp_path / "old"
    if first:
        first(trained(2), old)
    else:
        shutil.copytree(FORMATS / "1/model", old)
    new, stopped = with_faults(functools.partial(save_another, second), old, 8, fault)
    names, outcomes = {read(old): "old", read(new): "new"}, []
    for folder, status in stopped:
        outcomes.append(names[read(folder)])
        assert status in ((0, 1) if fault else (-signal.SIGKILL,))
        assert status != 0 or outcomes[-1] == "new"
        assert fluid.io.inspect(folder)["problems"] == []
        with fluid.io.replace_files(folder):
            pass
        assert names[read(folder)] == outcomes[-1]
        assert files_in(folder) == files_in(new if outcomes[-1] == "new" else old)
    assert len(stopped) >= 7
    if not fault:
        assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["old", "new"]


@pytest.mark.parametrize("extra", [0, 40], ids=["few files", "more than are held open"])
def test_loads_beside_two_writers_see_whole_versions(tmp_path, extra):
    models, done = [trained(2), trained(4)], threading.Event()

    def publish(model):
        with fluid.io.replace_files(tmp_path) as draft:
            save_model(model, draft)
            for i in range(extra):
                (draft / str(i)).write_bytes(bytes(10_000))

    def keep_publishing(model):
        while not done.wait(0.002):
            publish(model)

    def has_loaded_across_enough_changes():
        seen.append(scores_in(tmp_path))
        changes = sum(a != b for a, b in itertools.pairwise(seen))
        return len(seen) >= (1000 if IN_FULL else 80) and changes >= (100 if IN_FULL else 6)

    whole, seen = {publish(model) or scores_in(tmp_path) for model in models}, []
    with ThreadPoolExecutor(2) as threads:
        writers = threads.map(keep_publishing, models)
        try:
            until(has_loaded_across_enough_changes, pause=0)
            problems = [p for _ in range(5) for p in fluid.io.inspect(tmp_path)["problems"]]
        finally:
            done.set()
        list(writers)
    assert (set(seen), len(whole), problems) == (whole, 2, [])


@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_snapshot_never_gives_a_file_of_another_version(tmp_path, has_manifest):
    (tmp_path / "sub").mkdir()

    def write(text, folder):
        (folder / "sub").mkdir(exist_ok=True)
        for name in ("a", "sub/b"):
            (folder / name).write_text(text)

    with (
        fluid.io.replace_files(tmp_path) if has_manifest else contextlib.nullcontext(tmp_path) as f
    ):
        write("old", f)
    attempts = []

    def read(snapshot):
        attempts.append(first := snapshot.open("a").read())
        if first == b"old":
            with fluid.io.replace_files(tmp_path) as draft:
                write("new", draft)
            assert not snapshot.is_current()
        return first, snapshot.open("sub/b").read()

    assert (fluid.io.read_files(tmp_path, read), attempts) == ((b"new", b"new"), [b"old", b"new"])


def test_a_slow_reader_finishes_with_the_version_that_it_began(tmp_path):
    save_model(trained(2), tmp_path)
    expected, snapshot = scores_in(tmp_path), fluid.io.read_files(tmp_path, lambda found: found)
    save_model(trained(4), tmp_path)
    assert scores_in(snapshot) == expected != scores_in(tmp_path)


@pytest.mark.parametrize(
    ("save", "read"), [(save_model, scores_in), (save_persistables, losses_from)]
)
def test_a_bit_flipped_in_any_file_is_named_by_loading_and_inspecting(tmp_path, save, read):
    save(trained(2), tmp_path)
    for path in tmp_path.iterdir():
        for bit in np.linspace(0, 8 * path.stat().st_size - 1, 40 if IN_FULL else 2, dtype=int):
            with flipped(path, bit):
                with pytest.raises(fluid.Error, match=str(path)):
                    read(tmp_path)
                assert str(path) in fluid.io.inspect(tmp_path)["problems"][0]
    assert fluid.io.inspect(tmp_path)["problems"] == []


def test_a_model_of_version_1_is_verified_by_the_checksums_in_its_program(tmp_path):
    folder = shutil.copytree(FORMATS / "1/model", tmp_path / "model")
    with flipped(folder / "w", -1), pytest.raises(fluid.Error, match="w has changed since"):
        scores_in(folder)


def test_lost_optimizer_state_is_an_error(tmp_path):
    save_persistables(trained(2), tmp_path)
    (tmp_path / "w@state.moment1").unlink()
    with pytest.raises(fluid.Error, match=r"w@state\.moment1: it is missing"):
        losses_from(tmp_path)


def test_later_saves_and_recorded_edits_keep_a_model_loadable(tmp_path):
    later, folder = trained(4), tmp_path / "model"
    save_model(later, tmp_path / "later")
    save_model(trained(2), folder)
    save_params(later, folder)
    assert scores_in(folder) == scores_in(tmp_path / "later")

    save_model(trained(2), folder)
    for name in ("w", "fc_0.w_0", "fc_0.w_1", "fc_0.b_0"):
        shutil.copy(tmp_path / "later" / name, folder)
        assert name in fluid.io.inspect(folder)["problems"][0]
        with fluid.io.replace_files(folder) as draft:
            shutil.copy(folder / name, draft)
    assert scores_in(folder) == scores_in(tmp_path / "later")


def test_saving_again_repairs_a_manifest_but_spares_a_newer_one(tmp_path):
    save_model(model := trained(2), folder := tmp_path / "model")
    manifest, expected = folder / "__manifest__", scores_in(folder)
    for damaged in (b"", b"junk"):
        manifest.write_bytes(damaged)
        assert "__manifest__" in fluid.io.inspect(folder)["problems"][0]
        save_model(model, folder)
        assert scores_in(folder) == expected
    for text, message in [
        ("sparsefluid-folder 3\n", "needs a newer sparsefluid"),
        ('sparsefluid-folder 2\ngeneration 1\nremoved "../x"\n', "cannot name a file inside"),
    ]:
        manifest.write_text("\n" + text)
        manifest.write_text(_native.checksum_of_file(manifest) + "\n" + text)
        for call in (scores_in, functools.partial(save_model, model)):
            with pytest.raises(fluid.Error, match=message):
                call(folder)


def test_replace_files_removes_what_it_is_told_and_nothing_else(tmp_path):
    def publish(names, **options):
        with fluid.io.replace_files(tmp_path, **options) as draft:
            for name in names:
                (draft / name).parent.mkdir(exist_ok=True)
                (draft / name).touch()

    odd = 'a "b"\n\\\udcff'
    (tmp_path / "mine").write_text("")
    publish([odd, "part.1", "part.2", "sub/x", "sub/y"])
    publish(["part.2", "sub/y"], remove=["part.*", "sub"])
    assert files_in(tmp_path) == ["__manifest__", odd, "mine", "part.2", "sub", "sub/y"]
    assert fluid.io.inspect(tmp_path) == {"kind": "files", "checksums": 3, "problems": []}

    before = (tmp_path / "__manifest__").read_bytes(), files_in(tmp_path)
    for names, options, message in [
        (["new", "sub"], {}, "sub: it is a folder"),
        (["new", "mine/x"], {}, "mine: it is not a folder"),
        (["__commit__/x"], {}, "keeps that name"),
        (["new"], {"remove": "../*"}, "cannot name a file inside"),
        (["new"], {"remove": "mine", "manifest": False}, "only with manifest=True"),
        (["new", "a/b/c"], {}, "No such file"),
    ]:
        with pytest.raises((fluid.Error, ValueError, OSError), match=message):
            publish(names, **options)
    with pytest.raises(fluid.Error, match="already writing"), fluid.io.replace_files(tmp_path):
        save_model(trained(1), tmp_path)
    assert ((tmp_path / "__manifest__").read_bytes(), files_in(tmp_path)) == before


def test_files_have_the_modes_that_the_umask_allows(tmp_path):
    for umask in (0o022, 0o007):
        model, folder, earlier = trained(2), tmp_path / str(umask), os.umask(umask)
        try:
            model.save(folder / "checkpoints")
            save_model(model, folder)
        finally:
            os.umask(earlier)
        modes = {path.stat().st_mode & 0o777 for path in folder.rglob("*")}
        assert modes == {0o666 & ~umask, 0o777 & ~umask}


def test_loading_writes_nothing(tmp_path):
    save_model(trained(2), tmp_path)
    os.utime(tmp_path, (0, 0))
    scores_in(tmp_path)
    assert (fluid.io.inspect(tmp_path)["problems"], tmp_path.stat().st_mtime) == ([], 0)


@pytest.mark.parametrize("kind", ["checkpoint", "persistables", "params", "vars"])
def test_every_call_takes_a_scope(tmp_path, kind):
    model, other = trained(2), Clicks(CPU)
    save, load = (getattr(fluid.io, f"{verb}_{kind}") for verb in ("save", "load"))
    save(model.exe, tmp_path, model.main, scope=model.scope)
    load(other.exe, tmp_path, other.main, scope=other.scope)
    assert other.train([5]) == model.train([5])
    assert fluid.global_scope().local_var_names() == []
    with pytest.raises(TypeError, match="expected a Scope"):
        load(other.exe, tmp_path, other.main, scope="mine")


def test_a_writer_in_another_process_is_waited_for(tmp_path):
    script = (
        "import sys, sparsefluid as fluid\n"
        "print(flush=True)\n"
        "with fluid.io.replace_files(sys.argv[1]) as draft:\n"
        "    (draft / 'a').write_text(open(sys.argv[1] + '/a').read() + ' second')"
    )
    with contextlib.ExitStack() as processes:
        with fluid.io.replace_files(tmp_path) as draft:
            command = [sys.executable, "-c", script, tmp_path]
            other = processes.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            other.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                other.wait(0.2)
            (draft / "a").write_text("first")
        assert other.wait() == 0
    assert (tmp_path / "a").read_text() == "first second"
