"""Runs a function again and again, each time with a fault at another of its file operations.

With SPARSEFLUID_TEST_IN_FULL=1 in the environment the tests try every one, and otherwise a sample.
"""

import ctypes
import functools
import mmap
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

IN_FULL = os.environ.get("SPARSEFLUID_TEST_IN_FULL") == "1"
HERE = Path(__file__).parent


@functools.cache
def _library():
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "file_faults.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, HERE / "file_faults.c"], check=True)
    return path, folder


def with_faults(change, old, sample, errno=0, poor=False, preload=()):
    """Calls `change(copy of old)` in new processes, which are killed unless there is an `errno`.

    Returns the undisturbed copy, and each of the others with its exit status, in the faults' order.
    """
    sample = None if IN_FULL else sample
    return preloaded(
        functools.partial(_at_each, change, Path(old).resolve(), sample, errno, poor), preload
    )


def preloaded(call, modules=()):
    """Returns `call()` from a new process that has imported those modules and can use `forked`."""
    libraries = f"{os.environ.get('LD_PRELOAD', '')} {_library()[0]}".strip()
    result = subprocess.run(
        [sys.executable, "-c", "import file_faults; file_faults._serve()"],
        input=pickle.dumps((call, modules)),
        env=os.environ | {"LD_PRELOAD": libraries, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    return pickle.loads(result.stdout)


def forked(call, folder, at=-1, errno=0, span=1, poor=False):
    """Returns the exit status of a child that makes the call, and how many file operations it made.

    Of its operations within the folder, `span` fail from the one numbered `at`.
    """
    calls = mmap.mmap(-1, 8)
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), int.from_bytes(calls, "big")
    os.dup2(2, 1)
    faults, status = ctypes.CDLL(None), 0
    ctypes.c_long.in_dll(faults, "faults_at").value = at
    ctypes.c_long.in_dll(faults, "faults_span").value = span
    ctypes.c_int.in_dll(faults, "faults_errno").value = errno
    ctypes.c_int.in_dll(faults, "faults_poor").value = poor
    (ctypes.c_char * 4096).in_dll(faults, "faults_folder").value = bytes(folder)
    try:
        call()
    except SystemExit as exit:
        status = exit.code
    except BaseException:
        traceback.print_exc()
        status = 99
    calls.write(ctypes.c_long.in_dll(faults, "faults_calls").value.to_bytes(8, "big"))
    return os._exit(status)


def _serve():
    call, modules = pickle.load(sys.stdin.buffer)
    for module in modules:
        __import__(module)
    pickle.dump(call(), sys.stdout.buffer)


def _at_each(change, old, sample, errno, poor):
    scratch = Path(tempfile.mkdtemp(dir=old.parent))

    def run(at):
        folder = shutil.copytree(old, scratch / f"fault{at}" / old.name)
        return folder, *forked(functools.partial(change, folder), folder, at, errno, poor=poor)

    undisturbed, status, calls = run(-1)
    assert status == 0
    points = range(calls)
    if poor:
        points = []
    elif sample is not None:  # Denser toward the end, where the new files take their names.
        points = sorted(
            {calls - 1 - (calls - 1) * i**2 // (sample - 1) ** 2 for i in range(sample)}
        )
    return undisturbed, [run(at)[:2] for at in points]
