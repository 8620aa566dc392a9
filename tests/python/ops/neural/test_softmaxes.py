"""What the table of cases cannot see: many tiles, growing tables, infinities and padding."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from values import Dense, Table, put, read, read_rows

from .softmaxes import tied_softmax_loss


def keys_named(name):
    return layers.data(name, [1], dtype="int64")


def tied_model(**options):
    """Returns the loss of each sample. Its query is the row of the key `seen`."""
    query = layers.sparse_embedding(keys_named("seen"), 2, param_attr="table", **options)
    return layers.tied_softmax_loss(query, "table", keys_named("next"), 0)


def started(place):
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    return exe


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize(("queries", "items"), [(1000, 1100), (3, 62_000), (4100, 5)])
def test_the_tiles_of_a_tied_loss_add_up(place, grows, queries, items):
    random = np.random.default_rng(0)
    q, w = random.normal(size=(queries, 2)), random.normal(size=(items, 2))
    keys = random.permutation(items) * 2**40 if grows else np.arange(items)
    rows = np.r_[items - 1, random.integers(items, size=queries - 1)]
    query = fluid.data("query", [-1, 2], "float64")
    query.stop_gradient = False
    kind = fluid.core.VarDesc.VarType.SELECTED_ROWS if grows else query.type
    table = query.block.create_var("w", [0 if grows else items, 2], "float64", 0, kind, True)
    losses = layers.tied_softmax_loss(query, table, keys_named("label"))
    fluid.append_backward(layers.reduce_sum(losses))
    put(fluid.global_scope(), place, w=Table(keys, w) if grows else w)
    feed, fetches = {"query": q, "label": keys[rows]}, [losses, "query@GRAD", "w@GRAD"]
    ours = map(read, fluid.Executor(place).run(None, feed, fetches, return_numpy=False))

    slopes = np.exp(q @ w.T)
    slopes /= slopes.sum(1, keepdims=True)
    expected = -np.log(slopes[np.arange(queries), rows, None])
    slopes[np.arange(queries), rows] -= 1
    order = np.argsort(keys)
    for actual, values in zip(ours, (expected, slopes @ w, (slopes.T @ q)[order]), strict=True):
        np.testing.assert_allclose(actual.values, values, 1e-9, 1e-12)
    assert not grows or (actual.ids == keys[order]).all()


@pytest.mark.parametrize("options", [{}, {"dtype": "float16"}, {"memory_limit": "1MB"}], ids=str)
def test_a_tied_loss_admits_its_labels_and_learns_them(place, options):
    losses = tied_model(**options)
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Adam(0.2).minimize(layers.mean(losses))
    exe = started(place)
    for _ in range(40):
        (last,) = exe.run(feed={"seen": [7, 8, 8], "next": [-5, 2**62, 0]}, fetch_list=[losses])
    assert last.max() < 0.1

    (unseen,) = exe.run(test, {"seen": [7], "next": [99]}, [losses])
    table = read_rows("table")
    assert table.ids.tolist() == [7, 8, -5, 2**62]
    expected = tied_softmax_loss(
        Dense(table.values[:1]), Table(table.ids, table.values), Dense([99])
    )
    np.testing.assert_allclose(unseen, expected.values, 1e-5)


def test_a_tied_loss_resumes_from_a_checkpoint_to_the_bit(place, tmp_path):
    losses = tied_model()
    fluid.optimizer.Adam(0.2).minimize(layers.mean(losses))
    exe, feed = started(place), {"seen": np.arange(60), "next": np.arange(60)[::-1] + 9}
    exe.run(feed=feed)
    fluid.io.save_checkpoint(exe, tmp_path)
    unbroken = [exe.run(feed=feed, fetch_list=[losses]) for _ in range(3)]
    fluid.io.load_checkpoint(exe, tmp_path)
    resumed = [exe.run(feed=feed, fetch_list=[losses]) for _ in range(3)]
    np.testing.assert_array_equal(resumed, unbroken)


def test_keys_that_come_after_a_tied_loss_get_no_gradient_from_it(place):
    loss = layers.mean(tied_model())
    layers.sparse_embedding(keys_named("later"), 2, param_attr="table")
    fluid.append_backward(loss)
    feed = {"seen": [1], "next": [2], "later": [3]}
    (gradient,) = started(place).run(feed=feed, fetch_list=["table@GRAD"])
    assert (gradient.rows(), read_rows("table").ids.tolist()) == ([1, 2], [1, 2, 3])


def test_a_tied_loss_does_not_train_a_table_that_evicts(place):
    fluid.optimizer.SGD(1).minimize(layers.mean(tied_model(ttl_steps=3)))
    with pytest.raises(fluid.Error, match="has ttl_steps or max_keys"):
        started(place).run(feed={"seen": [1], "next": [2]})
    assert len(read_rows("table").ids) == 0


def test_attention_never_reads_padded_keys(place):
    q, kv = fluid.data("q", [-1, 4]), fluid.data("kv", [-1, 3, 4])
    q.stop_gradient = kv.stop_gradient = False
    out = layers.attention(q, kv, kv, 2, key_lengths=keys_named("lengths"))
    fluid.append_backward(layers.reduce_sum(out))
    rows = np.full((2, 3, 4), np.nan, np.float32)
    rows[0, 0] = [1, 2, 3, 4]
    feed = {"q": np.ones((2, 4), np.float32), "kv": rows, "lengths": [1, 0]}
    out, of_q, of_kv = fluid.Executor(place).run(None, feed, [out, "q@GRAD", "kv@GRAD"])
    np.testing.assert_allclose(out, [[1, 2, 3, 4], [0, 0, 0, 0]], 1e-6)
    np.testing.assert_allclose(of_q, 0, atol=1e-5)
    np.testing.assert_allclose(of_kv, ~np.isnan(rows), atol=1e-5)


def test_a_nan_spoils_only_its_own_sequence(place):
    x = layers.data("x", [2], lod_level=1)
    rows = np.float32([[1, 2], [np.nan, 0], [3, 4]])
    out = layers.attention(x, x, layers.fill_constant([3, 1], "float32", 5))
    (out,) = fluid.Executor(place).run(None, {"x": (rows, [0, 2, 3])}, [out], return_numpy=False)
    np.testing.assert_allclose(np.array(out).ravel(), [np.nan, np.nan, 5], 1e-6)


def test_logarithms_are_exact_from_subnormals_to_infinity(target):
    chances = np.float32([*np.geomspace(1e-44, 3e38, 500), *np.linspace(0.5, 2, 500), np.inf])
    logits = np.linspace(-80, 80, len(chances), dtype=np.float32)
    p, x = layers.data("p", [1]), layers.data("x", [1])
    fetches = [
        layers.cross_entropy(p, x * 0 + 1, soft_label=True),
        layers.sigmoid_cross_entropy_with_logits(x, x * 0),
    ]
    surprises, softplus = fluid.Executor(target).run(None, {"p": chances, "x": logits}, fetches)
    np.testing.assert_allclose(surprises.ravel(), -np.log(chances.astype(float)), 4e-7)
    np.testing.assert_allclose(softplus.ravel(), np.logaddexp(0, logits.astype(float)), 6e-7)
