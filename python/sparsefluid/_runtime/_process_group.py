"""The ranks that do something together: a whole job, or this process by itself."""

import contextlib
import os
import pickle
import socket
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

import numpy as np

from .. import _native
from .._types import Array

Value = TypeVar("Value")


class ProcessGroup:
    """Collectives over the ranks. A call's `intent` names it in the error if they disagree."""

    def __init__(self, native: _native.ProcessGroup) -> None:
        self.rank, self.size, self.native = native.rank, native.size, native

    @staticmethod
    def world() -> "ProcessGroup":
        """All ranks of the job that `distributed.init` joined."""
        return ProcessGroup(_native.process_group())

    @staticmethod
    def of(scope: _native.Scope) -> "ProcessGroup":
        native = _native.process_group_of(scope)
        return ALONE if native is None else ProcessGroup(native)

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def agree(self, intent: str) -> None:
        if self.size > 1:
            self.native.agree(intent)

    def all_gather(self, intent: str, value: Value) -> list[Value]:
        if self.size == 1:
            return [value]
        return [pickle.loads(part) for part in self.native.all_gather(intent, pickle.dumps(value))]

    def sum(self, terms: Array) -> Array:
        if self.size == 1:
            return terms
        return np.asarray(self.native.sum(_native.Tensor.borrow(terms)).numpy())

    def on_rank_zero(self, intent: str, call: Callable[[], Value]) -> Value:
        """Only rank 0 makes the call, and every rank gets its result."""
        return self.all_gather(intent, [call()] if self.is_rank_zero else [])[0][0]

    def fail(self, error: Exception) -> NoReturn:
        """Raises it here, and on the other ranks at their next collective."""
        if self.size > 1 and not isinstance(error, _native.CollectiveError):
            text = str(error) or type(error).__name__
            kind = error.kind if isinstance(error, _native.Error) else _native.ErrorKind.OTHER
            self.native.report_failure(text.encode(errors="backslashreplace").decode(), kind)
        raise error

    @contextlib.contextmanager
    def together(self, intent: str) -> Iterator[None]:
        """The block succeeds on every rank, or raises on every rank."""
        self.agree(intent)
        try:
            yield
        except Exception as error:
            self.fail(error)
        self.agree(f"the end of {intent}")

    def traffic(self) -> dict[str, int]:
        counts = self.native.traffic()
        names = "collectives", "bytes_sent", "bytes_reduced"
        return {name: getattr(counts, name) for name in names}

    def share_the_host(self) -> int:
        """Ranks divide the cores that they have in common, and all of a host's divide a CPU quota.

        Returns this rank's number among those of its host.
        """
        host, cores = socket.gethostname(), os.sched_getaffinity(0)
        everyone = self.all_gather("sharing out the cores", (host, cores))
        neighbours = [rank for rank, (theirs, _) in enumerate(everyone) if theirs == host]
        rivals = [rank for rank in neighbours if everyone[rank][1] & cores]

        def share(cpus: int, ranks: list[int]) -> int:
            return max(len(range(ranks.index(self.rank), cpus, len(ranks))), 1)

        if "FLAGS_sparsefluid_threads" not in os.environ:
            threads = share(len(cores), rivals)
            if quota := _native.cpu_quota():
                threads = min(threads, share(quota, neighbours))
            _native.set_flag("threads", str(threads))
        return neighbours.index(self.rank)


ALONE = ProcessGroup(_native.ProcessGroup())
