import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import distributed, layers


@pytest.mark.large
def test_messages_may_exceed_2_gb():
    """Rank 0 asks the last one for all its rows."""
    width, rows = 1 << 19, 1040
    ids, size = layers.data("ids", [1], dtype="int64"), distributed.size()
    table = fluid.ParamAttr("table", fluid.initializer.Uniform(0, 1))
    found = layers.embedding(ids, [rows * size, width], True, True, param_attr=table)
    test = fluid.default_main_program().clone(for_test=True)
    distributed.distributed_optimizer(fluid.optimizer.SGD(1)).minimize(layers.mean(found))
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    asked = np.arange(rows if distributed.rank() == 0 else 0) + rows * (size - 1)
    [answer] = exe.run(test, {"ids": asked}, [found])
    own = np.asarray(fluid.global_scope().var("table").get_tensor())
    seen = distributed.all_gather([answer.nbytes, answer[:, -9:], own[:, -9:]])
    assert seen[0][0] > 2**31
    np.testing.assert_array_equal(seen[0][1], seen[-1][2])
