"""The losses, and attention."""

import numpy as np


def _predicted(fluid, case, width, lengths=None):
    return fluid.layers.fc(case.floats(3, 2, lengths=lengths), width)


def _chances(case, *shape):
    return case.feed(lambda: case.rng.dirichlet(np.ones(shape[-1]), shape[:-1]))


def of_numbers(fluid, case):
    layers, x, y = fluid.layers, _predicted(fluid, case, 2), case.floats(3, 2)
    clicks = layers.cast(case.ids(2, 3, 1), "float32")
    return case.train(
        layers.log_loss(layers.sigmoid(_predicted(fluid, case, 1, [[1, 2]])), clicks),
        layers.mse_loss(x, y),
        layers.huber_loss(x, y, 0.4),
        layers.smooth_l1(x, y),
        layers.smooth_l1(y, x, case.floats(3, 2), case.floats(3, 2), sigma=2.0),
    )


def of_ranks(fluid, case):
    layers, left, right = fluid.layers, _predicted(fluid, case, 1), _predicted(fluid, case, 1)
    return case.train(
        layers.rank_loss(case.feed([[1.0], [0], [0.5]]), left, right),
        layers.margin_rank_loss(case.feed([[1.0], [-1], [1]]), left, right, 0.3),
        layers.bpr_loss(_predicted(fluid, case, 4, [[1, 2]]), case.ids(4, 3, 1)),
    )


def of_classes(fluid, case):
    layers, logits, target = fluid.layers, _predicted(fluid, case, 3), _chances(case, 3, 3)
    smooth = layers.label_smooth(target)
    prior = case.feed([[0.1, 0.2, 0.7]], shape=[1, 3])
    return case.train(
        layers.softmax_with_cross_entropy(logits, smooth, soft_label=True),
        layers.softmax_with_cross_entropy(logits, case.ids(3, 3, 1)),
        layers.cross_entropy(layers.softmax(logits), layers.label_smooth(target, prior, 0.2), True),
        layers.log_softmax(logits, axis=0),
        *(
            layers.kldiv_loss(layers.log_softmax(logits), target, reduction)
            for reduction in ("none", "sum", "mean", "batchmean")
        ),
    )


def attention(fluid, case):
    attend = fluid.nets.scaled_dot_product_attention
    q = fluid.layers.fc(case.floats(2, 2, 1), 4, num_flatten_dims=2)
    k, v = case.floats(2, 3, 4), case.floats(2, 3, 2)
    return case.train(attend(q, k, v), attend(q, k, v, 2), attend(q, k, v, 2, dropout_rate=1e-9))
