"""The trainer's folder holds one whole, finite model at every instant."""

import errno
import functools
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from file_faults import IN_FULL, with_faults
from saved_files import FORMATS, files_in, flipped

from .logs import QUICK, SHOP, clicks, shop, weights_in, write

trainer = pytest.importorskip("sparsefluid.trainer")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = {"user": ["1", "2", "45"], "tags": ["a|b", "", "c"], "price": [1, 5, None]}
FIRST = ("train", "monday.csv", *SHOP, *QUICK, "--model=deepfm", "--hidden=4")
DAILY = ("train", "tuesday.csv", "--epochs=2", "--init-from={}", "--out={}", "--overwrite")
PRELOAD = ("sparsefluid.trainer._cli", "pandas")


def on(folder, arguments):
    return [argument.format(folder) for argument in arguments]


def run_on(arguments, folder):
    from sparsefluid.trainer import _cli

    sys.argv = ["sparsefluid", *on(folder, arguments)]
    _cli.main()


def scores_in(folder):
    return trainer.load(folder).predict(ROWS).tobytes()


def all_of(folder):
    """Every bit that does not depend on the clock or on the order of a table's rows."""
    [checkpoint] = Path(folder).glob("checkpoints/checkpoint-*")
    saved = json.loads((checkpoint / "manifest.json").read_text())
    return (
        weights_in(folder),
        Path(folder, "recipe.json").read_bytes(),
        pq.read_table(Path(folder, "ids.parquet")).sort_by("key"),
        [file["xxh3"] for file in saved["files"]],
        sorted(os.listdir(folder)),
    )


@pytest.fixture
def model(report):
    write(shop(200), "monday.csv")
    write(shop(200, seed=1, users=50), "tuesday.csv")
    report(*FIRST, "--out=model")
    return Path("model")


@pytest.mark.parametrize("case", ["daily", "version 1", "full disk", "first run", "resumed"])
def test_a_fault_at_any_file_operation_is_survived_and_resumed(report, model, case):
    if case != "daily" and not IN_FULL:
        pytest.skip("set SPARSEFLUID_TEST_IN_FULL=1 to run it")
    job = DAILY
    if case in ("version 1", "first run"):
        shutil.rmtree(model)
        shutil.copytree(FORMATS / "1/trained", model) if case == "version 1" else model.mkdir()
    if case == "first run":
        job = (*FIRST, "--out={}")
    if case == "resumed":
        report(*on(model, job))
        job = (*job, "--resume")
    fault = errno.ENOSPC * (case == "full disk")
    change = functools.partial(run_on, job)
    new, stopped = with_faults(change, model, 6, fault, preload=PRELOAD)

    def outcome_of(folder):
        try:
            return scores_in(folder)
        except trainer.InputError as error:
            return "holds no model" in str(error) or str(error)

    names, outcomes = {outcome_of(model): "old", scores_in(new): "new"}, []
    for folder, status in stopped:
        assert status in ((0, 1) if fault else (-signal.SIGKILL,))
        outcomes.append(names[outcome_of(folder)])
        if case != "first run" or outcomes[-1] == "new":
            assert fluid.io.inspect(folder)["problems"] == []
        if case != "first run":
            assert fluid.io.inspect(folder / "checkpoints")["problems"] == []
            report("train", "tuesday.csv", "--epochs=1", "--init-from", folder)
        report(*on(folder, job), "--resume")
        assert all_of(folder) == all_of(new), folder
    print(case, len(outcomes), "faults, of which", outcomes.count("old"), "left the old model")
    if not fault and case != "resumed":
        assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["old", "new"]


def test_a_file_system_without_locks_links_or_synced_folders_will_do(report, model):
    poor, _ = with_faults(functools.partial(run_on, DAILY), model, 0, poor=True)
    report(*on(model, DAILY))
    assert all_of(poor) == all_of(model)


def test_loads_during_replacements_give_no_error_and_no_mix(report, model):
    """The two models differ in their recipes too, and in which files they have."""
    jobs = [FIRST, ("train", "tuesday.csv", *SHOP, *QUICK, "--model=lr")]
    jobs = [[*job, "--out=model", "--overwrite"] for job in jobs]
    whole = {report(*job) and scores_in(model) for job in jobs}
    script = (
        "import contextlib, itertools, sys; from sparsefluid.trainer._cli import main\n"
        f"for job in itertools.cycle({jobs}):\n"
        "    sys.argv[1:] = job\n"
        "    try: main()\n"
        "    except SystemExit as exit: assert exit.code == 0"
    )
    seen, least_changes = [], 100 if IN_FULL else 3
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([sys.executable, "-c", script], **quiet) as writer:
        try:
            changes = 0
            while changes < least_changes or len(seen) < 1000 * IN_FULL:
                seen.append(scores_in(model))
                changes += len(set(seen[-2:])) == 2
                assert writer.poll() is None
        finally:
            writer.kill()
    print(len(seen), "loads during", changes, "replacements")
    assert set(seen) == whole


def test_a_bit_flipped_in_any_file_is_noticed(command, model):
    readers = {
        "load": ("predict", model, "monday.csv"),
        "export": ("export", model),
        "train": ("train", "tuesday.csv", "--epochs=1", "--init-from", model, "--out=next"),
    }
    files = [path for path in model.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) == 14
    for path in files:
        reads = {
            "__manifest__": ["load", "export", "train"],
            "recipe.json": ["load", "export", "train"],
            "ids.parquet": ["export", "train"],
            "history.json": [],
        }.get(path.name, ["train"] if "checkpoints" in path.parts else ["load", "export"])
        last = 8 * path.stat().st_size - 8
        for bit in np.linspace(0, last, 40, dtype=int) if IN_FULL else [last]:
            with flipped(path, bit):
                for arguments in [("inspect", model), *map(readers.get, reads)]:
                    status, output, messages = command(*arguments)
                    assert (status, str(path) in output + messages) == (1, True), arguments


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("name", ["recipe.json", "ids.parquet", "checkpoints/*/*keys*"])
def test_inspect_finds_an_empty_file(command, version, name):
    [path] = shutil.copytree(FORMATS / version / "trained", Path("model")).glob(name)
    assert command("inspect", "model")[0] == 0
    path.write_bytes(b"")
    status, output, _ = command("inspect", "model")
    assert (status, str(path) in output) == (1, True)


