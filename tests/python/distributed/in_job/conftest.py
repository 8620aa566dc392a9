import tempfile
from pathlib import Path

import pytest

from sparsefluid import distributed

distributed.init()


@pytest.fixture
def folder():
    """The same one on every rank."""
    made = tempfile.mkdtemp(dir=".") if distributed.rank() == 0 else None
    return Path(distributed.all_gather(made)[0])
