"""The work of building a program is in proportion to its size."""

import pytest

import sparsefluid as fluid
from sparsefluid import _native, layers


@pytest.fixture
def copied(monkeypatch):
    """The sizes of the lists of ops and variables that Python has asked a program for."""
    sizes = []

    def counting(method):
        def counted(*arguments):
            found = method(*arguments)
            sizes.append(len(found))
            return found

        return counted

    for name in ("ops", "ops_from", "vars"):
        monkeypatch.setattr(_native.Program, name, counting(getattr(_native.Program, name)))
    return sizes


def build(tables, lookups_each, optimizers, folder):
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        keys, names = layers.data("keys", [1], dtype="int64"), [f"w{i}" for i in range(tables)]
        rows = [layers.sparse_embedding(keys, 2, param_attr=name) for name in names * lookups_each]
        loss = layers.mean(layers.sum(rows))
        for chosen in [names] if optimizers == "one" else [[name] for name in names]:
            fluid.optimizer.Adam(0.1).minimize(loss, parameter_list=chosen)
        test, exe = fluid.default_main_program().clone(True), fluid.Executor(fluid.CPUPlace())
        fluid.io.save_inference_model(folder, [keys], [loss], exe, test, program_only=True)


@pytest.mark.parametrize(("lookups_each", "optimizers"), [(1, "one"), (2, "one"), (1, "each")])
def test_ten_times_the_tables_copy_ten_times_the_ops(copied, tmp_path, lookups_each, optimizers):
    build(20, lookups_each, optimizers, tmp_path / "few")
    few = sum(copied)
    copied.clear()
    build(200, lookups_each, optimizers, tmp_path / "many")
    assert few < sum(copied) <= 11 * few


def test_a_table_from_a_layer_that_failed_is_forgotten():
    keys = layers.data("keys", [1], dtype="int64")
    with pytest.raises(fluid.Error, match="Ids"):
        layers.sparse_embedding(layers.data("floats", [1]), 2, param_attr="w", max_keys=5)
    layers.sparse_embedding(keys, 2, param_attr="w", max_keys=7)
    with pytest.raises(ValueError, match="gave it another max_keys"):
        layers.sparse_embedding(keys, 2, param_attr="w", max_keys=5)
