import tempfile
from pathlib import Path

import pytest

from sparsefluid import distributed

distributed.init()


@pytest.fixture(autouse=True)
def _beside_the_job():
    """Each rank also trains a model of its own, to compare the job's with."""
    with distributed.training_apart():
        yield


@pytest.fixture
def folder():
    """The same one on every rank."""
    made = tempfile.mkdtemp(dir=".") if distributed.rank() == 0 else None
    return Path(distributed.all_gather(made)[0])
