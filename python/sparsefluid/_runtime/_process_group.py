"""The ranks that do something together: a whole job, or this process by itself."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

import numpy as np

from .. import _native
from .._types import Array

Value = TypeVar("Value")


class Team:
    """Each `intent` says what the ranks are doing, for the error if they are not all doing it."""

    def __init__(self, is_the_job: bool) -> None:
        self._job = _native.process_group()
        self.rank, self.size = (self._job.rank, self._job.size) if is_the_job else (0, 1)

    @staticmethod
    def of(scope: _native.Scope) -> "Team":
        return Team(is_the_job=scope.sharding is not None)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def agree(self, intent: str) -> None:
        if self.size > 1:
            self._job.agree(intent)

    def all_gather(self, intent: str, value: Value) -> list[Value]:
        if self.size == 1:
            return [value]
        return [pickle.loads(part) for part in self._job.all_gather(intent, pickle.dumps(value))]

    def sum(self, terms: Array) -> Array:
        if self.size == 1:
            return terms
        return np.asarray(_native.sum_over_ranks(_native.Tensor.borrow(terms)).numpy())

    def from_leader(self, intent: str, call: Callable[[], Value]) -> Value:
        return self.all_gather(intent, [call()] if self.leads else [])[0][0]

    def fail(self, error: Exception) -> NoReturn:
        """Raises it here, and on the other ranks at their next collective."""
        if self.size > 1 and not isinstance(error, _native.CollectiveError):
            text = str(error) or type(error).__name__
            self._job.report_failure(text.encode(errors="backslashreplace").decode())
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


ALONE = Team(is_the_job=False)
