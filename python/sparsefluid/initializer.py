"""How parameters start.

A seed of 0 is derived from the programs' `random_seed` and the variable's name, so runs repeat and
two variables differ.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any

from ._calls import suggests_keywords

__all__ = ["Constant", "Normal", "Uniform", "Xavier"]


class _Initializer(abc.ABC):
    @abc.abstractmethod
    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        """The type of the op that fills a tensor, and its attributes besides shape and dtype."""

    def _table_attrs(self, derived_seed: int) -> dict[str, Any]:
        """The attributes from which a growing table draws new rows."""
        name = type(self).__name__
        raise ValueError(f"a growing table starts from Constant or Uniform, not {name}")


class Constant(_Initializer):
    @suggests_keywords
    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        exact = int(self._value) if float(self._value).is_integer() else float(self._value)
        return "fill_constant", {"value": float(self._value), "str_value": repr(exact)}

    def _table_attrs(self, derived_seed: int) -> dict[str, Any]:
        return {"min": self._value, "max": self._value}


class Uniform(_Initializer):
    """Draws evenly from [low, high)."""

    @suggests_keywords
    def __init__(self, low: float = -1.0, high: float = 1.0, seed: int = 0) -> None:
        self._low, self._high, self._seed = low, high, seed

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        return "uniform_random", self._table_attrs(derived_seed)

    def _table_attrs(self, derived_seed: int) -> dict[str, Any]:
        return {"min": self._low, "max": self._high, "seed": self._seed or derived_seed}


class Normal(_Initializer):
    @suggests_keywords
    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._loc, self._scale, self._seed = loc, scale, seed

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        seed = self._seed or derived_seed
        return "gaussian_random", {"mean": self._loc, "std": self._scale, "seed": seed}


class Xavier(_Initializer):
    """Draws with variance 2 / (fan_in + fan_out). The fans default to a matrix's two sizes."""

    @suggests_keywords
    def __init__(
        self,
        uniform: bool = True,
        fan_in: int | None = None,
        fan_out: int | None = None,
        seed: int = 0,
    ) -> None:
        self._uniform, self._fan_in, self._fan_out, self._seed = uniform, fan_in, fan_out, seed

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        fans = max((self._fan_in or shape[0]) + (self._fan_out or shape[-1]), 1)
        bound = math.sqrt(6 / fans)
        if self._uniform:
            return Uniform(-bound, bound, self._seed)._op(shape, derived_seed)
        return Normal(0.0, math.sqrt(2 / fans), self._seed)._op(shape, derived_seed)
