"""Activations, arithmetic, comparisons and reductions."""

PLAIN = """relu6 brelu leaky_relu thresholded_relu elu selu gelu mish logsigmoid hard_sigmoid swish
hard_swish softplus soft_relu softsign stanh tanh_shrink hard_shrink softshrink abs sign floor ceil
round sin atan erf"""


def activations_by_name(fluid, case):
    x = case.floats(2, 2) * 4
    return case.train(*[fluid.layers.fc(x, 2, act=act) for act in PLAIN.split()])


def activations_with_options(fluid, case):
    layers = fluid.layers
    unit = layers.tanh(case.floats(2, 3) + case.weights(3)) * 0.9
    x = unit * 3
    return case.train(
        *(layers.relu6(x, 1.0), layers.brelu(x, -1.0, 0.5), layers.leaky_relu(x, 0.3)),
        *(layers.elu(x, 0.5), layers.selu(x, 1.2, 0.7), layers.gelu(x, True)),
        *(layers.hard_sigmoid(x, 0.4, 0.3), layers.stanh(x, 0.3, 2.0), layers.softshrink(x, 1.0)),
        *(layers.hard_shrink(x, 1.0), layers.thresholded_relu(x, 0.2), layers.log1p(unit)),
        *(layers.asin(unit), layers.acos(unit), layers.rsqrt(x + 4), layers.reciprocal(x + 4)),
    )


def parametric_relu(fluid, case):
    case.keeps_initial_values = True
    x = case.floats(2, 3, 2, 2)
    return case.train(*[fluid.layers.prelu(x, mode) for mode in ("all", "channel", "element")])


def float_arithmetic(fluid, case):
    layers = fluid.layers
    x, y = case.floats(3, 2) + case.weights(2), case.floats(3, 2) * case.weights(2)
    counts = case.ids(3, 3, 2)
    trained = case.train(
        *(layers.elementwise_max(x, y), layers.elementwise_min(x, y), (x + 3) ** y, x**2, 2**y),
        *(-x * counts, x * (y > 0), layers.clamp(x, -0.3, 0.4), layers.addcmul(x, y, y, 2.0)),
        *(layers.dot(x, y), layers.dist(x, y), layers.pow(x + 3, 1.5)),
    )
    return [*trained, x % 0.3, layers.clip_by_norm(x, 0.5), layers.clip_by_norm(x, 50.0)]


def integer_arithmetic(fluid, case):
    layers = fluid.layers
    x, y = case.ids(40, 4, 2) - 20, case.ids(2, 4, 2) * 6 - 3
    counter = layers.create_global_var([1], 5, "int64", persistable=True)
    return [
        *(x + y, x - y, x * y, x / y, x // y, x % y, -x, 7 - x, x**2, layers.abs(x)),
        *(layers.elementwise_max(x, y), layers.elementwise_min(x, y), layers.scale(x, 3.0, 1.0)),
        *(
            layers.reduce_sum(x, 1),
            layers.reduce_mean(x, 0),
            layers.reduce_prod(y),
            layers.square(x),
        ),
        *(layers.reduce_max(x), layers.reduce_min(x, 1), layers.cumsum(x, 0), x.astype("float32")),
        layers.increment(counter, 2),
    ]


def masks(fluid, case):
    layers = fluid.layers
    x, y, scores = case.ids(3, 3, 2), case.ids(3, 3, 2), case.floats(3, 2)
    less, positive = layers.less_than(x, y), scores > 0
    cond = layers.fill_constant([1], "bool", False)
    layers.greater_equal(layers.reduce_sum(x), layers.reduce_min(y), cond=cond)
    return [
        *(less, positive, x <= y, x >= 1, x == y, x != y, x == 0, cond),
        *(layers.logical_and(less, positive), layers.logical_or(less, positive)),
        *(layers.logical_xor(less, positive), layers.logical_not(less)),
        *(layers.reduce_all(less, 1), layers.reduce_any(less, 0, True), layers.reduce_any(less)),
        *(layers.isfinite(scores), layers.has_nan(layers.log(scores)), layers.has_inf(scores)),
    ]


def along_axes(fluid, case):
    layers = fluid.layers
    x = case.floats(2, 4, 1, 3) + case.weights(3)
    ordered, positions = layers.argsort(x, 1, descending=True)
    trained = case.train(
        *(layers.reduce_min(x, [1, 2]), layers.reduce_prod(x, -1), layers.maxout(x, 2)),
        *(layers.cumsum(x), layers.cumsum(x, 1, exclusive=True, reverse=True)),
    )
    return [
        *trained,
        ordered,
        positions,
        layers.argmax(x),
        layers.argmin(x, 1),
        layers.argmax(x, -1),
    ]
