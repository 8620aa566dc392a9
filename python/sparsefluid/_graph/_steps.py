"""The count of a program's runs, which drives dropout, schedules and gradient accumulation."""

from .. import _native
from .._types import dtype_code
from ..initializer import Constant
from ._parameters import create_state
from ._program import Variable, default_main_program

_COUNTER = "@STEP_COUNTER@"
_NUMBER = "@STEP@"


def step_number() -> Variable:
    """An int64: how many runs succeeded before this one. A program cloned for test does not count.

    Ops read this copy, so the counter itself can advance last, once the step has succeeded.
    """
    main = default_main_program()
    if not main._native.has_var(_NUMBER):
        counter = create_state(_COUNTER, [1], "int64", Constant())
        with main._in_role(_native.OpRole.FORWARD):
            main._append("cast", {"X": counter, "Out": _NUMBER, "out_dtype": dtype_code("int64")})
        with main._in_role(_native.OpRole.OPTIMIZE):
            main._append("increment", {"X": counter, "Out": counter})
    return Variable(main, _NUMBER)
