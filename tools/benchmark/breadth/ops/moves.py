"""Ops that make, move or pick numbers. PyTorch's views are copied, where ours are copies."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

import sparsefluid as fluid
from sparsefluid import layers as L
from sparsefluid._graph._program import call_op
from sparsefluid.contrib.layers import shuffle_batch
from sparsefluid.layers._building import outputs_of

from .programs import Op


def _copies(views: Any) -> list[Any]:
    return [view.contiguous() for view in views]


def _unique_by_pandas(d: Any) -> list[Any]:
    import pandas as pd

    places, distinct = pd.factorize(d.repeating.numpy())
    return [distinct, places, np.bincount(places)]


def _split_ids(d: Any) -> list[fluid.Variable]:
    return outputs_of("split_ids", ["Out"] * 3, Ids=[d.id_column])


def _split_and_merge_ids(d: Any) -> fluid.Variable:
    shards = _split_ids(d)
    return call_op(
        "merge_ids", Ids=[d.id_column], Rows=shards, X=[L.gather(d.x, it) for it in shards]
    )


def _halves_by_torch(d: Any) -> list[Any]:
    ids, half = d.sparse._indices()[0], d.rows // 2
    parts = (ids < half).nonzero()[:, 0], (ids >= half).nonzero()[:, 0]
    return [
        torch.sparse_coo_tensor(
            (ids.index_select(0, part) - first)[None],
            d.sparse._values().index_select(0, part),
            (height, d.width),
            check_invariants=False,
        )
        for part, first, height in zip(parts, (0, half), (half, d.rows - half), strict=True)
    ]


_SHAPES = [
    Op("assign", lambda d: L.assign(d.x), lambda d: d.x.clone()),
    Op("reshape2", lambda d: L.reshape(d.x, [-1]), lambda d: d.x.reshape(-1)),
    Op("flatten2", lambda d: L.flatten(d.cube), lambda d: d.cube.flatten(1)),
    Op("squeeze2", lambda d: L.squeeze(d.column, [1]), lambda d: d.column.squeeze(1)),
    Op("unsqueeze2", lambda d: L.unsqueeze(d.x, [1]), lambda d: d.x.unsqueeze(1)),
    Op("shape", lambda d: L.shape(d.x), lambda d: torch.tensor(d.x.shape)),
    Op("size", lambda d: L.size(d.x), lambda d: torch.tensor(d.x.numel())),
    Op("concat, rows", lambda d: L.concat([d.x, d.y]), lambda d: torch.cat([d.x, d.y])),
    Op(
        "concat, columns",
        lambda d: L.concat([d.x, d.column, d.y], 1),
        lambda d: torch.cat([d.x, d.column, d.y], 1),
    ),
    Op("stack, fields", lambda d: L.stack([d.x, d.y], 1), lambda d: torch.stack([d.x, d.y], 1)),
    Op("stack, last", lambda d: L.stack([d.x, d.y], 2), lambda d: torch.stack([d.x, d.y], 2)),
    Op("unstack", lambda d: L.unstack(d.cube, 1), lambda d: _copies(d.cube.unbind(1))),
    Op(
        "split",
        lambda d: L.split(d.x, [2, d.width - 2], 1),
        lambda d: _copies(d.x.split([2, d.width - 2], 1)),
    ),
    Op("slice", lambda d: d.x[:, 1:-1], lambda d: d.x[:, 1:-1].contiguous()),
    Op("slice, a column", lambda d: d.x[:, 1], lambda d: d.x[:, 1].contiguous()),
    Op("strided_slice", lambda d: d.x[::2, ::2], lambda d: d.x[::2, ::2].contiguous()),
    Op("reverse", lambda d: L.reverse(d.x, 1), lambda d: d.x.flip(1)),
    Op("pad", lambda d: L.pad(d.x, [1, 1, 2, 0]), lambda d: F.pad(d.x, [2, 0, 1, 1])),
    Op(
        "pad2d, reflecting",
        lambda d: L.pad2d(d.images, [1] * 4, "reflect"),
        lambda d: F.pad(d.images, [1] * 4, "reflect"),
    ),
    Op("transpose2", lambda d: L.transpose(d.x, [1, 0]), lambda d: d.x.T.contiguous()),
    Op(
        "transpose2, inner",
        lambda d: L.transpose(d.cube, [0, 2, 1]),
        lambda d: d.cube.mT.contiguous(),
    ),
    Op(
        "transpose2, outer",
        lambda d: L.transpose(d.cube, [1, 0, 2]),
        lambda d: d.cube.transpose(0, 1).contiguous(),
    ),
    Op(
        "expand",
        lambda d: L.expand(d.by_sample, [1, d.fields, 1]),
        lambda d: d.by_sample.expand(-1, d.fields, -1).contiguous(),
    ),
    Op(
        "expand_as",
        lambda d: L.expand_as(d.column, d.given_bits),
        lambda d: d.column.expand_as(d.given_bits).contiguous(),
    ),
]

_INDICES = [
    Op("gather", lambda d: L.gather(d.x, d.ids), lambda d: d.x.index_select(0, d.ids)),
    Op(
        "gather, numbers",
        lambda d: L.gather(d.vector, d.repeating),
        lambda d: d.vector.index_select(0, d.repeating),
    ),
    Op(
        "gather_nd",
        lambda d: L.gather_nd(d.cube, d.places),
        lambda d: d.cube.flatten(0, 1).index_select(0, d.places[:, 0] * d.fields + d.places[:, 1]),
    ),
    Op(
        "index_sample", lambda d: L.index_sample(d.x, d.columns), lambda d: d.x.gather(1, d.columns)
    ),
    Op(
        "scatter",
        lambda d: L.scatter(d.x, d.half_of_ids, d.half_of_x),
        lambda d: d.x.index_copy(0, d.half_of_ids, d.half_of_x),
    ),
    Op(
        "scatter_nd_add",
        lambda d: L.scatter_nd_add(d.x, d.id_column, d.y),
        lambda d: d.x.index_add(0, d.ids, d.y),
    ),
    Op(
        "multiplex",
        lambda d: L.multiplex([d.x, d.y], d.choices),
        lambda d: torch.where(d.choices == 0, d.x, d.y),
    ),
    Op(
        "one_hot",
        lambda d: L.one_hot(d.classes, d.width),
        lambda d: torch.zeros(d.rows, d.width).scatter_(1, d.classes, 1),
    ),
    Op(
        "one_hot_v2",
        lambda d: fluid.one_hot(d.classes, d.width),
        lambda d: torch.zeros(d.rows, d.width).scatter_(1, d.classes, 1),
    ),
    Op("where_index", lambda d: L.where(d.mask), lambda d: d.mask.nonzero()),
    Op("unique_with_counts", lambda d: L.unique_with_counts(d.repeating), _unique_by_pandas),
]

_SPARSE = [
    Op(
        "lookup_table",
        lambda d: call_op("lookup_table", W=d.x, Ids=d.id_column),
        lambda d: F.embedding(d.ids, d.x),
    ),
    Op(
        "lookup_table_v2, sparse",
        lambda d: call_op("lookup_table_v2", W=d.x, Ids=d.ids, is_sparse=True),
        lambda d: F.embedding(d.ids, d.x, sparse=True),
    ),
    Op(
        "lookup_table, pooled",
        lambda d: L.sequence_pool(call_op("lookup_table", W=d.x, Ids=d.ragged_ids), "sum"),
        lambda d: F.embedding_bag(d.ids, d.x, d.offsets, mode="sum", include_last_offset=True),
    ),
    Op("lookup_sparse_table", lambda d: L.sparse_embedding(d.id_column, d.width)),
    Op(
        "concat_rows",
        lambda d: L.concat_rows(d.x, d.sparse),
        lambda d: F.embedding(d.ids, d.x, sparse=True),
    ),
    Op(
        "merge_selected_rows",
        lambda d: L.merge_selected_rows(d.sparse),
        lambda d: d.sparse.coalesce(),
    ),
    Op(
        "get_tensor_from_selected_rows",
        lambda d: L.get_tensor_from_selected_rows(d.sparse),
        lambda d: d.sparse._values(),
    ),
    Op(
        "sum, dense and sparse",
        lambda d: L.sum([d.given_bits, d.sparse]),
        lambda d: d.given_bits.index_add(0, d.ids, d.sparse._values()),
    ),
    Op(
        "split_selected_rows",
        lambda d: L.split_selected_rows(d.sparse, [d.rows // 2, d.rows - d.rows // 2]),
        _halves_by_torch,
    ),
    Op(
        "split_ids",
        _split_ids,
        lambda d: [ids[ids % 3 == at] for ids in [d.ids.unique()] for at in range(3)],
    ),
    Op("merge_ids", _split_and_merge_ids),
    Op(
        "clear_if",
        lambda d: call_op("clear_if", X=d.x, Condition=L.ones([1], "int64")),
        lambda d: torch.zeros_like(d.x),
    ),
]

_MAKING = [
    Op(
        "fill_constant",
        lambda d: L.fill_constant([d.size], "float32", 2),
        lambda d: torch.full([d.size], 2.0),
    ),
    Op(
        "fill_constant_batch_size_like",
        lambda d: L.fill_constant_batch_size_like(d.x, [-1, d.width], "int64", 2),
        lambda d: torch.full([d.rows, d.width], 2),
    ),
    Op("fill_any_like", lambda d: L.ones_like(d.x), lambda d: torch.ones_like(d.x)),
    Op("fill_zeros_like", lambda d: L.zeros_like(d.x), lambda d: torch.zeros_like(d.x)),
    Op("assign_value", lambda d: L.assign(d.array), lambda d: torch.tensor(d.array), large=100_000),
    Op("range", lambda d: L.range(0, d.size, 1, "int64"), lambda d: torch.arange(d.size)),
]

_RANDOM = [
    Op(name, ours, theirs, is_random=True)
    for name, (ours, theirs) in dict[str, tuple[Any, Any]](
        uniform_random=(
            lambda d: L.uniform_random([d.rows, d.width]),
            lambda d: torch.rand(d.rows, d.width),
        ),
        gaussian_random=(
            lambda d: L.gaussian_random([d.rows, d.width]),
            lambda d: torch.randn(d.rows, d.width),
        ),
        uniform_random_like=(
            lambda d: call_op("uniform_random_like", X=d.x),
            lambda d: torch.rand_like(d.x),
        ),
        gaussian_random_like=(
            lambda d: call_op("gaussian_random_like", X=d.x),
            lambda d: torch.randn_like(d.x),
        ),
        uniform_rows=(
            lambda d: call_op("uniform_random", shape=[d.rows, d.width]),
            lambda d: torch.rand(d.rows, d.width),
        ),
        gaussian_rows=(
            lambda d: call_op("gaussian_random", shape=[d.rows, d.width]),
            lambda d: torch.randn(d.rows, d.width),
        ),
        truncated_gaussian_random=(
            lambda d: call_op("truncated_gaussian_random", shape=[d.rows, d.width]),
            lambda d: torch.nn.init.trunc_normal_(torch.empty(d.rows, d.width)),
        ),
        dropout=(lambda d: L.dropout(d.x, 0.2), lambda d: F.dropout(d.x, 0.2)),
        random_order=(
            lambda d: shuffle_batch(d.x),
            lambda d: d.x.index_select(0, torch.randperm(d.rows)),
        ),
        sample_by_count=(
            lambda d: L.sample_by_count(d.given_counts, d.size // 16),
            lambda d: torch.multinomial(d.given_counts**0.75, d.size // 16, True),
        ),
    ).items()
]

FAMILIES = {
    "shape": _SHAPES,
    "index": _INDICES,
    "sparse": _SPARSE,
    "fill": _MAKING,
    "random": _RANDOM,
}
