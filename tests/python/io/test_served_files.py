"""Nothing that is done to a served model's files, or that its host lacks, gives a wrong row."""

import contextlib
import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import io
from tables import Clicks, Counting, table

SPAWN = multiprocessing.get_context("spawn")
KEYS = np.arange(5000)
FIRST_BASE = "version-000000001.base"


@pytest.fixture
def model():
    return Counting(fluid.CPUPlace(), 64)


def save(model, folder, offset=0.0, keys=KEYS):
    """Each key's row is that key plus the offset."""
    table().erase(list(table()))
    table().assign(keys, np.repeat(keys[:, None] + offset, 64, axis=1))
    io.save_compact_model(folder, ["keys"], [model.rows])
    return folder


def offsets_in(served, keys=KEYS):
    return set(np.unique(served.run({"keys": keys})[0] - keys[:, None]))


@pytest.fixture(scope="module")
def poor_host_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path_factory.mktemp("library") / "poor_host.so"
    source = Path(__file__).with_name("poor_host.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    return path


@pytest.fixture
def on_poor_host(poor_host_library, monkeypatch):
    def run(call, *arguments, **environment):
        environment["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {poor_host_library}"
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value).strip())
        with ProcessPoolExecutor(1, SPAWN) as pool:
            return pool.submit(call, *arguments).result()

    return run


@pytest.mark.parametrize("harm", ["same size", "smaller", "truncated", "zeroed", "deleted"])
def test_a_changed_file_gives_the_old_rows_or_an_error(model, tmp_path, harm):
    live = save(model, tmp_path / "live")
    served, base = io.load_compact_model(live), live / FIRST_BASE
    assert offsets_in(served, KEYS[:100]) == {0}
    if harm in ("same size", "smaller"):
        new = save(model, tmp_path / "new", 0.5, KEYS if harm == "same size" else KEYS[:100])
        shutil.copyfile(new / FIRST_BASE, base)
    elif harm == "deleted":
        shutil.rmtree(live)
    else:
        base.write_bytes(bytes(base.stat().st_size * (harm == "zeroed")))
    assert offsets_in(served, KEYS[:100]) == {0}
    if harm == "deleted":
        assert offsets_in(served) == {0}
        return
    with pytest.raises(fluid.Error, match=f"{FIRST_BASE} is damaged: the block at byte"):
        offsets_in(served)
    if served.refresh():
        assert offsets_in(served, KEYS[:100]) == {0.5}
    assert (served.problem is None) == (harm in ("same size", "smaller"))


def test_a_verified_model_and_its_deltas_need_no_file(model, tmp_path):
    save(model, tmp_path)
    model.step(KEYS[:500])
    assert io.Publisher(tmp_path, ["keys"], [model.rows]).publish() == 2
    descriptors = len(os.listdir("/proc/self/fd"))
    served = io.load_compact_model(tmp_path, verify=True)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert (offsets_in(served, KEYS[:500]), offsets_in(served, KEYS[500:])) == ({1}, {0})


def test_copying_over_a_model_in_pieces_never_mixes_two(model, tmp_path):
    random = np.random.default_rng(0)
    files = [(save(model, tmp_path / str(i), i) / FIRST_BASE).read_bytes() for i in (0, 1)]
    base, outcomes = tmp_path / "0" / FIRST_BASE, set()

    def ask(served, keys):
        with contextlib.suppress(fluid.Error):
            return tuple(offsets_in(served, keys))

    for turn in range(6):
        served, old = io.load_compact_model(base.parent), turn % 2
        ask(served, KEYS[:50])
        with base.open("wb" if turn < 3 else "r+b", 0) as file, ThreadPoolExecutor(3) as pool:
            for piece in np.array_split(np.frombuffer(files[1 - old], np.uint8), 8):
                asked = [KEYS[:50], *random.choice(KEYS, (5, 2))]
                answers = pool.map(ask, [served] * 6, asked)
                file.write(piece)
                outcomes |= (found := set(answers))
                assert found <= {(old,), None}
        assert (served.refresh(), offsets_in(served)) == (True, {1 - old})
    assert outcomes == {(0,), (1,), None}


def test_a_follower_on_another_host_outlasts_a_fold(model, tmp_path):
    """There, a file that the publisher has removed cannot be read, as if it were empty."""
    publisher = io.Publisher(save(model, tmp_path), ["keys"], [model.rows])
    followers = [io.load_compact_model(tmp_path)]

    def fold():
        model.step(KEYS)
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(path.open("r+b")) for path in tmp_path.iterdir()]
            publisher.publish()
            for file in files:
                if not Path(file.name).exists():
                    file.truncate(0)
        return sorted(int(path.stem[-3:]) for path in tmp_path.glob("*.base"))

    assert fold() == [1, 2]
    assert offsets_in(followers[0]) == {0}
    followers.append(io.load_compact_model(tmp_path))
    assert fold() == [2, 3]
    assert [offsets_in(it) for it in followers] == [{0}, {1}]
    assert [it.refresh() and offsets_in(it) for it in followers] == [{2}, {2}]

    (tmp_path / "version-000000003.base").unlink()
    assert (followers[0].refresh(), offsets_in(followers[0])) == (False, {2})
    assert "3.base is in use, but has been removed" in followers[0].problem


def test_a_whole_save_leaves_no_earlier_base_and_so_no_erased_key(model, tmp_path):
    publisher = io.Publisher(save(model, tmp_path), ["keys"], [model.rows])
    model.step(KEYS)
    assert (publisher.publish(), len(list(tmp_path.iterdir()))) == (2, 2)
    save(model, tmp_path, keys=KEYS[1:])
    assert [path.name for path in tmp_path.iterdir()] == ["version-000000003.base"]


