"""Layers that see more than one row, in a job whose ranks have unequal parts or none."""

import pytest

import sparsefluid as fluid
from sparsefluid import layers

from ..model import Model, assert_same


def normalized(rows):
    images = layers.reshape(layers.batch_norm(rows, act="tanh"), [-1, 1, 3, 1])
    images = layers.batch_norm(layers.conv2d(images, 2, (2, 1), bias_attr=False))
    return layers.sequence_pool(layers.fc(layers.pool2d(images, (2, 1)), 2), "sum")


def recurrent(rows):
    states = layers.dynamic_gru(rows, 1, is_reverse=True)
    return layers.sequence_last_step(
        layers.dynamic_lstm(layers.fc(states, 4), 4, dtype="float64")[0]
    )


def looped(rows, of_step=lambda x: x):
    padded, _ = layers.sequence_pad(rows, layers.zeros([1], "float64"), 3)
    padded = layers.slice(padded, [1], [0], [layers.fill_constant([1], "int32", 3)])
    assert padded.shape[1] == -1
    rnn = layers.StaticRNN()
    with rnn.step():
        row = rnn.step_input(layers.transpose(padded, [1, 0, 2]))
        state = rnn.memory(shape=[-1, 2], batch_ref=row)
        new = of_step(layers.fc([row, state], 2, act="tanh"))
        rnn.update_memory(state, new)
        rnn.step_output(new)
    return layers.reduce_sum(rnn(), 0)


def model_with(encode):
    class WithLayer(Model):
        @staticmethod
        def _forward(*options):
            logit = Model._forward(*options)
            bag = fluid.default_main_program().global_block().var("bag")
            rows = layers.sparse_embedding(bag, 3, param_attr="growing", dtype="float64")
            return logit + layers.fc(encode(rows), 1)

    return WithLayer


@pytest.mark.parametrize("encode", [normalized, recurrent, looped])
def test_a_job_learns_what_one_process_does(place, encode):
    job, alone = (model_with(encode)(place, is_sharded) for is_sharded in (True, False))
    assert job.train(range(3)) == pytest.approx(alone.train(range(3)), 1e-9)
    assert_same(job.state(), alone.state())


def test_a_loop_cannot_sum_over_the_ranks(place):
    model = model_with(lambda rows: looped(rows, lambda x: x - layers.mean(x)))
    with pytest.raises(fluid.Error, match="the mean in its step needs the other ranks"):
        model(place, True)
