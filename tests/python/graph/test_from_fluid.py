"""A script for Fluid 1.x, with Fluid's own argument names and orders. Only its import is ours."""

import sys

import numpy as np
import pytest

import sparsefluid as fluid
from values import Rows, assert_close, put, read_rows

OPTIMIZERS = {
    "SGD": {"learning_rate": 0.5},
    "Momentum": {"learning_rate": 0.1, "momentum": 0.9, "use_nesterov": False},
    "Adagrad": {"learning_rate": 0.1, "epsilon": 1e-6, "initial_accumulator_value": 0.0},
    "Adam": {
        "learning_rate": 0.02,
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-8,
        "lazy_mode": False,
    },
    "Ftrl": {"learning_rate": 0.1, "l1": 0.0, "l2": 0.0, "lr_power": -0.5},
}
SAMPLES = [([1, 2, 3], [4], [1], [1.0]), ([5], [6], [0], [0.0]), ([2, 7], [8], [1], [1.0])]


def network():
    layers, init = fluid.layers, fluid.initializer
    words = layers.data("words", [1], True, "int64", 1, fluid.core.VarDesc.VarType.LOD_TENSOR, True)
    user = fluid.data(name="user", shape=[None, 1], dtype="int64", lod_level=0)
    label = layers.data(name="label", shape=[1], dtype="int64")
    score = layers.data(name="score", shape=[1], append_batch_size=True, dtype="float32")
    shared = fluid.ParamAttr("emb", init.Uniform(low=-0.5, high=0.5, seed=1), 1.0, None, True, True)
    text = layers.embedding(words, [10, 8], True, False, None, shared, "float32")
    text = layers.sequence_pool(input=text, pool_type="sum", is_test=False, pad_value=0.0)
    who = fluid.embedding(
        input=user, size=[10, 8], is_sparse=True, padding_idx=0, param_attr=shared
    )
    who = layers.reshape(
        x=who, shape=[-1, 8], actual_shape=None, act=None, inplace=False, name=None
    )
    attrs = [
        fluid.ParamAttr(initializer=init.Normal(loc=0.0, scale=0.3, seed=2), learning_rate=0.5),
        fluid.ParamAttr(initializer=init.Xavier(uniform=True, fan_in=None, fan_out=None, seed=3)),
    ]
    bias = fluid.ParamAttr(initializer=init.Constant(value=0.1))
    hidden = layers.fc([text, who], 8, 1, attrs, bias, "tanh", None)
    both = layers.concat(
        input=[hidden, layers.sums(input=[text, who], out=None)], axis=1, name=None
    )
    chances = layers.softmax(input=layers.fc(both, size=2), use_cudnn=False, name=None, axis=-1)
    alike = layers.scale(
        x=layers.cos_sim(X=text, Y=hidden), scale=1.0, bias=0.0, bias_after_scale=True
    )
    pairs = layers.matmul(
        x=hidden, y=who, transpose_x=False, transpose_y=True, alpha=0.5, name=None
    )
    logit = layers.reduce_sum(input=pairs, dim=1, keep_dim=True, name=None)
    costs = [
        layers.cross_entropy(input=chances, label=label, soft_label=False, ignore_index=-100),
        layers.square_error_cost(input=alike, label=score),
    ]
    clicks = layers.sigmoid_cross_entropy_with_logits(logit, score, -100, None, False)
    cost = layers.elementwise_add(x=layers.sum(x=costs), y=clicks, axis=-1, act=None, name=None)
    return [words, user, label, score], chances, layers.mean(x=cost, name=None)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_script_trains_saves_and_predicts(place, tmp_path, optimizer):
    inputs, chances, loss = network()
    main, folder = fluid.default_main_program(), str(tmp_path)
    decay = fluid.regularizer.L2Decay(regularization_coeff=1e-4)
    chosen = getattr(fluid.optimizer, optimizer)(*OPTIMIZERS[optimizer].values())
    chosen = type(chosen)(**OPTIMIZERS[optimizer], regularization=decay, name=None)
    chosen.minimize(loss=loss, startup_program=None, parameter_list=None, no_grad_set=None)
    assert {"fc_0.w_0", "fc_0.b_0", "fc_0.tmp_0"} <= set(main.global_block().vars)

    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    feed = fluid.DataFeeder(feed_list=inputs, place=place, program=None).feed(SAMPLES)
    losses = [exe.run(main, feed, [loss], "feed", "fetch", None, True, False)[0] for _ in range(30)]
    assert losses[-1] < 0.3 * losses[0]

    io, test = fluid.io, main.clone(for_test=True)
    [expected] = exe.run(program=test, feed=feed, fetch_list=[chances], use_program_cache=True)
    for save, load, options in [
        (io.save_params, io.load_params, {"filename": None}),
        (io.save_persistables, io.load_persistables, {"filename": "all"}),
        (io.save_vars, io.load_vars, {"vars": main.all_parameters(), "predicate": None}),
    ]:
        save(executor=exe, dirname=folder, main_program=main, **options)
        with fluid.scope_guard(fluid.core.Scope()):
            load(executor=exe, dirname=folder, main_program=main, **options)
            np.testing.assert_array_equal(exe.run(test, feed, [chances])[0], expected)

    io.save_inference_model(
        folder, ["words", "user"], [chances], exe, None, None, None, True, False
    )
    with fluid.scope_guard(fluid.core.Scope()):
        [program, names, targets] = io.load_inference_model(folder, exe, None, None, None)
        words = fluid.create_lod_tensor([s[0] for s in SAMPLES], [[3, 1, 2]], place)
        feed = {names[0]: words, names[1]: np.array([s[1] for s in SAMPLES])}
        np.testing.assert_array_equal(exe.run(program, feed, targets)[0], expected)
        with pytest.raises(RuntimeError, match="return_numpy=False"):
            exe.run(program, feed, [names[0]])


