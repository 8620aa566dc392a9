import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from sparsefluid.initializer import Constant
from values import read_rows, read_tensor

OPTIMIZERS = {
    "sgd": lambda: fluid.optimizer.SGD(2.0),
    "adagrad": lambda: fluid.optimizer.Adagrad(0.2),
    "adam": lambda: fluid.optimizer.Adam(0.05),
}


def train(place, main, startup, loss, steps=40, size=64):
    scope, exe = fluid.Scope(), fluid.Executor(place)
    exe.run(startup, scope=scope)
    losses = [exe.run(main, models.batch(i, size), [loss], scope=scope)[0][0] for i in range(steps)]
    return losses, models.state(main, scope)


def programs():
    return fluid.default_main_program(), fluid.default_startup_program()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_program_read_from_bytes_learns_with_the_same_bits(place, optimizer):
    loss, _ = models.build(OPTIMIZERS[optimizer]())
    parsed = [fluid.Program.parse_from_string(p.serialize_to_string()) for p in programs()]
    assert [str(p) for p in parsed] == [str(p) for p in programs()]

    losses, state = train(place, *programs(), loss)
    assert losses[-1] < losses[0] / 4
    assert train(place, *parsed, loss.name) == (losses, state)
    assert str(parsed[0].clone(for_test=True)) == str(programs()[0].clone(for_test=True))


def test_large_batches_give_the_same_bits_on_any_schedule(place, schedules):
    loss, _ = models.build()
    first, second = (train(place, *programs(), loss, steps=3, size=20000) for _ in schedules())
    assert first == second


def test_every_target_agrees_with_the_cpu_to_rounding(target, set_flag):
    loss, _ = models.build(OPTIMIZERS["adagrad"]())
    theirs, _ = train(target, *programs(), loss, steps=10)
    set_flag("isa", "")
    ours, _ = train(fluid.CPUPlace(), *programs(), loss, steps=10)
    np.testing.assert_allclose(theirs, ours, rtol=1e-4)


def test_training_goes_on_when_the_scope_moves_between_places(place):
    loss, _ = models.build()
    expected, _ = train(fluid.CPUPlace(), *programs(), loss, steps=6)
    executors = [models.started(fluid.CPUPlace()), fluid.Executor(place)]
    losses = [executors[i % 2].run(None, models.batch(i), [loss])[0][0] for i in range(6)]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


def test_a_test_program_neither_grows_nor_trains_nor_needs_labels(place):
    _, score = models.build()
    exe = models.started(place)
    before, feed = models.state(), models.batch(0)
    del feed["label"]
    [scores] = exe.run(programs()[0].clone(for_test=True), feed, [score])
    assert scores.shape == (64, 1)
    assert models.state() == before


def test_an_empty_batch_has_no_loss_and_advances_only_adams_powers(place):
    loss, _ = models.build()
    exe = models.started(place)
    before = models.state()
    assert exe.run(feed=models.batch(0, size=0), fetch_list=[loss])[0] == 0
    changed = {name for name, value in models.state().items() if value != before[name]}
    assert changed == {name for name in before if "pow_acc" in name}


@pytest.mark.parametrize("lazy_mode", [False, True])
def test_adam_keeps_moving_a_row_unless_lazy(place, lazy_mode):
    ids = layers.data("ids", [1], dtype="int64")
    loss = layers.mean(layers.embedding(ids, [2, 1], is_sparse=True, param_attr="w"))
    fluid.optimizer.Adam(0.1, lazy_mode=lazy_mode).minimize(loss)
    exe = models.started(place)
    exe.run(feed={"ids": [[0]]})
    after_one = read_tensor("w")
    exe.run(feed={"ids": [[1]]})
    assert (read_tensor("w") != after_one).ravel().tolist() == [not lazy_mode, True]


def test_the_learning_rate_is_a_variable_times_each_parameters_factor(place):
    def weight(name, **options):
        return layers.create_parameter(
            [1], "float64", attr=fluid.ParamAttr(name, Constant(), **options)
        )

    rate = layers.create_global_var([1], 1.0, "float64", persistable=True, name="rate")
    weights = [
        weight("plain"),
        weight("slow", learning_rate=0.25),
        weight("frozen", trainable=False),
    ]
    fluid.optimizer.SGD(rate).minimize(layers.sum(weights))
    exe = models.started(place)
    exe.run()
    exe.run(feed={"rate": [10.0]})
    exe.run()
    assert [read_tensor(w.name)[0] for w in weights] == [-21, -5.25, 0]


def test_two_optimizers_share_one_backward_pass(place):
    weights = [layers.create_parameter([1], "float32", name, is_bias=True) for name in "ab"]
    first, second = fluid.append_backward(layers.scale(layers.sum(weights), 4))
    fluid.optimizer.SGD(1).apply_gradients([first])
    fluid.optimizer.Adagrad(1, epsilon=0).apply_gradients([second])
    assert models.started(place).run(fetch_list=weights) == [-4, -1]


def test_minimize_outside_the_guard_uses_the_parameters_startup_program():
    with fluid.program_guard(main := fluid.Program(), startup := fluid.Program()):
        weight = layers.create_parameter([1], "float32", is_bias=True)
    fluid.optimizer.SGD(1).minimize(weight)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(startup)
    assert exe.run(main, fetch_list=[weight]) == [-1]


def test_setters_on_a_table_write_through(place):
    keys = layers.data("keys", [1], dtype="int64")
    rows = layers.sparse_embedding(keys, [1000, 2], param_attr=fluid.ParamAttr("w", Constant(9)))
    exe = models.started(place)
    table = fluid.global_scope().find_var("w").get_selected_rows()
    exe.run(feed={"keys": [[4]]})
    assert (table.rows(), table.height(), table.numel()) == ([4], 0, 2)

    table.set_rows([2**64 - 1, 5])
    table.get_tensor().set(np.array([[1, 2], [3, 4]], np.float32), place)
    [found] = exe.run(feed={"keys": [[5], [4], [-1]]}, fetch_list=[rows])
    assert found.tolist() == [[3, 4], [9, 9], [1, 2]]
    assert read_rows("w").ids.tolist() == [-1, 5, 4]
