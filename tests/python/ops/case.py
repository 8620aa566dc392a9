"""One row of the table that test_ops.py runs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

WIDTHS = (1, 3, 36, 514)
_random = np.random.default_rng(0)


@dataclass
class OpCase:
    """A sample maps slots to values and attributes to theirs; `Out=n` asks for n outputs.

    `reference` takes a sample's entries as keywords, with every input as Dense or Rows, and returns
    the first output slot's value or list of values. `errors` pairs samples with their messages.
    """

    op: str
    samples: list[dict]
    reference: Callable
    wrt: tuple[str, ...] = ()
    errors: list[tuple[dict, str]] = field(default_factory=list)
    tolerance: float = 1e-5


def floats(*shape):
    """Off the kink at zero, and exact in float32 so that both dtypes see the same numbers."""
    size = _random.uniform(0.1, 1, shape) * _random.choice([-1, 1], shape)
    return size.astype(np.float32).astype(np.float64)


def ids(limit, *shape):
    return _random.integers(0, limit, shape)


def skewed_ids(limit, count):
    """Runs of every length, from one to thousands."""
    return (_random.zipf(1.3, count) * 7919) % limit
