"""What a case is: one job, done by sparsefluid and by its peers, at any size."""

import contextlib
import functools
import math
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

Call = Callable[[], Any]


@dataclass
class Draw:
    """A case's size and its random choices. A seed gives a case one shape at every size."""

    seed: int
    name: str
    size: int
    cleanup: contextlib.ExitStack  # Closed when the case ends.

    def __post_init__(self) -> None:
        self.random = np.random.default_rng([self.seed, zlib.crc32(self.name.encode())])
        self.width = self._between(4, 256)
        self.fields = self._between(2, 16)
        self.mean_length = self._between(2, 40)
        self.rows = max(2, self.size // self.width)

    @functools.cached_property
    def folder(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))

    def _between(self, low: int, high: int) -> int:
        """Each doubling is as likely as any other."""
        return round(low * math.pow(high / low, self.random.random()))


@dataclass(frozen=True)
class Match:
    """The contenders at one size. Ours is held to the fastest of the peers."""

    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    # Turn what ours and a peer return into arrays that must agree. None if they cannot, as with
    # random numbers.
    read: Callable[[Any], Any] | None = lambda answer: answer
    read_peer: Callable[[Any], Any] | None = None  # By default, `read`.
    # With no peer, a copy of this many bytes stands in. It is held against ours only if the job
    # does nothing but move them.
    copied_bytes: int = 0
    role_of_copy: Literal["peer", "scale"] = "scale"
    repeats: int = 1  # How often one call of each contender does the job.


@dataclass(frozen=True)
class Case:
    name: str
    match: Callable[[Draw], Match | None]  # None if there is no such job, as with some gradients.
    covers: Sequence[str] = ()  # The public calls and commands that it times.
    small: int = 4_000
    large: int = 1_000_000
