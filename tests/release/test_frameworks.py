"""The wheel in dist/, under the libraries that PyTorch's users train with."""

import os
import shutil
from pathlib import Path

import pytest
from environments import new_python, run

HERE = Path(__file__).parent
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
# TorchRec asks for FBGEMM's CUDA build, so it is installed without its requirements.
FOR_TORCHREC = "fbgemm-gpu-cpu==1.9.*", "pyre-extensions", "tensordict"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder, [wheel] = tmp_path_factory.mktemp("frameworks"), HERE.parents[1].glob("dist/*.whl")
    python = new_python(folder, wheel, "torch==2.14.*", "accelerate", "lightning", *FOR_TORCHREC)
    run(python, "-m", "pip", "install", "--no-deps", "torchrec==1.9.*")
    yield python
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("library", "launcher"), [("lightning", ()), ("accelerate", TORCHRUN), ("torchrec", ())]
)
def test_it_trains_under(python, tmp_path, library, launcher):
    env = os.environ | {"PYTHONPATH": str(HERE.parents[1] / "examples")}
    script = HERE / f"under_{library}.py"
    _, steps, _, loss = run(python, *launcher, script, cwd=tmp_path, env=env).split()[-4:]
    assert (int(steps), float(loss) < 0.4) == (60, True)
