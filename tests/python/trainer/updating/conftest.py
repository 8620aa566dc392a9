import sys

import pytest

from ..logs import write


@pytest.fixture
def feed(monkeypatch):
    """Makes some text standard input. A stream of more than 200 rows then counts as a long one."""
    from .streams import shorten_the_waits

    shorten_the_waits(monkeypatch)
    files = []

    def feed(text):
        files.append(open(write(text, f"input{len(files)}")))  # noqa: SIM115
        monkeypatch.setattr(sys, "stdin", files[-1])

    yield feed
    for file in files:
        file.close()