def test_a_publisher_survives_the_truncation_of_its_folder(model, tmp_path):
    publisher = io.Publisher(save(model, tmp_path), ["keys"], [model.rows])
    assert publisher.publish() == 1
    (tmp_path / FIRST_BASE).write_bytes(b"")
    model.step(KEYS)
    assert (publisher.publish(), offsets_in(io.load_compact_model(tmp_path))) == (2, {1})


def work(folder, start, pipe):
    start.wait()
    served = io.load_compact_model(folder)
    pipe.send("open")
    while True:
        pipe.send(offsets_in(served, pipe.recv()))


def segments_made_by(processes):
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:])
    return [row[1] for row in rows if int(row[4]) in {process.pid for process in processes}]


def test_workers_share_one_copy_which_goes_with_the_last(model, tmp_path):
    save(model, tmp_path)
    gc.collect()
    start, pipes = SPAWN.Barrier(2), [SPAWN.Pipe() for _ in range(2)]
    workers = [SPAWN.Process(target=work, args=(tmp_path, start, end)) for _, end in pipes]
    try:
        for worker in workers:
            worker.start()
        for (pipe, end), half in zip(pipes, np.split(KEYS, 2), strict=True):
            end.close()
            pipe.send(half)
            assert (pipe.recv(), pipe.recv()) == ("open", {0})
        assert len(segments_made_by(workers)) == 1
        latecomer = io.load_compact_model(tmp_path)
    finally:
        for worker in workers:
            os.kill(worker.pid, signal.SIGKILL)
            worker.join()
    (tmp_path / FIRST_BASE).write_bytes(b"")
    assert offsets_in(latecomer) == {0}  # Only the workers have read these rows from the file.
    del latecomer
    gc.collect()
    assert segments_made_by(workers) == []


def serve_then_truncate(folder):
    served = io.load_compact_model(folder, verify=True)
    (folder / FIRST_BASE).write_bytes(b"")
    return offsets_in(served), "SYSV" in Path("/proc/self/maps").read_text()


def test_without_shared_memory_a_process_has_its_own_copy(model, tmp_path, on_poor_host):
    found = on_poor_host(serve_then_truncate, save(model, tmp_path), HOST_HAS_NO_SEGMENTS=1)
    assert found == ({0}, False)


def serve_as_memory_comes_and_goes(folder, keys):
    def leave(kibibytes):
        Path(os.environ["HOST_MEMINFO"]).write_text(f"MemAvailable: {kibibytes} kB\n")

    leave(1 << 30)
    served = io.load_compact_model(folder)
    leave(1000)
    with pytest.raises(fluid.Error, match="cannot be read further: out of memory"):
        offsets_in(served, keys)
    assert offsets_in(served, keys[:1]) == {0}
    leave(1 << 30)
    assert offsets_in(served, keys) == {0}
    del served
    gc.collect()
    leave(1000)
    return serve_then_truncate(folder)


def test_short_memory_is_an_error_and_too_large_a_model_goes_to_disk(model, tmp_path, on_poor_host):
    kind = subprocess.check_output(["stat", "-fc", "%T", tmp_path], text=True)
    if kind.strip() == "tmpfs":
        pytest.skip("the temporary folder is in memory")
    folder = save(model, tmp_path / "live", keys=(keys := np.arange(40_000)))
    host = {"HOST_MEMINFO": tmp_path / "meminfo", "TMPDIR": tmp_path}
    assert on_poor_host(serve_as_memory_comes_and_goes, folder, keys, **host) == ({0}, False)
    assert sorted(os.listdir(tmp_path)) == ["live", "meminfo"]


def save_as_another_user(folder):
    model = Clicks(fluid.CPUPlace())
    model.save(folder / "warming")  # It imports what the other user may not be able to read.
    os.chdir(folder)
    if os.getuid() == 0:
        os.setuid(65534)
    return [model.save("run", keep=None) for _ in range(2)]


def test_another_users_lock_file_stops_no_save_on_nfs(tmp_path, on_poor_host):
    (folder := tmp_path / "run").mkdir()
    for path in (tmp_path, folder):
        path.chmod(0o777)
    Clicks(fluid.CPUPlace()).save(folder)
    assert (folder / ".lock").stat().st_mode & 0o777 == 0o666
    (folder / ".lock").chmod(0o444)
    assert on_poor_host(save_as_another_user, tmp_path, HOST_HAS_NFS=1) == [2, 3]
    assert [path.name for path in folder.glob(".*")] == [".lock"]


def save_twice_at_once(folder):
    first, second = io.replace_files(folder), io.replace_files(folder)
    with ThreadPoolExecutor(1) as other:
        (first.__enter__() / "a").write_text("first")
        draft = other.submit(second.__enter__).result()
        (draft / "a").write_text("second")
        with pytest.raises(fluid.Error, match="only one process at a time"):
            first.__exit__(None, None, None)
        (draft / "b").write_text("second")
        other.submit(second.__exit__, None, None, None).result()


def test_without_locks_one_of_two_saves_fails_and_the_other_is_whole(tmp_path, on_poor_host):
    on_poor_host(save_twice_at_once, tmp_path, HOST_HAS_NO_LOCKS=1)
    assert [(tmp_path / name).read_text() for name in "ab"] == ["second"] * 2
    assert io.inspect(tmp_path)["problems"] == []


def test_a_snapshots_file_raises_once_it_is_changed_in_place(tmp_path):
    with io.replace_files(tmp_path) as draft:
        (draft / "ids").write_bytes(b"old")
    with io.read_files(tmp_path, lambda snapshot: snapshot.open("ids")) as file:
        (tmp_path / "ids").write_bytes(b"newer")
        with pytest.raises(fluid.Error, match="ids was changed while it was being read"):
            file.read()
