import math
from dataclasses import replace

import numpy as np

from values import Dense

from ..case import OpCase, floats, ids
from ..dense import ragged

erf = np.vectorize(math.erf, otypes=[float])


def softplus(x):
    return np.logaddexp(0, x)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def gelu(x, approximate=False):
    gate = (
        np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / 2**0.5)
    )
    return x * (1 + gate) / 2


def mish(x, threshold=20.0):
    soft = np.where(x < -threshold, np.exp(np.minimum(x, 0)), softplus(x))
    return x * np.tanh(np.where(x > threshold, x, soft))


def prelu(X, Alpha, mode="all"):
    x = X.values
    shape = {"all": [1], "channel": [-1] + [1] * (x.ndim - 2), "element": x.shape[1:]}[mode]
    return replace(X, values=np.where(x > 0, x, x * Alpha.values.reshape(shape)))


def function(op, formula, *options, within=lambda x: 8 * x, refused=None):
    """The first sample has the default attributes, and each of `options` others."""
    errors = [({"X": np.array([True])}, "must be float")]
    if refused:
        errors.append(({"X": floats(2), **refused}, "cannot be -1|but t_max is"))
    return OpCase(
        op,
        [{"X": Dense(within(floats(3, 23)), [[0, 1, 3]]), **attrs} for attrs in ({}, *options)],
        lambda X, **attrs: replace(X, values=formula(X.values, **attrs)),
        wrt=("X",),
        errors=errors,
    )


def far(x):
    """Reaches where exp overflows in float32."""
    return x * np.resize([1, 8, 128], x.shape)


def below_one(x):
    return x / 2


NEGATIVE = {"threshold": -1.0}
ABS = function("abs", np.abs)
CASES = [
    replace(
        ABS, samples=[*ABS.samples, {"X": np.array([-(2**62) - 1, 0, 7])}, {"X": floats(0, 2)}]
    ),
    function("ceil", np.ceil),
    function("round", np.rint),
    function("reciprocal", np.reciprocal),
    function("rsqrt", lambda x: x**-0.5, within=abs),
    function("log1p", np.log1p, within=below_one),
    function("sin", np.sin),
    function("asin", np.arcsin, within=below_one),
    function("acos", np.arccos, within=below_one),
    function("atan", np.arctan),
    function("erf", erf, within=lambda x: 2 * x),
    function("softplus", softplus, within=far),
    function("logsigmoid", lambda x: -softplus(-x), within=far),
    function("softsign", lambda x: x / (1 + abs(x))),
    function("tanh_shrink", lambda x: x - np.tanh(x)),
    function(
        "relu6", lambda x, threshold=6: x.clip(0, threshold), {"threshold": 2}, refused=NEGATIVE
    ),
    function(
        "brelu",
        lambda x, t_min=0, t_max=24: x.clip(t_min, t_max),
        {"t_min": -2, "t_max": 3},
        refused={"t_max": -1},
    ),
    function("leaky_relu", lambda x, alpha=0.02: np.where(x > 0, x, alpha * x), {"alpha": -2}),
    function("elu", elu, {"alpha": 0.3}, within=far),
    function(
        "selu",
        lambda x, alpha=1.6732632, scale=1.050701: scale * elu(x, alpha),
        {"alpha": 2, "scale": 3},
    ),
    function("gelu", gelu, {"approximate": True}, within=far),
    function("swish", lambda x, beta=1: x * sigmoid(beta * x), {"beta": 1.7}, within=far),
    function("mish", mish, within=far, refused=NEGATIVE),
    function(
        "hard_sigmoid",
        lambda x, slope=0.2, offset=0.5: (slope * x + offset).clip(0, 1),
        {"slope": -0.3, "offset": 0.1},
    ),
    function(
        "hard_swish",
        lambda x, threshold=6, scale=6, offset=3: x * (x + offset).clip(0, threshold) / scale,
        {"threshold": 4, "scale": 5, "offset": 1},
    ),
    function(
        "stanh",
        lambda x, scale_a=0.67, scale_b=1.7159: scale_b * np.tanh(scale_a * x),
        {"scale_a": 0.2, "scale_b": 3},
    ),
    function(
        "soft_relu",
        lambda x, threshold=40: softplus(x.clip(-threshold, threshold)),
        {"threshold": 2},
        refused=NEGATIVE,
    ),
    function("thresholded_relu", lambda x, threshold=1: x * (x > threshold), {"threshold": -2}),
    function(
        "hard_shrink",
        lambda x, threshold=0.5: x * (abs(x) > threshold),
        {"threshold": 3},
        refused=NEGATIVE,
    ),
    function(
        "softshrink",
        lambda x, **by: x - x.clip(-by.get("lambda", 0.5), by.get("lambda", 0.5)),
        {"lambda": 3},
        refused={"lambda": -1},
    ),
    OpCase(
        "prelu",
        [
            {"X": ragged(3, 5), "Alpha": floats(1)},
            {"X": floats(2, 3, 4), "Alpha": floats(1, 3, 1, 1), "mode": "channel"},
            {"X": floats(2, 3, 4), "Alpha": floats(1, 3, 4), "mode": "element"},
            {"X": floats(0, 3), "Alpha": floats(3), "mode": "channel"},
        ],
        prelu,
        wrt=("X", "Alpha"),
        errors=[
            ({"X": floats(2, 3), "Alpha": floats(3)}, "must have 1 numbers"),
            ({"X": floats(2, 3), "Alpha": floats(1), "mode": "row"}, 'not "row"'),
            ({"X": ids(3, 2), "Alpha": floats(1)}, "must be float32 or float64"),
        ],
    ),
]
