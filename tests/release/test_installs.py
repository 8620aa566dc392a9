"""The wheel in dist/, and the committed source, as users would install them."""

import json
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path

import pytest
from environments import new_python, run

ROOT = Path(__file__).parents[2]
CRITEO = ROOT.parent / "shared/data/criteo_train.tsv.gz"
TRAIN = ["train", CRITEO.name, "--label=0", "--numeric=1-13", "--json"]
PYTORCH_RELEASES = ["2.4.1", "2.14.*"]
NEWEST_PYTHON = "3.15"
USE = """
import numpy, sparsefluid as fluid
rows = fluid.layers.sparse_embedding(fluid.layers.data("keys", [1], dtype="int64"), 3)
exe = fluid.Executor(fluid.CPUPlace())
exe.run(fluid.default_startup_program())
program = fluid.Program.parse_from_string(fluid.default_main_program().serialize_to_string())
assert exe.run(program, {"keys": numpy.arange(2)}, [rows])[0].any()
"""
NEIGHBOURS = {
    "torch": "import torch; assert torch.ones(9, 9).mm(torch.ones(9, 9)).sum() == 729",
    "pyarrow": "import pyarrow.compute; assert pyarrow.compute.sum([1, 2]).as_py() == 3",
    "paddle": "import paddle; assert paddle.nn.Embedding(4, 3)(paddle.arange(2)).shape == [2, 3]",
}


def assert_trains(folder, *command):
    if not CRITEO.exists():
        pytest.skip("the Criteo sample is not beside the checkout")
    shutil.copy(CRITEO, folder)
    report = json.loads(run(*command, *TRAIN, cwd=folder))
    assert (report["rows"], report["valid"]["auc"] > 0.7) == (16_000, True)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # It may hold gigabytes.


@pytest.fixture
def wheel():
    [found] = ROOT.glob("dist/*.whl")
    return found


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    root = tmp_path_factory.mktemp("debian")
    run("debootstrap", "--variant=minbase", "--include=python3,ca-certificates", "bookworm", root)
    yield root
    shutil.rmtree(root)


@pytest.fixture
def bare_root(debian, folder):
    run("cp", "-a", f"{debian}/.", folder)
    return folder


def inside(root):
    """The start of a command that runs there. Its mounts end with it."""
    mounts = f"mount -t proc proc {root}/proc && mount --rbind /dev {root}/dev"
    return ["unshare", "--mount", "sh", "-c", f'{mounts} && exec chroot {root} "$@"', "sh"]


def test_the_wheel_has_types_and_nothing_of_the_cpp_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"sparsefluid/py.typed", "sparsefluid/_native.pyi"} <= set(names)
    assert [name for name in names if name.endswith((".h", ".cmake"))] == []


def test_the_wheel_trains_outside_the_checkout(wheel, folder):
    assert_trains(folder, new_python(folder, wheel).with_name("sparsefluid"))


def test_the_wheel_trains_on_a_debian_that_has_only_python(wheel, bare_root):
    run(sys.executable, "-m", "pip", "install", "--target", bare_root / "site", wheel)
    python = ["env", "-i", "PYTHONPATH=/site", "/usr/bin/python3", "-m", "sparsefluid"]
    assert_trains(bare_root, *inside(bare_root), *python)


@pytest.mark.parametrize("release", PYTORCH_RELEASES)
def test_the_wheel_passes_the_pytorch_tests(wheel, folder, release):
    python = new_python(folder, wheel, f"torch=={release}", "pytest")
    options = "-q", "-m", "not cuda", "-p", "no:cacheprovider"
    output = run(python, "-m", "pytest", ROOT / "tests/python/pytorch", *options, cwd=folder)
    assert int(output.splitlines()[-1].split(" passed")[0]) > 100
    for order in (1, -1):
        run(python, "-c", "\n".join([USE, NEIGHBOURS["torch"]][::order]))


def test_the_wheel_shares_a_process_with_pyarrow_and_paddle(wheel, folder):
    python = new_python(folder, wheel, "paddlepaddle", "setuptools")
    for neighbour in ("pyarrow", "paddle"):
        for order in (1, -1):
            run(python, "-c", "\n".join([USE, NEIGHBOURS[neighbour]][::order]))


def test_the_newest_python_builds_it_and_passes_the_tests(folder):
    """With the newest PyTorch, since older ones have no wheel for that Python."""
    base = folder / "conda/bin/python"
    channel = "--override-channels", "-c", "conda-forge"
    run(
        "micromamba",
        "create",
        "-y",
        "-p",
        base.parents[1],
        *channel,
        f"python={NEWEST_PYTHON}",
        "pip",
    )
    run(base, "-m", "pip", "wheel", "--no-deps", "-Cbuild-dir=build/newest", "-w", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    python = new_python(folder, f"{wheel}[demo]", "mpi4py", "pytest", "torch", base=base)
    options = "-q", "--tb=short", "-m", "not (cuda or large)", "-p", "no:cacheprovider"
    tests = ROOT / "tests/python"
    no_python = f"--ignore={tests}/test_cpp_package.py"
    output = run(python, "-m", "pytest", tests, no_python, *options, cwd=folder)
    assert int(output.splitlines()[-1].split(" passed")[0]) > 1000


def test_a_git_url_installs_within_a_quarter_of_an_hour(folder):
    start = time.monotonic()
    python = new_python(folder, f"git+file://{ROOT}", env=os.environ | {"CCACHE_DISABLE": "1"})
    assert time.monotonic() - start < 15 * 60
    has_cuda = "without the CUDA toolkit" not in run(python.with_name("sparsefluid"), "info")
    assert has_cuda == bool(shutil.which("nvcc"))
    assert_trains(folder, python.with_name("sparsefluid"))


def test_a_clean_clone_on_a_bare_debian(bare_root):
    """First pip, which must say what is missing, and then the README's two commands."""
    clone = bare_root / ROOT.relative_to("/")
    run("git", "clone", ROOT, clone)
    for setting in map(Path, ["/etc/hosts", "/etc/pip.conf", "/etc/resolv.conf"]):
        if setting.exists():
            shutil.copy(setting, bare_root / "etc")
    shutil.copytree(
        "/usr/local/share/ca-certificates",
        bare_root / "usr/local/share/ca-certificates",
        dirs_exist_ok=True,
    )
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", bare_root / "etc/ssl/certs")
    if (cache := Path(run("ccache", "--get-config", "cache_dir").strip())).exists():
        shutil.copytree(cache, bare_root / "root/.cache/ccache")
    there = [*inside(bare_root), "env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]

    run(
        *there,
        "sh",
        "-c",
        "apt-get update && apt-get install -y python3-venv && python3 -m venv /v",
    )
    refusal = run(*there, "/v/bin/pip", "install", ROOT, status=1)
    assert "apt-get install g++ libeigen3-dev" in refusal

    assert "rmse 0.86" in run(*there, ROOT / "tools/demo")
    run(*there, ROOT / "tools/test")
