"""What the table of cases cannot see: further outputs, ties, infinities, tables and steps."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers

from .retrieval import search


def searcher(place, table, k, **keys):
    query = fluid.data("query", [-1, table.shape[1]], table.dtype)
    exclude = fluid.data("exclude", [-1, 1], "int64", lod_level=1)
    fetches = layers.search_top_k(query, table, k, exclude, **keys)
    exe, program = fluid.Executor(place), fluid.default_main_program().clone(for_test=True)

    def run(queries, excluded, **feed):
        offsets = np.cumsum([0, *map(len, excluded)])
        feed |= {"query": queries, "exclude": (np.concatenate(excluded), offsets)}
        return exe.run(program, feed, fetches)

    return run


@pytest.mark.parametrize(
    ("queries", "items", "k"),
    [(1, 9001, 1), (7, 9001, 20), (250, 300, 9), (3, 300, 310), (2, 9001, 1100)],
)
def test_a_search_gives_what_a_sort_does(target, schedules, queries, items, k):
    random = np.random.default_rng(0)
    # Small integers make scores that are exact, and often tie.
    query, rows = (np.float32(random.integers(-3, 4, (n, 5))) for n in (queries, items))
    query[-1] *= queries == 1
    rows[:6, 0] = [np.nan, np.nan, np.inf, -np.inf, -np.inf, -0.0]
    keys = (random.permutation(items) - 50) * 2**40
    excluded = [random.choice([*keys, 1], n) for n in random.choice([0, 3, items // 2], queries)]
    run = searcher(target, fluid.data("rows", [-1, 5]), k, keys=fluid.data("keys", [-1], "int64"))
    with np.errstate(invalid="ignore"):
        expected = search(query, rows, k, keys, excluded)
    for _ in schedules():
        np.testing.assert_equal(tuple(run(query, excluded, rows=rows, keys=keys)), expected)


@pytest.mark.parametrize(("width", "dtype"), [(37, "float32"), (40, "float32"), (18, "float64")])
def test_a_query_gets_the_same_bits_in_any_batch(target, width, dtype):
    query, rows = (np.random.default_rng(n).normal(size=(n, width)) for n in (70, 700))
    query, rows = query.astype(dtype), rows.astype(dtype)
    run, nothing = searcher(target, fluid.data("rows", [-1, width], dtype), 8), [np.zeros(0, int)]
    together = run(query, nothing * 70, rows=rows)
    np.testing.assert_allclose(together[0], -np.sort(-query @ rows.T)[:, :8], 1e-5)
    for i in (0, 7, 69):
        alone = run(query[i : i + 1], nothing, rows=rows)
        np.testing.assert_equal([part[0] for part in alone], [part[i] for part in together])


@pytest.mark.parametrize(("queries", "items"), [(2, 9001), (1030, 16_500)])
def test_a_search_finds_the_best_at_either_end_of_sorted_items(place, queries, items):
    """Each item beats all before it, or none. On a GPU, the larger case takes several rounds."""
    signs = np.resize([1.0, -1.0], (queries, 1))
    run = searcher(place, fluid.data("rows", [-1, 1], "float64"), 3)
    found = run(signs, [np.zeros(0, int)] * queries, rows=np.arange(items)[:, None] + 0.0)[1]
    np.testing.assert_array_equal(found, np.where(signs > 0, items - np.r_[1:4], np.r_[:3]))


@pytest.mark.parametrize("options", [{}, {"dtype": "float16"}, {"memory_limit": 1 << 16}], ids=str)
def test_a_growing_table_is_searched_by_its_keys(place, options, tmp_path):
    if "memory_limit" in options:
        options = options | {"spill_dir": tmp_path}
    ids = fluid.data("ids", [-1, 1], "int64")
    layers.sparse_embedding(ids, 32, param_attr="table", **options)
    run = searcher(place, ids.block.var("table"), 10)
    fluid.Executor(place).run(fluid.default_startup_program())
    random = np.random.default_rng(0)
    query, rows = (np.float32(random.integers(-3, 4, (n, 32))) for n in (3, 900))
    keys = random.integers(-(2**63), 2**63, 900)
    excluded = [keys[:400], keys[:0], keys[5:]]
    assert (run(query, excluded)[1] == -1).all()

    table = fluid.global_scope().find_var("table").get_selected_rows()
    table.assign(keys, rows)
    table.erase(keys[100:200])
    kept = np.r_[:100, 200:900]
    expected = search(query, rows[kept], 10, keys[kept], excluded)
    np.testing.assert_equal(tuple(run(query, excluded)), expected)


def test_a_table_of_several_scans_is_searched_as_one():
    ids = fluid.data("ids", [-1, 1], "int64")
    layers.sparse_embedding(ids, 1024, param_attr="table")
    run = searcher(fluid.CPUPlace(), ids.block.var("table"), 4)
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    keys, rows = np.arange(13_000)[::-1], np.zeros((13_000, 1024), np.float32)
    rows[[0, 5000, 9000, 12_999], 0] = [4, 1, 3, 2]
    fluid.global_scope().find_var("table").get_selected_rows().assign(keys, rows)
    found = run(np.ones((1, 1024), np.float32), [keys[[5000]]])[1]
    assert found.tolist() == [[12_999, 3999, 0, 1]]


def test_draws_follow_the_counts_and_their_logs_say_so(target):
    counts, draws = np.r_[0, 1, np.zeros(70, int), 16, 81, 0], 20_000
    rows = fluid.data("rows", [-1], "int64")
    fetches = layers.sample_by_count(fluid.data("counts", [75], "int64"), draws, ids=rows)
    exe = fluid.Executor(target)
    exe.run(fluid.default_startup_program())
    drawn, logs, all_logs = exe.run(feed={"counts": counts, "rows": range(75)}, fetch_list=fetches)
    expected = draws * counts**0.75 / 36
    np.testing.assert_allclose(np.exp(all_logs), expected, 1e-5)
    np.testing.assert_array_equal(logs, all_logs[drawn])
    assert (abs(np.bincount(drawn.ravel(), minlength=75) - expected) <= 4 * expected**0.5).all()


def test_draws_change_with_the_step_and_resume_from_a_checkpoint(place, tmp_path):
    counts = layers.create_global_var([1000], 1.0, "float32", persistable=True)
    drawn, _ = layers.sample_by_count(counts, 8)
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    first = exe.run(fetch_list=[drawn])[0].tolist()
    fluid.io.save_checkpoint(exe, tmp_path)
    second = exe.run(fetch_list=[drawn])[0].tolist()
    assert first != second
    with fluid.scope_guard(fluid.Scope()):
        exe.run(fluid.default_startup_program())
        fluid.io.load_checkpoint(exe, tmp_path)
        assert exe.run(fetch_list=[drawn])[0].tolist() == second


def test_in_batch_negatives_get_the_gradient_of_the_plain_softmax(target):
    query, items = (layers.data(name, [6], stop_gradient=False) for name in ("query", "items"))
    own, logs = layers.data("own", [1], dtype="int64"), fluid.data("logs", [-1])
    fused = layers.sampled_softmax(query, items, items, own, own, logs, logs, scale=3)
    logits = layers.matmul(query, items, transpose_y=True, alpha=3) - logs
    plain = layers.softmax_with_cross_entropy(logits, own)
    gap = layers.reduce_sum(layers.square(fused) - layers.square(plain))
    fluid.append_backward(gap)
    random = np.random.default_rng(0)
    feed = {name: random.uniform(-1, 1, (40, 6)).astype("f") for name in ("query", "items")}
    feed |= {"own": np.arange(40), "logs": random.normal(size=40).astype("f")}
    fetches = [fused, plain, "query@GRAD", "items@GRAD"]
    ours, theirs, *gaps = fluid.Executor(target).run(feed=feed, fetch_list=fetches)
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)
    np.testing.assert_allclose(gaps, 0, atol=1e-3)


def test_a_sampled_softmax_passes_on_nan_and_survives_a_count_of_zero(target):
    query, items = (layers.data(name, [1], stop_gradient=False) for name in ("query", "items"))
    own, logs = layers.data("own", [1], dtype="int64"), layers.data("logs", [1])
    loss = layers.sampled_softmax(query, query, items, own, layers.cast(items, "int64"), logs)
    fluid.append_backward(layers.reduce_sum(loss))
    feed = {"query": [1, np.nan], "items": [1, 2], "own": [5, 5], "logs": [-np.inf, 0]}
    results = fluid.Executor(target).run(feed=feed, fetch_list=[loss, "query@GRAD"])
    np.testing.assert_array_equal(results, [[[0], [np.nan]]] * 2)


def test_padding_takes_no_part_in_reductions(target):
    x, lengths = layers.data("x", [3], stop_gradient=False), fluid.data("lengths", [-1], "int64")
    masked = layers.masked_fill(x, 1 - layers.sequence_mask(lengths, dtype="float32"), -np.inf)
    reduced = [layers.reduce_max(masked, 1), layers.logsumexp(masked, 1)]
    fluid.append_backward(layers.reduce_sum(layers.sum(reduced)))
    feed = {"x": [[2, 2, np.nan], [1, 2, 3], [1, np.nan, 3]], "lengths": [2, 0, 3]}
    most, total, grads = fluid.Executor(target).run(feed=feed, fetch_list=[*reduced, "x@GRAD"])
    np.testing.assert_array_equal(most, [2, -np.inf, np.nan])
    np.testing.assert_allclose(total, [2 + np.log(2), -np.inf, np.nan], 1e-6)
    np.testing.assert_array_equal(grads[:2], [[1.5, 1.5, 0], [0, 0, 0]])


def test_the_layers_that_rearrange_pass_their_arguments_on(place):
    x = layers.gather(layers.data("x", [2, 3]), fluid.data("rows", [-1], "int64"))
    fetches = [*layers.split(layers.transpose(x, [0, 2, 1]), [1, -1], 1), *layers.split(x, 3)]
    values = np.arange(12, dtype="f").reshape(2, 2, 3)
    results = fluid.Executor(place).run(feed={"x": values, "rows": [1, 0]}, fetch_list=fetches)
    expected = np.split(values[::-1].swapaxes(1, 2), [1], 1) + np.split(values[::-1], 3, -1)
    np.testing.assert_equal(results, expected)


def test_a_saved_model_and_a_compact_one_search_their_table(place, tmp_path):
    query = layers.sparse_embedding(fluid.data("ids", [-1, 1], "int64"), 2, param_attr="table")
    found = layers.search_top_k(query, query.block.var("table"), 2)[1]
    exe, feed = fluid.Executor(place), {"ids": [8]}
    exe.run(fluid.default_startup_program())
    rows = np.float32([[3, 0], [1, 1], [0, 4]])
    fluid.global_scope().find_var("table").get_selected_rows().assign([7, 8, 9], rows)
    fluid.io.save_inference_model(tmp_path / "whole", ["ids"], [found], exe)
    fluid.io.save_compact_model(tmp_path / "compact", ["ids"], [found])
    with fluid.scope_guard(fluid.Scope()):
        program, _, targets = fluid.io.load_inference_model(tmp_path / "whole", exe)
        assert exe.run(program, feed, targets)[0].tolist() == [[9, 7]]
    assert fluid.io.load_compact_model(tmp_path / "compact", place).run(feed)[0].tolist() == [
        [9, 7]
    ]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_compact_model_searches_the_rows_of_its_newest_delta(place, tmp_path, dtype):
    query = fluid.data("query", [-1, 2], "float32")
    rows = layers.sparse_embedding(fluid.data("ids", [-1, 1], "int64"), 2, param_attr="table")
    scores, found = layers.search_top_k(query, rows.block.var("table"), 4)
    fluid.Executor(place).run(fluid.default_startup_program())
    table = fluid.global_scope().find_var("table").get_selected_rows()
    publisher = fluid.io.Publisher(tmp_path, ["query"], [scores, found], dtype=dtype)
    publisher.publish()
    served, feed = fluid.io.load_compact_model(tmp_path, place), {"query": np.float32([[1, 0]])}
    assert served.run(feed)[1].tolist() == [[-1] * 4]

    table.assign([7, 8, 9], np.float32([[3, 0], [1, 1], [2, 2]]))
    fluid.io.save_compact_model(tmp_path, ["query"], [scores, found], dtype=dtype)
    table.erase([7])
    table.assign([8, 10], np.float32([[5, 0], [4, 0]]))
    publisher.publish()
    assert served.refresh()
    assert fluid.io.inspect(tmp_path)["deltas"] == 1
    best, keys = served.run(feed)
    assert keys.tolist() == [[8, 10, 9, -1]]
    np.testing.assert_allclose(best, [[5, 4, 2, -np.inf]], rtol=1e-6)
