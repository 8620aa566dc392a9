"""The layers that move numbers, make tensors, and take sizes that only a run knows."""

import numpy as np

LENGTHS = [[1, 3]]


def _trained(case, *shape, lengths=None):
    return case.floats(*shape, lengths=lengths) * case.weights(*shape[1:])


def _ints(fluid, values, dtype="int32"):
    return fluid.layers.assign(np.array(values, dtype))


def views(fluid, case):
    layers, x = fluid.layers, _trained(case, 4, 1, 2, lengths=LENGTHS)
    return case.train(
        *(layers.flatten(x, axis) for axis in (0, 1, 3)),
        layers.squeeze(x, [1]),
        layers.squeeze(x, []),
        layers.unsqueeze(x, [1, -1]),
        layers.unsqueeze(x, 0),
        layers.reshape(x * 1.5, [-1, 2], inplace=True),
        layers.assign(x),
    )


def joins(fluid, case):
    layers, x, y = fluid.layers, _trained(case, 2, 3), _trained(case, 2, 3)
    return case.train(
        *(layers.stack([x, y], axis) for axis in (0, 1, -1)),
        *layers.unstack(x, 1),
        *layers.unstack(layers.reshape(x, [2, 3])),
        layers.expand(x, [2, 2]),
        layers.expand_as(x, layers.concat([x, y], 1)),
        layers.reverse(x, [0, 1]),
    )


def padding(fluid, case):
    layers, x, image = fluid.layers, _trained(case, 2, 2), _trained(case, 1, 1, 3, 2)
    return case.train(
        layers.pad(x, [1, 0, 0, 2], 0.5),
        layers.pad_constant_like(case.floats(3, 3), x, 2.0),
        layers.crop(x, case.floats(1, 2), [1, 0]),
        layers.crop_tensor(image, [1, 1, 2, -1], [0, 0, 1, 1]),
        *(layers.pad2d(image, [2, 0, 1, 1], mode) for mode in ("constant", "reflect", "edge")),
    )


def slices(fluid, case):
    layers, x = fluid.layers, _trained(case, 3, 2, 3)
    at = _ints(fluid, [1])
    return case.train(
        *(x[0], x[-1], x[:, 1], x[1:, :, -2:], x[:, ::-1], x[at], x[at:]),
        layers.strided_slice(x, [0, 2], [2, 0], [-1, 9], [-1, 2]),
        layers.slice(x, [0, 2], _ints(fluid, [1, -2]), [at + 1, 3]),
    )


def sizes_of_a_run(fluid, case):
    layers, x = fluid.layers, _trained(case, 3, 2)
    rows = layers.shape(x)[0]
    moved = case.train(
        layers.reshape(x, [-1, rows]),
        layers.reshape(layers.reshape(x, [-1]), layers.shape(x)),
        layers.reshape(x, [2, -1], actual_shape=_ints(fluid, [2, 3])),
        layers.expand(case.weights(1, 2), [rows, 1]) * x,
        *layers.split(x, [rows - 1, -1], 0),
        x[: rows - 1],
    )
    return [
        *moved,
        layers.shape(x),
        layers.size(x),
        layers.is_empty(x),
        layers.fill_constant([rows, 1], "int32", rows),
        layers.ones([2, rows], "int64"),
        layers.range(0, rows, 1, "int32"),
        layers.sequence_mask(case.ids(3, 2), rows),
        layers.topk(x, rows - 2)[0],
    ]


def gathers(fluid, case):
    layers, x, rows = fluid.layers, _trained(case, 3, 2), case.ids(2, 3, 1)
    moved = case.train(
        layers.gather_nd(x, rows),
        layers.gather_nd(x, case.ids(2, 2, 2, 2)),
        layers.scatter(case.floats(4, 2), case.feed([3, 0, 1]), x),
        layers.scatter(case.floats(4, 2), case.feed([3, 0, 3]), x, overwrite=False),
        layers.scatter_nd_add(x, rows, x * 2),
        layers.scatter_nd(rows, x, [2, 2]),
        layers.multiplex([x, x * 3], layers.cast(rows, "int32")),
    )
    ids = _ints(fluid, [4, 1, 4, 0])
    return [
        *moved,
        layers.one_hot(rows, 3),
        fluid.one_hot(rows, 1, allow_out_of_range=True),
        layers.where(x > 0),
        *layers.unique(ids),
        *layers.unique_with_counts(ids, "int64"),
    ]


def new_tensors(fluid, case):
    layers, x = fluid.layers, case.floats(4, 2, lengths=LENGTHS)
    return [
        layers.zeros([2], "bool"),
        layers.zeros_like(x),
        layers.ones_like(x),
        layers.fill_constant_batch_size_like(x, [-1, 1], "float32", 0.5),
        layers.fill_constant_batch_size_like(x, [1, 1], "int64", 3, 1, 1),
        layers.range(5, 0, -2, "int64"),
        layers.range(0, 1, 0.3, "float32"),
        *(layers.linspace(-1, 2, count, "float32") for count in (1, 4)),
        layers.eye(2, 3, [2]),
        layers.diag(np.array([1, 2], "int32")),
        layers.uniform_random_batch_size_like(x, [-1, 1]) * 0,
    ]


def assignments(fluid, case):
    layers, x = fluid.layers, _trained(case, 2, 2)
    named = layers.create_tensor("float32")
    layers.assign(x * 2, named)
    total = layers.create_global_var([1], 1.0, "float32", persistable=True)
    layers.assign(total + layers.reduce_sum(x), total)
    return [*case.train(named), total * 1]


def sequences(fluid, case):
    layers, x = fluid.layers, _trained(case, 4, 2, lengths=LENGTHS)
    padded, lengths = layers.sequence_pad(x, _ints(fluid, [0.5], "float32"))
    offsets, counts = (_ints(fluid, it, "int64") for it in ([[0], [1]], [[1], [2]]))
    ids = case.ids(2, 4, 1, lengths=LENGTHS)
    moved = case.train(
        padded,
        layers.sequence_pad(x, _ints(fluid, [1, 2], "float32"), 4)[0],
        layers.sequence_unpad(padded * 2, lengths),
        layers.sequence_expand_as(_trained(case, 2, 2), x),
        layers.sequence_reshape(x, 1),
        layers.sequence_concat([x, _trained(case, 3, 2, lengths=[[2, 1]])]),
        layers.sequence_reverse(x),
        layers.sequence_slice(x, offsets, counts),
        layers.sequence_scatter(_trained(case, 2, 2), ids, x[:, :1]),
        layers.lod_reset(x, target_lod=[0, 2, 4]),
        layers.lod_reset(_trained(case, 4, 2), x),
        layers.lod_append(x, [0, 1, 2, 3, 4]),
    )
    return [*moved, lengths, layers.sequence_enumerate(ids, 2, 9)]