@pytest.mark.parametrize("source", ["trained", "interrupted"])
def test_a_folder_survives_being_moved(report, source):
    original = shutil.copytree(FORMATS / "2" / source, Path("original"))
    for archive in ("tar", "zip"):
        shutil.unpack_archive(shutil.make_archive("archive", archive, original), archive)
    for path in original.rglob("[!.]*"):  # An upload: only files, and none that are hidden.
        if path.is_file():
            (copy := "upload" / path.relative_to(original)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(path, copy)
    subprocess.run("cp -r original r && cp -rL original rL", shell=True, check=True)
    write(shop(100), "tuesday.csv")
    for folder in ("tar", "zip", "upload", "r", "rL"):
        assert scores_in(folder) == scores_in(FORMATS / "2/trained")
        assert fluid.io.inspect(folder)["problems"] == []
    for folder in ("original", "upload"):
        report(*on(folder, DAILY))
    assert weights_in("upload") == weights_in("original")


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_model_is_replaced_by_the_daily_command(report, version):
    folder = shutil.copytree(FORMATS / version / "trained", Path("model"))
    write(shop(100), "tuesday.csv")
    report("train", "tuesday.csv", "--epochs=2", "--init-from=model", "--out=beside")
    for again in ([], ["--resume"]):
        report(*on(folder, DAILY), *again)
        assert (all_of(folder), fluid.io.inspect(folder)["problems"]) == (all_of("beside"), [])


def test_a_stored_model_of_version_2_predicts_what_it_did():
    scores = trainer.load(FORMATS / "2/trained").predict(ROWS)
    assert scores == pytest.approx([0.67005173, 0.48816947, 0.37613889], rel=1e-5)


def test_a_folder_at_rest_has_plain_files_each_once(report, model):
    report(*on(model, DAILY))
    assert [name for name in files_in(model) if "/checkpoint-" not in name] == [
        *("__manifest__", "__model__", "checkpoints", "checkpoints/.lock", "history.json"),
        *("ids.parquet", "recipe.json", "weights.bias", "weights.deep.0.b", "weights.deep.0.w"),
        *("weights.deep.out.w", "weights.ids"),
    ]
    assert len(list(model.glob("checkpoints/checkpoint-*"))) == 1
    files = [path for path in model.rglob("*") if not path.is_dir()]
    assert {(path.is_symlink(), path.stat().st_nlink) for path in files} == {(False, 1)}


def test_a_model_that_is_replaced_under_a_run_is_not_mixed_into_it(report, refusal, model):
    from sparsefluid.trainer._dataset._loading import Loader

    def replacing(*arguments, read=Loader.load):
        with fluid.io.replace_files(model) as draft:
            shutil.copy(model / "recipe.json", draft)
        return read(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loader, "load", replacing)
        assert "was replaced while" in refusal("train", "tuesday.csv", "--init-from=model")


def test_loading_and_predicting_leave_the_process_alone(model):
    def defaults():
        programs = fluid.default_main_program(), fluid.default_startup_program()
        return fluid.global_scope(), *programs, fluid.unique_name._counts

    before, done = defaults(), threading.Event()

    def watch():
        while not done.is_set():
            assert all(a is b for a, b in zip(defaults(), before, strict=True))
            time.sleep(0)

    with ThreadPoolExecutor(1) as thread:
        watcher = thread.submit(watch)
        try:
            assert len({scores_in(model) for _ in range(30)}) == 1
        finally:
            done.set()
        watcher.result()
    assert (fluid.global_scope().local_var_names(), fluid.unique_name._counts) == ([], {})
    assert fluid.default_main_program().global_block().ops == []


@pytest.mark.parametrize(
    "options",
    [
        "--rate=1e39",
        "--l2=1e39",
        "--rate=1e30 --l2=1e30 --optimizer=sgd",
        "--rate=1e30",
        "--l2=1e30",
    ],
)
def test_a_model_that_is_not_finite_is_never_published(refusal, model, options):
    """One step, and no rows to validate on, so that no loss shows the harm."""
    before, job = all_of(model), ("train", write("u,v,y\na,b,0\nb,a,1\nb,b,90\n"), "--label=y")
    job += ("--epochs=1", "--batch-size=3", *options.split())
    assert "lower" in refusal(*job, "--out=model", "--overwrite")
    assert all_of(model) == before


def test_a_step_that_is_refused_counts_as_a_diverged_one(command, refusal, monkeypatch):
    def run(self, program, feed=None, *arguments, real=fluid.Executor.run, **options):
        if feed and feed.get("rate", 0) > 0.2:
            feed = feed | {"rate": np.full_like(feed["rate"], np.nan)}
        return real(self, program, feed, *arguments, **options)

    monkeypatch.setattr(fluid.Executor, "run", run)
    job = ("train", write(clicks(200)), "--label=label", "--epochs=1", "--l2=0")
    status, _, messages = command(*job)
    assert (status, "held-out loss inf" in messages) == (0, True)
    assert "diverged in epoch 1" in refusal(*job, "--rate=1")
