"""The installed C++ package, through the example projects."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from saved_files import FORMATS, flipped
from trainer.logs import QUICK, SHOP, shop
from trainer.using.servers import serving

ROOT = Path(__file__).parents[2]
BUILD = next(filter(Path.exists, [ROOT / "build/release", ROOT / "build/gpu"]), None)
# Always the same folder, so that a second run compiles nothing.
WORK = ROOT / "build/package"
SAVES_A_CUSTOM_OP = """
import sys
import sparsefluid as fluid
fluid.load_op_library(sys.argv[1])
x = fluid.layers.data("x", [1])
x.block.append_op("squareplus", {"X": x}, {"Out": x.block.create_var("y")}, {"b": 16})
fluid.io.save_compact_model(sys.argv[2], ["x"], ["y"])
"""
SERVES_RANDOM_PROGRAMS = """
import sys
import sparsefluid as fluid
from random_programs import RandomModel
fluid.load_op_library(sys.argv[1])
def squareplus(x):
    out = x.block.create_var(fluid.unique_name.generate("squareplus"))
    x.block.append_op("squareplus", {"X": x}, {"Out": out})
    return out
for seed in range(25):
    RandomModel(seed, squash=squareplus).assert_serving_gives_the_bits_of_running()
"""
pytestmark = pytest.mark.skipif(BUILD is None, reason="no build to install")


def run(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr * bool(status)


@pytest.fixture(scope="module")
def prefix():
    shutil.rmtree(WORK / "prefix", ignore_errors=True)
    run("cmake", "--install", BUILD, "--prefix", WORK / "prefix")
    return WORK / "prefix"


def built(project, prefix, *options, variant=""):
    folder = WORK / (project + variant)
    options = f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON", *options
    run("cmake", "-S", ROOT / "examples" / project, "-B", folder, "-G", "Ninja", *options)
    run("cmake", "--build", folder)
    return folder


@pytest.fixture(scope="module")
def custom_op(prefix):
    """With its CUDA kernels, if the toolkit is here."""
    return built("custom_op", prefix, "-DCMAKE_CUDA_FLAGS=--Werror=all-warnings")


def test_installed_headers_need_only_each_other_and_the_standard_library(prefix):
    include = prefix / "include/sparsefluid"
    text = "".join(path.read_text() for path in include.rglob("*.h"))
    assert [name for name in re.findall(r"#include <(.*)>", text) if not name.isidentifier()] == []
    assert all((include / name).exists() for name in re.findall(r'#include "(.*)"', text))
    assert sorted(path.name for path in prefix.iterdir()) == ["include", "lib"]


def test_the_server_gives_the_scores_of_predict(prefix, tmp_path):
    from sparsefluid import trainer

    serve, command = built("serve", prefix) / "serve", [sys.executable, "-m", "sparsefluid"]
    (tmp_path / "old.csv").write_text(shop())
    (tmp_path / "new.csv").write_text(new := shop(200, seed=1, users=50))
    run(*command, "train", "old.csv", *SHOP, *QUICK, "--model=deepfm", "--out=model", cwd=tmp_path)
    expected = np.float64(run(*command, "predict", "model", "new.csv", cwd=tmp_path).split()[1:])

    requests = "\n".join(map(json.dumps, csv.DictReader(io.StringIO(new))))
    scores = np.float64(run(serve, tmp_path / "model", input=requests).split())
    assert (len(scores), scores.std() > 0.1) == (200, True)
    np.testing.assert_allclose(scores, expected, 1e-6)
    refusal = run(serve, tmp_path / "model", input='{"user": 1, "price": 2}', status=1)
    assert refusal == 'error: there is no column "tags"\n'
    for name in ("weights.ids", "recipe.json", "__model__", "__manifest__"):
        with flipped(tmp_path / "model" / name, -1):
            assert f"model/{name}" in run(serve, tmp_path / "model", input=requests, status=1)
    row = '{"user": 3, "tags": "a|c", "price": 4.5}'
    for folder in ("1/trained", "2/trained", "2/interrupted"):
        expected = trainer.load(FORMATS / folder).predict([json.loads(row)])
        assert [float(run(serve, FORMATS / folder, input=row))] == pytest.approx(expected)
    row = '{"item": "r1", "user": "u0"}'
    expected = json.loads((FORMATS / "3/scores.json").read_text())["compact"]["scores"][0]
    assert float(run(serve, FORMATS / "3/compact", input=row)) == pytest.approx(expected)


def test_the_attention_example_is_served(prefix, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import attention

    (_, chance), exe = attention.build(), fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    feed = {"history": ([4, 5], [0, 2]), "film": [3], "user": [7]}
    exe.run(feed=feed | {"label": [1]})
    fluid.io.save_inference_model(tmp_path / "saved", list(feed), [chance], exe)
    fluid.io.save_compact_model(tmp_path / "compact", list(feed), [chance])
    [[[expected]]] = fluid.io.load_compact_model(tmp_path / "compact").run(feed)
    program = built("serve", prefix) / "attention"
    for folder in ("saved", "compact"):
        assert np.float32(run(program, tmp_path / folder, 7, 3, 4, 5)) == expected


def test_a_program_with_a_custom_op_is_served(custom_op, tmp_path):
    pytest.importorskip("uvicorn")
    library, folder = custom_op / "libsquareplus.so", tmp_path / "live"
    run(sys.executable, "-c", SAVES_A_CUSTOM_OP, library, folder)
    assert "squareplus" in run(sys.executable, "-m", "sparsefluid", "serve", folder, status=1)
    with serving(folder, "--op-library", library) as server:
        answer = server.ask("/predict", {"feeds": {"x": [3, -3]}})
        assert answer == (200, {"targets": {"y": [[4], [1]]}, "version": 1})


def test_random_programs_with_a_custom_op_are_served_to_the_bit(custom_op):
    library = custom_op / "libsquareplus.so"
    run(sys.executable, "-c", SERVES_RANDOM_PROGRAMS, library, cwd=Path(__file__).parent)


def test_an_op_library_passes_its_own_test_and_loads_in_python(custom_op):
    assert "[  PASSED  ] 4 tests." in run(custom_op / "squareplus_test")
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)
    code = code.replace("build/squareplus", str(custom_op))
    assert run(sys.executable, "-c", code).splitlines() == re.findall(r"\)  # (.*)", code)


def test_an_op_library_builds_without_cuda(prefix):
    folder = built("custom_op", prefix, "-DWITH_CUDA=OFF", variant="_for_cpu")
    assert places_tested_by(folder) == "CPUPlace"


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_op_librarys_cuda_kernels_pass_its_test(device, request):
    if fluid.core.machine_info()["gpus"] == ["host emulation"]:
        pytest.skip("the emulation cannot run what nvcc has compiled")
    prefix = request.getfixturevalue("prefix")
    folder = built("custom_op", prefix, "-DCMAKE_CUDA_ARCHITECTURES=native", variant="_for_gpu")
    assert "CUDAPlace(0)" in places_tested_by(folder)


def places_tested_by(folder):
    run(folder / "squareplus_test", f"--gtest_output=json:{folder}/report.json")
    report = json.loads((folder / "report.json").read_text())
    return report["testsuites"][0]["testsuite"][0]["places"]


def test_the_training_example_resumes_serves_and_shares_its_checkpoints(prefix, tmp_path):
    train = built("train", prefix) / "train"
    whole = run(train, tmp_path / "whole", 60).splitlines()
    assert float(whole[-2]) > 0.95 > 0.05 > float(whole[-1])
    run(train, tmp_path / "resumed", 30)
    assert run(train, tmp_path / "resumed", 60).splitlines() == whole[1:]

    words = fluid.layers.data("words", [1], dtype="int64", lod_level=1)
    bags = fluid.layers.sequence_pool(
        fluid.layers.sparse_embedding(words, 8, param_attr="table"), "sum"
    )
    logit = fluid.layers.fc(bags, 1, param_attr="w", bias_attr=False)
    fluid.optimizer.Adam().minimize(fluid.layers.mean(logit))
    exe = fluid.Executor(fluid.CPUPlace())
    assert fluid.io.load_checkpoint(exe, tmp_path / "whole/checkpoints") == 60


def test_what_is_no_op_library_is_refused(tmp_path):
    with pytest.raises(fluid.Error, match=r"cannot load the op library: .*absent\.so"):
        fluid.load_op_library(tmp_path / "absent.so")
    with pytest.raises(fluid.Error, match="define RegisterSparsefluidOps"):
        fluid.load_op_library(Path(fluid.__file__).with_name("libsparsefluid.so"))
