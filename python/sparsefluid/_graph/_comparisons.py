"""Refuses the Python operators that would look at a variable's name where its values are meant."""

import numbers
from typing import NoReturn

NO_COMPARISONS = (
    "a variable's values cannot be compared, since there are no ops for that. Compute the mask "
    "with NumPy and feed it, or use padding_idx, layers.sequence_mask or layers.clip"
)
NO_VALUES = (
    "a variable has no values while its program is built, so it cannot be {}. Fetch it from a run, "
    "or compute with layers"
)


class Sameness:
    """The result of `==` or `!=` on a variable: whether two names stand for the same variable.

    Lists, sets and dicts need only its truth. It is not a `bool`, since that would pass for a
    constant mask in `x * (a == b)`.
    """

    __slots__ = ("_holds",)
    __array_ufunc__ = None

    def __init__(self, holds: bool) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds

    def __repr__(self) -> str:
        return f"<{self._holds}, a comparison of variables and not of their values>"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(NO_COMPARISONS)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __and__ = __or__ = __invert__ = _refuse
    __array__ = __float__ = __int__ = _refuse
    _name = dtype = shape = property(_refuse)  # A layer reads these of its input.


def has_values(operand: object) -> bool:
    """Returns whether it is a number or an array, which only a variable's values could equal."""
    return isinstance(operand, numbers.Number) or hasattr(operand, "__array__")