def test_an_op_test_sets_up_a_scope_by_hand(place):
    scope = fluid.core.Scope()
    weights = scope.var("W").get_selected_rows()
    weights.set_height(10)
    weights.set_rows([4, 7])
    weights.get_tensor().set(np.float32([[1, 2], [3, 4]]), place)
    weights.sync_index()
    assert (weights.rows(), weights.height(), weights.numel()) == ([4, 7], 10, 4)

    inner = scope.new_scope()
    ids = inner.var("Ids").get_tensor()
    ids.set(np.array([[7], [4], [7]]), place)
    ids.set_lod([[0, 3]])
    assert ids.recursive_sequence_lengths() == [[3]]
    ids.set_recursive_sequence_lengths([[1, 2]])
    out = inner.var("Out").get_tensor()
    fluid.op.Operator("lookup_table", W="W", Ids="Ids", Out="Out", is_sparse=True).run(inner, place)
    assert (out.shape(), out.lod(), np.array(out)[:, 0].tolist()) == (
        [3, 2],
        [[0, 1, 3]],
        [3, 1, 3],
    )
    scope.drop_kids()
    assert scope.find_var("Out") is None


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (lambda: fluid, "DistributeTranspiler"),
        (lambda: fluid.layers, "beam_search"),
        (lambda: fluid.optimizer, "Dpsgd"),
        (lambda: fluid.initializer, "Bilinear"),
        (lambda: fluid.io, "default_collate_fn"),
        (lambda: fluid.core, "CUDAPinnedPlace"),
        (lambda: fluid.profiler, "start_profiler"),
        (lambda: fluid.backward, "gradients"),
        (lambda: fluid.regularizer, "WeightDecayRegularizer"),
        (lambda: fluid.unique_name, "switch"),
        (lambda: fluid.QueueDataset(), "set_hdfs_config"),
        (lambda: fluid.data("x", [1]), "numpy"),
        (lambda: fluid.Program(), "to_string"),
        (lambda: fluid.Program().global_block(), "create_parameter"),
        (lambda: fluid.optimizer.SGD(1), "state_dict"),
    ],
)
def test_what_is_absent_points_to_the_manual(owner, name):
    with pytest.raises(AttributeError, match=rf"has no '{name}'.*docs/from-fluid\.md"):
        getattr(owner(), name)


@pytest.mark.parametrize(
    "expression",
    [
        *("np.zeros(3) == x", "x * (ids == [0])", "x * (ids == 'pad')", "x * np.array(x == y)"),
        *("max(x, 0)", "x in (0, 1)", "x if ids == 0 else y", "0 < x < 1"),
        *("x if ids else y", "x and y", "x or y", "not x", "any([x])"),
        *("np.mean(x)", "np.dot(x, y)", "np.where(ids, x, y)"),
    ],
)
def test_an_operator_that_needs_a_variables_values_raises(expression):
    names = {name: fluid.data(name, [-1, 1]) for name in "xy"}
    names |= {"ids": fluid.data("ids", [-1, 1], "int64"), "np": np, "layers": fluid.layers}
    with pytest.raises(TypeError, match=r"a variable or a number, not|has no values while"):
        eval(expression, names)


def test_variables_are_found_in_lists_sets_and_dicts():
    x, y = (fluid.data(name, [-1, 1]) for name in "xy")
    again, cloned = x.block.var("x"), x.block.program.clone().global_block().var("x")
    assert (again in [y, "x", None, x], again in {x}, {x: 1, "x": 2}[again]) == (True, True, 1)
    assert (cloned in [x, y], [y, x].index(again), [x, y] == [again, y]) == (False, 1, True)
    assert (bool(x == again), bool(x != again), bool(x != y)) == (True, False, True)


