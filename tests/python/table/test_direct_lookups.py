"""The calls behind PyTorch modules, without PyTorch, so that emulated CUDA runs them too."""

import numpy as np
import pytest

import sparsefluid as fluid
from native_modules import (
    MEAN,
    SUM,
    UNPOOLED,
    Array,
    Step,
    Table,
    emulated_counts,
    in_place_of_torch,
)
from sparsefluid import _native
from tables import Clicks

OPTIMIZERS = [
    _native.OptimizerSettings("rowwise_adagrad", 0.1, epsilon=1e-6, initial_state=0.5),
    _native.OptimizerSettings("adam", 0.1, epsilon=1e-6, beta1=0.9, beta2=0.99, decay=0.1),
    _native.OptimizerSettings("sgd", 0.1, decay=0.1, is_decay_decoupled=True),
]


@pytest.fixture(autouse=True)
def _own_arrays():
    with in_place_of_torch():
        yield


def handle(table):
    return fluid.core.SelectedRows._of(table.variable)


def batch_for(table, random, size, longest=3):
    """Returns the arguments, and a gradient for the result. Some bags are empty."""
    lengths = random.integers(0, 4, size)
    lengths[:1] = longest
    keys = random.zipf(1.3, size if table.pooling == UNPOOLED else lengths.sum()) % 200
    arguments = [keys.astype([np.int64, np.int32][table.width % 2])]
    if table.pooling != UNPOOLED:
        arguments.append(np.cumsum(lengths) - lengths)
    if table.pooling == SUM and table.padding is not None:
        arguments.append(random.random(len(keys)).astype(table.dtype))
    return arguments, random.normal(size=(size, table.width)).astype(table.dtype)


def step_for(place, tables, random, size, joined=False, longest=3):
    batches = [batch_for(table, random, size, longest) for table in tables]
    return Step(place, tables, *zip(*batches, strict=True), joined)


@pytest.mark.parametrize("policy", [{}, {"memory_limit": "10kB"}], ids=str)
def test_they_add_the_keys_that_a_program_would_and_read_their_rows(place, policy):
    direct, program = Clicks(place, **policy), Clicks(place, **policy)
    gradient = _native.TableGradient(direct.table._variable)
    for step in range(10):
        feeds = Clicks.batch(step)
        user, (seen, offsets) = feeds["user"].ravel(), feeds["seen"]
        kinds = (True, UNPOOLED), (True, MEAN), (False, MEAN)
        settings = [(gradient, True, grows, 0, pooling, True) for grows, pooling in kinds]
        arguments = [(user,), (seen, offsets), (seen[None],)]
        given = [tuple(Array.on(place, part) for part in its) for its in arguments]
        results = _native.ModuleLookups.of(settings, given, None).read(
            False, lambda shape, _: Array.on(place, np.empty(shape, np.float32))
        )
        rows, bags, [mean] = (result.numpy() for result in results)
        np.testing.assert_array_equal(rows, direct.table.lookup(user))
        each = np.split(direct.table.lookup(seen), offsets[1:-1])
        means = [bag.sum(0) / max(len(bag), 1) for bag in each]
        np.testing.assert_allclose(bags, means, atol=1e-6)
        np.testing.assert_allclose(mean, direct.table.lookup(seen).mean(0), atol=1e-6)
        program.train([step])
    assert list(direct.table) == list(program.table)


