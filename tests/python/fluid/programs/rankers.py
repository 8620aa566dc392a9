"""Whole models, in the shapes that published ones have."""


def pooled_bags(fluid, case):
    layers = fluid.layers
    bags = [case.ids(7, 6, 1, lengths=[lengths]) for lengths in ([1, 3, 2], [2, 2, 2])]
    rows = [layers.embedding(bag, [7, 2], is_sparse=True, param_attr="rows") for bag in bags]
    features = layers.concat(
        [*(layers.sequence_pool(r, "sum") for r in rows), case.floats(3, 2)], 1
    )
    classes = layers.fc(layers.fc(features, 3, act="relu"), 2, act="softmax", name="classes")
    loss = layers.mean(layers.cross_entropy(classes, case.ids(2, 3, 1)))
    fluid.optimizer.Adagrad(0.1).minimize(loss)
    return [loss, classes]


def two_towers(fluid, case):
    user = fluid.embedding(case.ids(5, 3), [5, 3])
    words = fluid.embedding(case.ids(6, 7, lengths=[[2, 4, 1]]), [6, 2])
    item = fluid.nets.sequence_conv_pool(words, 3, 2, act="tanh")
    return case.train(fluid.layers.cos_sim(user, item))
