"""Rules for functions of one number.

Most are written out in arithmetic, since ONNX Runtime has its own activations only in float32.
"""

import math
from collections.abc import Callable

import numpy as np

from .._graph import Value
from ._call import Call, rule

_SAME_NAME = (
    *("abs", "ceil", "cos", "exp", "floor", "log", "reciprocal", "relu", "round", "sigmoid"),
    *("sign", "sin", "sqrt", "tanh"),
)


@rule(*_SAME_NAME)
def _same_name(c: Call) -> Value:
    return c["X"].cast(c.dtype("Out")).op(c.type.capitalize())


def _in_float32(x: Value, kind: str) -> Value:
    return x.cast(np.float32).op(kind).cast(x.dtype)


def _above(x: Value, bound: float, upper: Value | float, lower: Value | float) -> Value:
    """Returns `upper` where x exceeds the bound or is NaN, and elsewhere `lower`."""
    return x.graph.op("Where", x.op("LessOrEqual", bound), lower, upper)


def _log1p(x: Value) -> Value:
    """The second term puts back what the sum has lost."""
    total = x + 1
    lost = ((x - (total - 1)) / total).replaced(total.op("IsInf").op("Or", total.op("Equal", 0)), 0)
    return total.op("Log") + lost


def _softplus(x: Value) -> Value:
    return x.op("Relu") + _log1p(x.op("Abs").op("Neg").op("Exp"))


def _elu(x: Value, alpha: float) -> Value:
    return _above(x, 0, x, (x.op("Exp") - 1) * alpha)


def _gelu(x: Value, approximate: bool) -> Value:
    if approximate:
        gate = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh")
    else:
        gate = _in_float32(x * math.sqrt(0.5), "Erf")
    return x * (gate + 1) * 0.5


def _mish(x: Value, threshold: float) -> Value:
    soft = x.graph.op("Where", x.op("Less", -threshold), x.op("Exp"), _softplus(x))
    return x * _above(x, threshold, x, soft).op("Tanh")


# Each takes X, and the op's attributes by name.
_FORMULAS: dict[str, Callable[..., Value]] = {
    "acos": lambda x: _in_float32(x, "Acos"),
    "asin": lambda x: _in_float32(x, "Asin"),
    "atan": lambda x: _in_float32(x, "Atan"),
    "brelu": lambda x, t_min, t_max: x.op("Clip", t_min, t_max),
    "elu": _elu,
    "erf": lambda x: _in_float32(x, "Erf"),
    "gelu": _gelu,
    "hard_shrink": lambda x, threshold: _above(x.op("Abs"), threshold, x, 0),
    "hard_sigmoid": lambda x, slope, offset: (x * slope + offset).op("Clip", 0, 1),
    "hard_swish": lambda x, threshold, scale, offset: (
        x * (x + offset).op("Clip", 0, threshold) / scale
    ),
    "leaky_relu": lambda x, alpha: _above(x, 0, x, x * alpha),
    "log1p": _log1p,
    "logsigmoid": lambda x: _softplus(x.op("Neg")).op("Neg"),
    "mish": _mish,
    "pow": lambda x, factor: x.op("Pow", factor),
    "relu6": lambda x, threshold: x.op("Clip", 0, threshold),
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "selu": lambda x, alpha, scale: _elu(x, alpha) * scale,
    "soft_relu": lambda x, threshold: _softplus(x.op("Clip", -threshold, threshold)),
    "softplus": _softplus,
    "softshrink": lambda x, **by: x - x.op("Clip", -by["lambda"], by["lambda"]),
    "softsign": lambda x: x / (x.op("Abs") + 1),
    "square": lambda x: x * x,
    "stanh": lambda x, scale_a, scale_b: (x * scale_a).op("Tanh") * scale_b,
    "swish": lambda x, beta: x / ((x * -beta).op("Exp") + 1),
    "tanh_shrink": lambda x: x - x.op("Tanh"),
    "thresholded_relu": lambda x, threshold: _above(x, threshold, x, 0),
}


@rule(*_FORMULAS)
def _formula(c: Call) -> Value:
    return _FORMULAS[c.type](c["X"], **c.attrs)


@rule("prelu")
def _prelu(c: Call) -> Value:
    x, ones = c["X"], [1] * (c.rank("X") - 2)
    sizes = {"all": [], "channel": [-1, *ones], "element": c.shape("X")[1:]}[c.attrs["mode"]]
    return _above(x, 0, x, x * c["Alpha"].reshape(*sizes))