@pytest.mark.parametrize("settings", OPTIMIZERS, ids=lambda settings: settings.op)
@pytest.mark.parametrize("joined", [False, True])
def test_tables_that_share_a_call_learn_what_each_would_alone(target, settings, joined, set_flag):
    def tables():
        odd = (
            []
            if joined
            else [Table(target, 3, dtype="float64"), Table(target, 6, MEAN, dtype="float64")]
        )
        return [
            *(Table(target, width) for width in (4, 64, 8)),
            Table(target, 12, MEAN),
            Table(target, 5 - joined, UNPOOLED, padding=1),
            Table(target, 16, padding=2),
            Table(target, 8, stored_as="bfloat16"),
            Table(target, 4, min_count=2, max_keys=30),
            *odd,
        ]

    together, alone = tables(), tables()
    set_flag("threads", 3)
    for seed, (size, longest) in enumerate([(20, 3), (0, 0), (300, 40), (5, 1100), (20, 3)]):
        grows, random = seed != 4, np.random.default_rng(seed)
        results = step_for(target, together, random, size, joined, longest).run(settings, grows)
        random = np.random.default_rng(seed)
        expected = [
            step_for(target, [table], random, size, longest=longest).run(settings, grows)[0].numpy()
            for table in alone
        ]
        for result, its in zip(results, [np.hstack(expected)] if joined else expected, strict=True):
            np.testing.assert_array_equal(result.numpy(), its)
    assert [table.state() for table in together] == [table.state() for table in alone]


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 5], [0, -(2**63), 1]], ids=str)
def test_wrong_offsets_are_found_where_they_are(place, offsets):
    tables, keys = [Table(place, 2), Table(place, 4)], Array.on(place, np.arange(4))
    given = [(keys, Array.on(place, np.array(its))) for its in ([0, 4], offsets)]
    assert _native.ModuleLookups.of([table.settings() for table in tables], given, None) is None


def test_a_gradient_that_is_not_finite_changes_no_table_and_its_keys_can_be_taken_back(place):
    tables, random = [Table(place, width) for width in (4, 8, 2)], np.random.default_rng(0)
    step_for(place, tables, random, 4).run(OPTIMIZERS[0])
    before = [table.state() for table in tables]
    batches, gradients = zip(*(batch_for(table, random, 50) for table in tables), strict=True)
    gradients[1][0, 3] = np.inf
    with pytest.raises(fluid.Error, match="is not finite") as raised:
        Step(place, tables, batches, gradients).run(OPTIMIZERS[0])
    for table in tables:
        _native.TableHandle(table.variable).take_back_step()
    assert (raised.value.variable, [table.state() for table in tables]) == ("1", before)


@pytest.mark.cuda
@pytest.mark.parametrize("joined", [False, True])
def test_a_step_has_the_same_launches_and_waits_for_any_number_of_tables(joined):
    if emulated_counts() is None:
        pytest.skip("only the emulation counts its calls")
    place, random = fluid.CUDAPlace(0), np.random.default_rng(0)

    def calls_in_a_step(widths):
        """The tables still gain keys, but a larger first batch has left them room for those."""
        tables = [Table(place, width, MEAN) for width in widths]
        # Enough keys that a run of one could be long, which takes two more launches to rule out.
        size = 800 // len(tables)
        steps = [step_for(place, tables, random, n, joined) for n in (4 * size + 50, size, size)]
        for step in steps:
            keys, before = sum(len(handle(table)) for table in tables), emulated_counts()
            step.run(OPTIMIZERS[0])
            calls = emulated_counts() - before
        assert sum(len(handle(table)) for table in tables) > keys
        return calls.tolist()

    launches, _, waits = few = calls_in_a_step([16] * 2)
    assert calls_in_a_step([16] * 200) == calls_in_a_step([8, 16, 32, 64] * 5) == few
    assert (launches <= 22, waits <= 6) == (True, True)


def test_a_merged_gradient_has_the_sum_for_each_key_that_had_a_row(place):
    table, keys = Table(place, 2, padding=1), np.array([7, 1, -5, 7])
    given = [tuple(Array.on(place, x) for x in (keys, np.array([0, 3]), np.float32([1, 2, 3, 4])))]
    lookups = _native.ModuleLookups.of([table.settings()], given, None)
    lookups.read(False, lambda shape, _: Array.on(place, np.empty(shape, np.float32)))
    lookups.add_gradients((Array.on(place, np.float32([[1, 2], [10, 20]])),), False, [True], 0)
    table.gradient.show()
    merged = table.gradient.merged_keys().numpy().tolist(), table.gradient.shown.numpy().tolist()
    assert dict(zip(*merged, strict=True)) == {7: [41, 82], -5: [3, 6]}
