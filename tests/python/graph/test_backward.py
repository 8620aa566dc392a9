import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from sparsefluid.initializer import Constant
from values import Rows, as_feed, assert_close, read

VarType = fluid.core.VarDesc.VarType


def weighted_total(x, weights):
    return layers.reduce_sum(layers.elementwise_mul(x, fluid.data(weights, [None, 1])))


@pytest.mark.parametrize("kind", ["growing", "sparse", "dense"])
def test_the_partial_gradients_of_a_shared_table_are_joined_by_sum(place, kind):
    def look_up(name):
        ids = layers.data(name, [1], dtype="int64")
        if kind == "growing":
            return layers.sparse_embedding(ids, 1, param_attr="w", padding_idx=0)
        return layers.embedding(ids, [4, 1], kind == "sparse", param_attr="w", padding_idx=0)

    loss = layers.sum([weighted_total(look_up("a"), "ra"), weighted_total(look_up("b"), "rb")])
    [(table, gradient)] = fluid.append_backward(loss)
    last = fluid.default_main_program().global_block().ops[-1]
    assert (last.type, last.output("Out"), len(last.input("X"))) == ("sum", ["w@GRAD"], 2)
    assert (table.name, gradient.type == VarType.SELECTED_ROWS) == ("w", kind != "dense")

    feed = {"a": [3, 0, 1], "ra": [1, 2, 4], "b": [1], "rb": [8]}
    [found] = models.started(place).run(None, feed, [gradient], return_numpy=False)
    sparse = Rows([1, 3], [[12], [1]], 0 if kind == "growing" else 4)
    assert_close(read(found), [[0], [12], [0], [1]] if kind == "dense" else sparse)


def test_a_sparse_gradient_of_a_computed_table_is_made_dense(place):
    weight = layers.create_parameter([3, 1], "float32")
    block = fluid.default_main_program().global_block()
    inputs = {"W": layers.relu(weight), "Ids": layers.data("ids", [1], dtype="int64")}
    block.append_op("lookup_table", inputs, {"Out": "rows"}, {"is_sparse": True})
    [(_, gradient)] = fluid.append_backward(layers.reduce_sum(block.var("rows")))
    feed = {"ids": [2, 0, 2], weight.name: [-1, 1, 1]}
    assert models.started(place).run(None, feed, [gradient])[0].tolist() == [[0], [0], [2]]


def test_gradients_of_selected_rows_add_by_position_and_unused_parts_get_zeros(place):
    x = layers.data("x", [10, 1], False, type=VarType.SELECTED_ROWS, stop_gradient=False)
    low, _ = layers.split_selected_rows(x, [5, 5])
    values = [layers.get_tensor_from_selected_rows(rows) for rows in (low, x)]
    fluid.append_backward(
        layers.sum([weighted_total(values[0], "a"), weighted_total(values[1], "b")])
    )
    feed = {"x": as_feed(Rows([3, 7, 3], np.ones((3, 1), np.float32), 10), place)}
    [found] = fluid.Executor(place).run(None, feed | {"a": [1, 2], "b": [10, 20, 30]}, ["x@GRAD"])
    assert_close(read(found), Rows([3, 7, 3], [[11], [20], [32]], 10))


def test_a_table_read_through_concat_rows_gets_a_sparse_gradient(place):
    table = layers.create_parameter([4, 1], "float32", default_initializer=Constant(3))
    named = layers.data("named", [4, 1], False, type=VarType.SELECTED_ROWS)
    rows = layers.concat_rows(table, named, as_selected_rows=True)
    merged = layers.get_tensor_from_selected_rows(layers.merge_selected_rows(rows))
    fluid.optimizer.SGD(1).minimize(layers.reduce_sum(merged))
    feed = {"named": fluid.core.SelectedRows([2, 0, 2], 4)}
    assert models.started(place).run(None, feed, [table])[0].ravel().tolist() == [2, 3, 1, 3]


def test_constants_get_no_gradient():
    a, b, c, unused = (layers.create_parameter([1], "float32", name) for name in "abcd")
    cut = layers.relu(c)
    cut.stop_gradient = True
    loss = layers.sum([a, b, cut])

    def trained(**options):
        copy = loss.block.program.clone().global_block().var(loss.name)
        return [parameter.name for parameter, _ in fluid.append_backward(copy, **options)]

    assert trained() == ["a", "b"]
    assert trained(no_grad_set={"a"}) == ["b"]
    assert trained(parameter_list=[a, unused]) == ["a"]
    a.trainable = False
    assert trained() == ["b"]


def test_what_cannot_be_differentiated_is_refused_and_changes_nothing():
    x = layers.data("x", [2])
    hidden = layers.fc(x, 2)
    loss = layers.mean(layers.sigmoid(hidden))
    with pytest.raises(fluid.Error, match="must be one number"):
        fluid.append_backward(hidden)
    with pytest.raises(fluid.Error, match="nothing that can be trained"):
        fluid.append_backward(layers.mean(x))

    twice = fluid.default_main_program().clone().global_block().var(loss.name)
    fluid.append_backward(twice)
    with pytest.raises(fluid.Error, match="already has a gradient"):
        fluid.append_backward(twice)

    layers.sums([hidden, x], out=hidden)
    before = str(fluid.default_main_program())
    with pytest.raises(fluid.Error, match="overwritten"):
        fluid.optimizer.SGD(1).minimize(loss)
    assert str(fluid.default_main_program()) == before
