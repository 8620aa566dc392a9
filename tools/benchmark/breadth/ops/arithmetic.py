"""Ops that compute: on each number, along an axis, and by products."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from sparsefluid import layers as L
from sparsefluid._graph._program import call_op

from .programs import Op


def _unary(name: str, peer: Callable[[Any], Any] | None = None, of: str = "x") -> Op:
    ours, theirs = getattr(L, name), peer or getattr(torch, name, None) or getattr(F, name)
    return Op(name, lambda d: ours(getattr(d, of)), lambda d: theirs(getattr(d, of)))


def _binary(name: str, peer: Callable[[Any, Any], Any], x: str = "x", y: str = "y") -> Op:
    ours = getattr(L, name)
    return Op(
        name if y in ("y", "other_mask") else f"{name}, {y}",
        lambda d: ours(getattr(d, x), getattr(d, y)),
        lambda d: peer(getattr(d, x), getattr(d, y)),
    )


def _along(name: str, peer: Callable[[Any, int], Any], of: str = "x") -> list[Op]:
    """Down the rows, and along each."""
    ours = getattr(L, name)

    def along(axis: int) -> Op:
        return Op(
            f"{name}, axis {axis}",
            lambda d: ours(getattr(d, of), axis),
            lambda d: peer(getattr(d, of), axis),
        )

    return [along(0), along(1)]


_UNARY = [
    *map(_unary, ("abs", "atan", "ceil", "cos", "elu", "erf", "exp", "floor", "gelu", "mish")),
    *map(_unary, ("logsigmoid", "relu", "relu6", "round", "selu", "sigmoid", "sign", "sin")),
    *map(_unary, ("softplus", "softshrink", "softsign", "square", "tanh")),
    *(_unary(name, of="positive") for name in ("log", "log1p", "reciprocal", "rsqrt", "sqrt")),
    *(_unary(name, of="chances") for name in ("acos", "asin")),
    _unary("brelu", lambda x: F.hardtanh(x, 0, 24)),
    _unary("hard_shrink", F.hardshrink),
    Op("hard_sigmoid", lambda d: L.hard_sigmoid(d.x, 1 / 6), lambda d: F.hardsigmoid(d.x)),
    _unary("hard_swish", F.hardswish),
    _unary("leaky_relu", lambda x: F.leaky_relu(x, 0.02)),
    _unary("soft_relu", F.softplus),
    _unary("stanh", lambda x: (x * 0.67).tanh() * 1.7159),
    _unary("swish", F.silu),
    _unary("tanh_shrink", F.tanhshrink),
    _unary("thresholded_relu", lambda x: F.threshold(x, 1, 0)),
    _unary("logical_not", of="mask"),
    Op("pow", lambda d: L.pow(d.positive, 1.7), lambda d: d.positive**1.7),
    Op("pow, 2", lambda d: L.pow(d.x, 2), lambda d: d.x**2),
    Op("scale", lambda d: L.scale(d.x, 3), lambda d: d.x * 3),
    Op("clip", lambda d: L.clip(d.x, -1, 1), lambda d: d.x.clamp(-1, 1)),
    Op("increment", lambda d: L.increment(d.one, in_place=False), lambda d: d.one + 1),
    Op("cast, to int64", lambda d: L.cast(d.x, "int64"), lambda d: d.x.long()),
    Op("cast, to float64", lambda d: L.cast(d.x, "float64"), lambda d: d.x.double()),
    Op("cast, of int64", lambda d: L.cast(d.integers, "float32"), lambda d: d.integers.float()),
    Op("cast, of bool", lambda d: L.cast(d.mask, "float32"), lambda d: d.mask.float()),
    Op(
        "prelu",
        lambda d: call_op("prelu", X=d.x, Alpha=d.row, mode="channel"),
        lambda d: F.prelu(d.x, d.row),
    ),
]

_BINARY = [
    *(_binary("elementwise_add", torch.add, y=y) for y in ("y", "row", "column")),
    _binary("elementwise_add", torch.add, "integers", "divisors"),
    _binary("elementwise_sub", torch.sub),
    *(_binary("elementwise_mul", torch.mul, y=y) for y in ("y", "row", "column")),
    _binary("elementwise_mul", torch.mul, "cube", "by_sample"),
    _binary("elementwise_div", torch.div, y="positive"),
    _binary("elementwise_max", torch.maximum),
    _binary("elementwise_min", torch.minimum),
    _binary("elementwise_pow", torch.pow, "positive"),
    _binary("elementwise_mod", torch.remainder, "integers", "divisors"),
    _binary("elementwise_floordiv", torch.floor_divide, "integers", "divisors"),
    _binary("equal", torch.eq, "integers", "divisors"),
    _binary("not_equal", torch.ne),
    _binary("less_than", torch.lt),
    _binary("less_equal", torch.le),
    _binary("greater_than", torch.gt),
    _binary("greater_equal", torch.ge),
    _binary("logical_and", torch.bitwise_and, "mask", "other_mask"),
    _binary("logical_or", torch.bitwise_or, "mask", "other_mask"),
    _binary("logical_xor", torch.bitwise_xor, "mask", "other_mask"),
    Op(
        "masked_fill", lambda d: L.masked_fill(d.x, d.mask, 2), lambda d: d.x.masked_fill(d.mask, 2)
    ),
    Op("sum", lambda d: L.sum([d.x, d.y, d.z]), lambda d: (d.x + d.y).add_(d.z)),
]

_REDUCING = [
    *_along("reduce_sum", torch.sum),
    *_along("reduce_mean", torch.mean),
    *_along("reduce_max", torch.amax, "distinct"),
    *_along("reduce_min", torch.amin, "distinct"),
    *_along("reduce_prod", torch.prod, "near_one"),
    *_along("reduce_all", torch.all, "mask"),
    *_along("reduce_any", torch.any, "mask"),
    *_along("logsumexp", torch.logsumexp),
    *_along("argmax", torch.argmax),
    *_along("argmin", torch.argmin),
    *_along("cumsum", torch.cumsum, "chances"),
    *_along("argsort", torch.sort, "distinct"),
    *_along("l2_normalize", lambda x, axis: F.normalize(x, dim=axis)),
    Op("reduce_sum, of fields", lambda d: L.reduce_sum(d.cube, 1), lambda d: d.cube.sum(1)),
    Op("reduce_sum, of int64", lambda d: L.reduce_sum(d.integers, 1), lambda d: d.integers.sum(1)),
    Op("reduce_max, of all", lambda d: L.reduce_max(d.distinct), lambda d: d.distinct.max()),
    Op("argmax, of all", lambda d: L.argmax(d.vector), lambda d: d.vector.argmax()),
    Op(
        "argsort, of all",
        lambda d: L.argsort(L.reshape(d.distinct, [-1])),
        lambda d: d.distinct.ravel().sort(),
        large=200_000,
    ),
    Op("topk", lambda d: L.topk(d.distinct, 3), lambda d: d.distinct.topk(3)),
    _unary("mean"),
    _unary("isfinite", lambda x: x.isfinite().all()),
    _unary("has_inf", lambda x: x.isinf().any()),
    _unary("has_nan", lambda x: x.isnan().any()),
    Op(
        "squared_l2_norm",
        lambda d: call_op("squared_l2_norm", X=d.vector),
        lambda d: d.vector @ d.vector,
    ),
    Op(
        "sum_and_squares",
        lambda d: call_op("sum_and_squares", X=d.cube),
        lambda d: torch.stack([d.cube.sum(1), d.cube.square().sum(1)], 1),
    ),
    _binary("cos_sim", F.cosine_similarity),
    Op("softmax", lambda d: L.softmax(d.x), lambda d: d.x.softmax(1)),
    Op("softmax, of fields", lambda d: L.softmax(d.cube, axis=1), lambda d: d.cube.softmax(1)),
    Op("log_softmax", lambda d: L.log_softmax(d.x), lambda d: d.x.log_softmax(1)),
    Op(
        "layer_norm",
        lambda d: call_op("layer_norm", X=d.x, Scale=d.row, Bias=d.bias),
        lambda d: F.layer_norm(d.x, [d.width], d.row, d.bias),
    ),
]

_PRODUCTS = [
    _binary("mul", torch.mm, y="square"),
    Op(
        "matmul, batched",
        lambda d: L.matmul(d.cube, d.other_cube, False, True),
        lambda d: d.cube @ d.other_cube.mT,
    ),
    Op("matmul, transposed", lambda d: L.matmul(d.x, d.y, True), lambda d: d.x.T @ d.y),
    Op(
        "matmul_v2, by a vector",
        lambda d: call_op("matmul_v2", X=d.x, Y=d.row),
        lambda d: d.x @ d.row,
    ),
    Op(
        "attention",
        lambda d: L.attention(d.cube, d.other_cube, d.other_cube),
        (
            lambda d: F.scaled_dot_product_attention(d.cube[None], *[d.other_cube[None]] * 2),
            lambda d: (d.cube @ d.other_cube.mT * d.width**-0.5).softmax(2) @ d.other_cube,
        ),
    ),
]

FAMILIES = {"unary": _UNARY, "binary": _BINARY, "axis": _REDUCING, "product": _PRODUCTS}
