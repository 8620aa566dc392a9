"""How parameters start.

A seed of 0 is derived from the programs' `random_seed` and the variable's name, so runs repeat and
two variables differ.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ._calls import suggests_keywords
from ._types import attrs_of_array

__all__ = [
    "MSRA",
    "Constant",
    "ConstantInitializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
]


class _Initializer(abc.ABC):
    @abc.abstractmethod
    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        """The type of the op that fills a tensor, and its attributes besides shape and dtype."""

    def _for_dtype(self, dtype: str) -> "_Initializer":
        return self

    def _table_attrs(self, derived_seed: int) -> dict[str, Any]:
        """The attributes from which a growing table draws new rows."""
        raise ValueError(f"a growing table has no size, so it cannot use {type(self).__name__}")


class Constant(_Initializer):
    @suggests_keywords
    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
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
    """Draws with mean `loc` and standard deviation `scale`."""

    _op_type, _distribution = "gaussian_random", "normal"

    @suggests_keywords
    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._loc, self._scale, self._seed = loc, scale, seed

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        seed = self._seed or derived_seed
        return self._op_type, {"mean": self._loc, "std": self._scale, "seed": seed}

    def _table_attrs(self, derived_seed: int) -> dict[str, Any]:
        # Lookups know only bounds. A table that no startup program or checkpoint has made draws
        # between these, which give the same mean and deviation.
        reach = math.sqrt(3) * abs(self._scale)
        bounds = {"min": self._loc - reach, "max": self._loc + reach}
        return {"distribution": self._distribution, **bounds, **self._op((), derived_seed)[1]}


class TruncatedNormal(Normal):
    """Like `Normal`, but draws again when a value is over two `scale` from `loc`."""

    _op_type, _distribution = "truncated_gaussian_random", "truncated_normal"


class _ByFans(_Initializer):
    """Draws with variance 2 / the sum of some fans: the inputs and outputs of one unit."""

    def __init__(self, uniform: bool, fans: Sequence[int | None], seed: int) -> None:
        if any(fan is not None and fan < 0 for fan in fans):
            raise ValueError(f"a fan cannot be negative, as in {list(fans)}")
        self._uniform, self._fans, self._seed = uniform, fans, seed

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        own = (shape[0], shape[-1])
        if len(shape) > 2:  # A convolution's filters: [outputs, inputs, *window].
            own = (math.prod(shape[1:]), shape[0] * math.prod(shape[2:]))
        total = sum(given or fan for given, fan in zip(self._fans, own, strict=False))
        return self._spread_over(total)._op(shape, derived_seed)

    def _table_attrs(self, derived_seed: int) -> dict[str, Any]:
        if not all(self._fans):
            name = type(self).__name__
            raise ValueError(f"a growing table has no size, so {name} must be given its fans")
        return self._spread_over(sum(filter(None, self._fans)))._table_attrs(derived_seed)

    def _spread_over(self, fans: int) -> _Initializer:
        bound = math.sqrt(6 / max(fans, 1))
        if self._uniform:
            return Uniform(-bound, bound, self._seed)
        return Normal(0.0, math.sqrt(2 / max(fans, 1)), self._seed)


class Xavier(_ByFans):
    """Draws with variance 2 / (fan_in + fan_out). The fans default to a matrix's two sizes."""

    @suggests_keywords
    def __init__(
        self,
        uniform: bool = True,
        fan_in: int | None = None,
        fan_out: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(uniform, (fan_in, fan_out), seed)


class MSRA(_ByFans):
    """He's initializer, for ReLU: it draws with variance 2 / fan_in."""

    @suggests_keywords
    def __init__(self, uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> None:
        super().__init__(uniform, (fan_in,), seed)


class NumpyArrayInitializer(_Initializer):
    """Starts from an array of the parameter's shape. The startup program holds a copy of it."""

    @suggests_keywords
    def __init__(self, value: npt.ArrayLike) -> None:
        self._value = np.array(value)

    def _op(self, shape: Sequence[int], derived_seed: int) -> tuple[str, dict[str, Any]]:
        if np.squeeze(self._value).shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"the array has shape {self._value.shape}, not {tuple(shape)}")
        return "assign_value", attrs_of_array(self._value.reshape(shape))

    def _for_dtype(self, dtype: str) -> "_Initializer":
        return NumpyArrayInitializer(self._value.astype(dtype, casting="same_kind"))


ConstantInitializer, UniformInitializer, NormalInitializer = Constant, Uniform, Normal
TruncatedNormalInitializer, XavierInitializer, MSRAInitializer = TruncatedNormal, Xavier, MSRA
