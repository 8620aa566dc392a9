"""The part of a program that comes after the backward pass."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from .. import _native
from ._program import Variable, all_or_nothing, program_guard

Pairs: TypeAlias = Sequence[tuple[Variable, Variable]]  # Parameters and their gradients.


@contextlib.contextmanager
def updating(pairs: Pairs) -> Iterator[None]:
    """Makes layers add to the pairs' program, as ops that a clone for test leaves out."""
    program = pairs[0][0].block.program
    with (
        program_guard(program, program._startup),
        program._in_role(_native.OpRole.OPTIMIZE),
        all_or_nothing(),
    ):
        yield