@pytest.mark.parametrize("keys_come_first", [True, False])
def test_new_keys_take_the_rows_that_were_set_before_them(place, keys_come_first):
    scope = fluid.core.Scope()
    weights = scope.var("W").get_selected_rows()

    def look_up(keys, **attrs):
        scope.var("Ids").get_tensor().set(np.array(keys), place)
        lookup = {"W": "W", "Ids": "Ids", "Out": "Out", "min": -1.0, "max": -1.0, **attrs}
        fluid.op.Operator("lookup_sparse_table", **lookup).run(scope, place)
        return np.array(scope.var("Out").get_tensor())[:, 0].tolist()

    if not keys_come_first:
        weights.get_tensor().set(np.zeros((0, 1), "float32"), place)
        look_up([3])
    calls = [
        lambda: weights.set_rows([7]),
        lambda: weights.get_tensor().set(np.float32([[1], [2], [3], [4], [5]]), place),
    ]
    for call in calls if keys_come_first else calls[::-1]:
        call()
    assert look_up([900, 7, 5, 900]) == [2, 1, 3, 2]
    assert look_up([5, 8], is_test=True) == [3, 0]
    assert look_up([8, 5, 9, 10]) == [4, 3, 5, -1]
    assert weights.rows() == [7, 900, 5, 8, 9, 10]


def test_a_failed_step_leaves_the_rows_that_wait_for_keys(place):
    keys, label = (fluid.data(name, [-1, 1], "int64") for name in ("keys", "label"))
    rows = fluid.layers.sparse_embedding(keys, 1, param_attr="w")
    fetches = [rows, fluid.layers.cross_entropy(rows, label)]
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    table = fluid.global_scope().var("w").get_selected_rows()
    table.get_tensor().set(np.float32([[1], [2]]), place)
    with pytest.raises(fluid.Error, match="has 1 classes"):
        exe.run(feed={"keys": [4, 5, 6], "label": [0, 0, 3]}, fetch_list=fetches)
    found, _ = exe.run(feed={"keys": [6, 4], "label": [0, 0]}, fetch_list=fetches)
    assert found.tolist() == [[1], [2]]


def test_sum_takes_the_attributes_of_the_split_that_it_undoes(place):
    scope = fluid.core.Scope()
    put(scope, place, a=Rows([0, 5], np.ones((2, 1)), 10), b=Rows([2, 0], np.ones((2, 1)), 10))
    fluid.op.Operator("sum", X=["a", "b"], Out="out", height_sections=[5, 5]).run(scope, place)
    assert_close(read_rows("out", scope), Rows([0, 2, 5], np.array([[2.0], [1], [1]]), 10))


def test_fluids_modules_can_be_imported():
    import sparsefluid.layers.control_flow as cf
    from sparsefluid.framework import Parameter, Program
    from sparsefluid.layers.tensor import Variable, cast

    import sparsefluid as paddle

    assert (Program, Variable, cast) == (fluid.Program, fluid.Variable, fluid.layers.cast)
    assert paddle.fluid.param_attr.ParamAttr is fluid.ParamAttr
    assert isinstance(fluid.layers.nn.create_parameter([1], "float32"), Parameter)
    assert not isinstance(fluid.data("x", [1]), Parameter)
    assert not [name for name in sys.modules if name.split(".")[0] == "paddle"]
    with pytest.raises(AttributeError, match=r"from-fluid\.md"):
        cf.While  # noqa: B018


def test_shuffle_batch_changes_its_order_each_step_and_passes_gradients_back(place):
    x = fluid.layers.data("x", [2, 1], stop_gradient=False)
    shuffled = fluid.contrib.layers.shuffle_batch(x)
    fluid.append_backward(fluid.layers.reduce_sum(fluid.layers.square(shuffled)))
    exe, values = fluid.Executor(place), np.arange(20, dtype="float32").reshape(10, 2, 1)
    exe.run(fluid.default_startup_program())
    first, second = (exe.run(None, {"x": values}, [shuffled, "x@GRAD"]) for _ in range(2))
    assert first[0].shape == values.shape
    assert sorted(first[0].ravel()) == sorted(second[0].ravel()) == list(range(20))
    assert first[0].tolist() != second[0].tolist()
    np.testing.assert_array_equal(first[1], 2 * values)


def test_set_gradient_clip_is_for_the_listed_parameters_and_comes_before_minimize(place):
    clip, zero = fluid.clip, fluid.initializer.Constant()
    weights = [fluid.layers.create_parameter([1], "float32", n, None, False, zero) for n in "abc"]
    clip.set_gradient_clip(clip.GradientClipByValue(0.5), ["a"])
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(0.25), ["b"])
    with pytest.raises(ValueError, match="has another clip_norm"):
        clip.set_gradient_clip(clip.GradientClipByGlobalNorm(9), ["c"])
    fluid.optimizer.SGD(1).minimize(fluid.layers.sum(weights))
    with pytest.raises(ValueError, match="before minimize"):
        clip.set_gradient_clip(clip.GradientClipByValue(1))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    assert np.ravel(exe.run(fetch_list=weights)).tolist() == [-0.5, -0.25, -1]
