"""However a job runs a program, it learns what one process does that fetches everything."""

import itertools

import numpy as np
import pytest

import sparsefluid as fluid
from random_programs import FETCHES, RandomModel
from sparsefluid import distributed, layers


def test_every_way_to_run_agrees_with_one_process(place, program_seed, set_flag):
    expected = RandomModel(program_seed).learn(place, "everything")
    model = RandomModel(program_seed, is_sharded=True)
    for number, (fetches, fuse) in enumerate(itertools.product(FETCHES, [False, True])):
        set_flag("fuse", fuse)
        set_flag("threads", 1 + (number // 2 + program_seed) % 2)
        for name, values in model.learn(place, fetches).items():
            np.testing.assert_allclose(
                values, expected[name], 1e-9, 1e-9, err_msg=f"{name}, {fetches}"
            )


@pytest.mark.parametrize("mean", [layers.mean, layers.reduce_mean])
@pytest.mark.parametrize("loss_is", ["ignored", "fetched", "fed"])
def test_a_mean_divides_by_the_whole_batch(place, mean, loss_is):
    zeros = fluid.ParamAttr("w", fluid.initializer.Constant())
    loss = mean(
        layers.sparse_embedding(layers.data("keys", [1], dtype="int64"), 1, param_attr=zeros)
    )
    distributed.distributed_optimizer(fluid.optimizer.SGD(6.0)).minimize(loss)
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    feed = {"keys": np.arange(distributed.rank(), 6, distributed.size())}
    feed |= {loss.name: [0.0]} if loss_is == "fed" else {}
    exe.run(feed=feed, fetch_list=[loss] if loss_is == "fetched" else [])
    own = np.array(fluid.global_scope().var("w").get_selected_rows().get_tensor())
    np.testing.assert_allclose(np.concatenate(distributed.all_gather(own)), [[-1]] * 6, 1e-6)
