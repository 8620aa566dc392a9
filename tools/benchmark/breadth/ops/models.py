"""Ops on images, losses, and the ops of retrieval."""

from typing import Any

import torch
from torch.nn import functional as F

from sparsefluid import layers as L
from sparsefluid._graph._program import call_op

from .programs import Op


def _convolution(name: str, filters: str, padding: int, stride: int = 1) -> Op:
    def groups(d: Any) -> int:
        return int(d.channels // getattr(d, filters).shape[1])

    return Op(
        name,
        lambda d: call_op(
            name.split(",")[0],
            Input=d.images,
            Filter=getattr(d, filters),
            strides=[stride] * 2,
            paddings=[padding] * 2,
            groups=groups(d),
        ),
        lambda d: F.conv2d(d.images, getattr(d, filters), None, stride, padding, 1, groups(d)),
    )


def _batch_norm(name: str, of: str) -> Op:
    def theirs(d: Any) -> Any:
        weights = getattr(d, f"ones_of_{of}"), getattr(d, f"zeros_of_{of}")
        return F.batch_norm(getattr(d, of), None, None, *weights, training=True)

    attrs: dict[str, Any] = {"param_attr": f"ones_of_{of}", "bias_attr": f"zeros_of_{of}"}
    return Op(name, lambda d: L.batch_norm(getattr(d, of), **attrs), theirs)


def _pair_loss(d: Any) -> Any:
    terms = F.softplus(d.x - d.x.gather(1, d.classes))
    return (terms.sum(1) - 0.69314718) / (d.width - 1)


def _sampled_softmax(d: Any) -> Any:
    negatives = (d.queries @ d.x.T).masked_fill(d.query_ids == d.ids, -torch.inf)
    positives = (d.queries * d.queries).sum(1, keepdim=True)
    return -torch.cat([positives, negatives], 1).log_softmax(1)[:, 0]


def _area_under_curve(d: Any) -> Any:
    bins = (d.given_click_chances * 4095).long() + 4096 * d.clicks
    negatives, positives = bins.ravel().bincount(minlength=8192).view(2, -1).double()
    wins = positives @ (negatives.cumsum(0) - negatives / 2)
    return wins / (negatives.sum() * positives.sum())


_IMAGES = [
    _convolution("conv2d", "filters", 1),
    _convolution("conv2d, strided", "filters", 1, 2),
    _convolution("conv2d, 1 by 1", "point_filters", 0),
    _convolution("depthwise_conv2d", "plane_filters", 1),
    Op(
        "pool2d, max",
        lambda d: L.pool2d(d.images, 2, "max", 2),
        lambda d: F.max_pool2d(d.images, 2),
    ),
    Op(
        "pool2d, average",
        lambda d: L.pool2d(d.images, 3, "avg", 1, 1),
        lambda d: F.avg_pool2d(d.images, 3, 1, 1, count_include_pad=False),
    ),
    Op(
        "pool2d, global",
        lambda d: L.pool2d(d.images, pool_type="avg", global_pooling=True),
        lambda d: d.images.mean([2, 3]),
    ),
    _batch_norm("batch_norm, of images", "images"),
    _batch_norm("batch_norm, of rows", "x"),
]

_LOSSES = [
    Op(
        "square_error_cost",
        lambda d: L.square_error_cost(d.x, d.given_bits),
        lambda d: F.mse_loss(d.x, d.given_bits, reduction="none"),
    ),
    Op(
        "huber_loss",
        lambda d: L.huber_loss(d.x, d.given_bits, 1),
        lambda d: F.huber_loss(d.x, d.given_bits, "none"),
    ),
    Op(
        "kldiv_loss",
        lambda d: L.kldiv_loss(d.x, d.given_chances, "none"),
        lambda d: F.kl_div(d.x, d.given_chances, reduction="none"),
    ),
    Op(
        "log_loss",
        lambda d: L.log_loss(d.click_chances, d.given_clicks, 0),
        lambda d: F.binary_cross_entropy(d.click_chances, d.given_clicks, reduction="none"),
    ),
    Op(
        "sigmoid_cross_entropy_with_logits",
        lambda d: L.sigmoid_cross_entropy_with_logits(d.x, d.given_bits),
        lambda d: F.binary_cross_entropy_with_logits(d.x, d.given_bits, reduction="none"),
    ),
    Op(
        "cross_entropy",
        lambda d: L.cross_entropy(d.chances, d.classes),
        lambda d: -d.chances.gather(1, d.classes).log(),
    ),
    Op(
        "cross_entropy, soft",
        lambda d: L.cross_entropy(d.chances, d.given_chances, True),
        lambda d: -(d.chances.log() * d.given_chances).sum(1),
    ),
    Op(
        "softmax_with_cross_entropy",
        lambda d: L.softmax_with_cross_entropy(d.x, d.classes),
        lambda d: F.cross_entropy(d.x, d.classes[:, 0], reduction="none"),
    ),
    Op("bpr_loss", lambda d: L.bpr_loss(d.x, d.classes), _pair_loss),
    Op(
        "accuracy",
        lambda d: L.accuracy(d.distinct, d.classes),
        lambda d: (d.distinct.argmax(1, True) == d.classes).float().mean(),
    ),
    Op("auc", lambda d: L.auc(d.given_click_chances, d.clicks)[0], _area_under_curve),
    Op(
        "sampled_softmax",
        lambda d: L.sampled_softmax(d.queries, d.queries, d.x, d.query_ids, d.id_column),
        _sampled_softmax,
    ),
    Op(
        "tied_softmax_loss",
        lambda d: L.tied_softmax_loss(d.queries, d.x, d.query_ids),
        lambda d: F.cross_entropy(d.queries @ d.x.T, d.query_ids[:, 0], reduction="none"),
    ),
    Op(
        "search_top_k",
        lambda d: L.search_top_k(d.queries, d.x, 10)[0],
        lambda d: (d.queries @ d.x.T).topk(10)[0],
    ),
]

FAMILIES = {"image": _IMAGES, "loss": _LOSSES}
