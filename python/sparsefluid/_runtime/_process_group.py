"""The ranks that do something together: a whole job, or this process by itself."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

import numpy as np

from .. import _native
from .._types import Array

Value = TypeVar("Value")


class ProcessGroup:
    """Each `intent` says what the ranks are doing, for the error if they are not all doing it."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size, self._native = rank, size, _native.process_group()

    @staticmethod
    def world() -> "ProcessGroup":
        """All ranks of the job that `distributed.init` joined."""
        joined = _native.process_group()
        return ProcessGroup(joined.rank, joined.size)

    @staticmethod
    def of(scope: _native.Scope) -> "ProcessGroup":
        return ALONE if scope.sharding is None else ProcessGroup.world()

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def agree(self, intent: str) -> None:
        if self.size > 1:
            self._native.agree(intent)

    def all_gather(self, intent: str, value: Value) -> list[Value]:
        if self.size == 1:
            return [value]
        return [pickle.loads(part) for part in self._native.all_gather(intent, pickle.dumps(value))]

    def sum(self, terms: Array) -> Array:
        if self.size == 1:
            return terms
        return np.asarray(_native.sum_over_ranks(_native.Tensor.borrow(terms)).numpy())

    def on_rank_zero(self, intent: str, call: Callable[[], Value]) -> Value:
        """Only rank 0 makes the call, and every rank gets its result."""
        return self.all_gather(intent, [call()] if self.is_rank_zero else [])[0][0]

    def fail(self, error: Exception) -> NoReturn:
        """Raises it here, and on the other ranks at their next collective."""
        if self.size > 1 and not isinstance(error, _native.CollectiveError):
            text = str(error) or type(error).__name__
            self._native.report_failure(text.encode(errors="backslashreplace").decode())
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


ALONE = ProcessGroup(0, 1)
