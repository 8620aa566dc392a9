"""Functions of one number. Any of the activations may also be a layer's `act`, by its name."""

from .._graph._parameters import ParamAttrLike, create_parameter
from .._graph._program import Variable, call_op
from ..initializer import Constant
from ..unique_name import generate
from ._building import layer, layer_of, unary

exp = layer_of(unary, "exp", "e to the power x.")
log = layer_of(unary, "log", "The natural logarithm.")
sqrt = layer_of(unary, "sqrt", "The square root.")
rsqrt = layer_of(unary, "rsqrt", "1 / sqrt(x).")
reciprocal = layer_of(unary, "reciprocal", "1 / x.")
abs = layer_of(unary, "abs", "The magnitude of floats or integers.")
sign = layer_of(unary, "sign", "-1, 0 or 1. Its gradient is 0.")
floor = layer_of(unary, "floor", "The greatest integer that is at most x. Its gradient is 0.")
ceil = layer_of(unary, "ceil", "The least integer that is at least x. Its gradient is 0.")
round = layer_of(unary, "round", "The nearest integer; of two, the even one. Its gradient is 0.")
sin = layer_of(unary, "sin", "The sine.")
cos = layer_of(unary, "cos", "The cosine.")
asin = layer_of(unary, "asin", "The inverse sine.")
acos = layer_of(unary, "acos", "The inverse cosine.")
atan = layer_of(unary, "atan", "The inverse tangent.")
erf = layer_of(unary, "erf", "The error function.")

relu = layer_of(unary, "relu", "max(x, 0).")
sigmoid = layer_of(unary, "sigmoid", "1 / (1 + exp(-x)).")
logsigmoid = layer_of(unary, "logsigmoid", "log(sigmoid(x)), with no underflow.")
softplus = layer_of(unary, "softplus", "log(1 + exp(x)), with no overflow.")
softsign = layer_of(unary, "softsign", "x / (1 + abs(x)).")
tanh = layer_of(unary, "tanh", "The hyperbolic tangent.")
tanh_shrink = layer_of(unary, "tanh_shrink", "x - tanh(x).")


@layer
def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """log(1 + x), accurate near 0."""
    return call_op("log1p", name, X=x, Out=out)


@layer
def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """x, held between 0 and `threshold`."""
    return call_op("relu6", name, X=x, threshold=threshold)


@layer
def brelu(
    x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None
) -> Variable:
    """x, held between `t_min` and `t_max`."""
    return call_op("brelu", name, X=x, t_min=t_min, t_max=t_max)


@layer
def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """x if it is positive, and else alpha * x."""
    return call_op("leaky_relu", name, X=x, alpha=alpha)


@layer
def prelu(
    x: Variable, mode: str, param_attr: ParamAttrLike = None, name: str | None = None
) -> Variable:
    """`leaky_relu` with trained slopes, which start at 0.25.

    `mode` gives one slope to "all", to each "channel" of axis 1, or to each "element" of a row.
    """
    shapes = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}
    if mode not in shapes:
        raise ValueError(f"mode must be all, channel or element, not {mode!r}")
    prefix = name or generate("prelu")
    alpha = create_parameter(param_attr, f"{prefix}.w", shapes[mode], x.dtype, Constant(0.25))
    return call_op("prelu", prefix, X=x, Alpha=alpha, mode=mode)


@layer
def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """x if it is positive, and else alpha * (exp(x) - 1)."""
    return call_op("elu", name, X=x, alpha=alpha)


@layer
def selu(
    x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None
) -> Variable:
    """scale * elu(x, alpha). The defaults, about 1.05 and 1.67, keep a variance of 1."""
    return call_op("selu", name, X=x, scale=scale, alpha=alpha)


@layer
def gelu(x: Variable, approximate: bool = False) -> Variable:
    """x * (1 + erf(x / sqrt(2))) / 2, or its usual approximation by tanh."""
    return call_op("gelu", X=x, approximate=approximate)


@layer
def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """x * sigmoid(beta * x)."""
    return call_op("swish", name, X=x, beta=beta)


@layer
def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """x * tanh(softplus(x)). Beyond ±`threshold`, the softplus is taken as x or as exp(x)."""
    return call_op("mish", name, X=x, threshold=threshold)


@layer
def hard_sigmoid(
    x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None
) -> Variable:
    """clip(slope * x + offset, 0, 1)."""
    return call_op("hard_sigmoid", name, X=x, slope=slope, offset=offset)


@layer
def hard_swish(
    x: Variable,
    threshold: float = 6.0,
    scale: float = 6.0,
    offset: float = 3.0,
    name: str | None = None,
) -> Variable:
    """x * clip(x + offset, 0, threshold) / scale."""
    return call_op("hard_swish", name, X=x, threshold=threshold, scale=scale, offset=offset)


@layer
def stanh(
    x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Variable:
    """scale_b * tanh(scale_a * x)."""
    return call_op("stanh", name, X=x, scale_a=scale_a, scale_b=scale_b)


@layer
def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """softplus(clip(x, -threshold, threshold))."""
    return call_op("soft_relu", name, X=x, threshold=threshold)


@layer
def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """x if it exceeds `threshold`, by default 1, and else 0."""
    return call_op("thresholded_relu", X=x, threshold=threshold)


@layer
def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """x if abs(x) exceeds `threshold`, by default 0.5, and else 0."""
    return call_op("hard_shrink", X=x, threshold=threshold)


@layer
def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """x, moved towards 0 by `alpha`, by default 0.5, but not past it."""
    return call_op("softshrink", X=x, **{"lambda": alpha})
