import re
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def test_word2vec_learns_the_same_with_sparse_and_dense_gradients(device):
    def losses(*options):
        command = [sys.executable, ROOT / "examples/word2vec.py", ROOT / "LICENSE", *options]
        output = subprocess.check_output([*command, "--words=100", "--device", device], text=True)
        return [float(loss) for loss in re.findall(r"loss (\S+)", output)]

    sparse = losses()
    assert sparse == sorted(sparse, reverse=True)
    assert sparse[-1] < 0.85 * sparse[0]
    np.testing.assert_allclose(sparse, losses("--dense"), rtol=1e-5)
