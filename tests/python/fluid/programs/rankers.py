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


def areas_under_the_curve(fluid, case):
    outputs = []
    for width, steps in [(1, 0), (2, 1), (2, 2)]:
        chances = case.feed(lambda width=width: case.rng.rand(8, width))
        overall, recent, states = fluid.layers.auc(
            chances, case.ids(2, 8, 1), num_thresholds=4, slide_steps=steps
        )
        outputs += [overall, recent, *states]
    return outputs


def accuracy_with_counts(fluid, case):
    block = fluid.default_main_program().global_block()
    correct, total = (block.create_var(name=name, dtype="int32") for name in ("correct", "total"))
    scores, labels = case.floats(9, 4), case.ids(4, 9, 1)
    return [fluid.layers.accuracy(scores, labels, 2, correct, total), correct, total]


def clipping_set_by_parameter(fluid, case):
    hidden = fluid.layers.fc(fluid.layers.fc(case.floats(4, 2), 2), 2)
    for names in (["fc_0.w_0", "fc_1.w_0"], ["fc_0.b_0", "fc_1.b_0"]):
        fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(0.05), names)
    return case.train(hidden)


def clipping_of_chosen_parameters(fluid, case):
    loss = fluid.layers.reduce_sum(fluid.layers.fc(case.floats(4, 2), 2))
    clip = fluid.clip.GradientClipByGlobalNorm(0.1, need_clip=lambda p: ".b_" in p.name)
    fluid.optimizer.SGDOptimizer(0.1, grad_clip=clip).minimize(loss)
    return [loss]


def contributed_layers(fluid, case):
    contrib = fluid.contrib.layers
    bags = contrib.fused_embedding_seq_pool(case.ids(5, 4, 1, lengths=[[1, 3]]), [5, 4])
    both = [bags, fluid.layers.fc(case.floats(2, 1), 4)]
    return case.train(contrib.partial_concat(both, -3, 2), contrib.partial_sum(both, 1))


def a_layer_of_ones_own(fluid, case):
    helper = fluid.layer_helper.LayerHelper("gate", act="tanh")
    weights = helper.create_parameter(helper.param_attr, [3], "float32")
    out = helper.create_variable_for_type_inference("float32")
    inputs = {"X": case.floats(2, 3), "Y": weights}
    helper.append_op(type="elementwise_mul", inputs=inputs, outputs={"Out": out})
    total, _ = helper.create_or_get_global_variable(
        "total", persistable=True, dtype="float32", shape=[1]
    )
    helper.set_variable_initializer(total, fluid.initializer.Constant(2.0, force_cpu=True))
    inputs = {"X": [total], "Y": [fluid.layers.mean(out)]}
    helper.append_op(type="elementwise_add", inputs=inputs, outputs={"Out": [total]})
    return [*case.train(helper.append_activation(out)), total]


def pretrained_rows(fluid, case):
    case.keeps_initial_values = True
    rows = fluid.initializer.NumpyArrayInitializer(case.rng.rand(5, 2).astype("float32"))
    return case.train(fluid.embedding(case.ids(5, 3), [5, 2], param_attr=rows))


def sampled_columns(fluid, case):
    return case.train(fluid.layers.index_sample(case.weights(3, 4), case.ids(4, 3, 2)))


def schedules_in_two_halves_of_minimize(fluid, case):
    layers = fluid.layers
    rates = [layers.natural_exp_decay(0.5, 3, 0.7), layers.inverse_time_decay(0.5, 2, 0.7, True)]
    optimizer = fluid.optimizer.SGD(rates[0])
    optimizer.apply_gradients(optimizer.backward(layers.mean(case.weights(2))))
    return rates


def noam_schedules(fluid, case):
    rates = [fluid.layers.noam_decay(16, steps, 2.0) for steps in (2, 5)]
    fluid.optimizer.SGD(rates[0]).minimize(fluid.layers.mean(case.weights(2)))
    return rates
