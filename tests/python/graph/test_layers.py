import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import initializer, layers
from values import new_rows, normal_draws, read_tensor


@pytest.mark.parametrize(("padding_idx", "expected"), [(None, 2), (-1, 0), (1, 0), (0, 2)])
def test_a_fixed_tables_padding_counts_from_the_end(place, padding_idx, expected):
    ids = layers.data("ids", [1], dtype="int64")
    rows = layers.embedding(ids, [2, 1], padding_idx=padding_idx, param_attr="w")
    [found] = models.started(place).run(feed={"ids": [[1]], "w": [[1], [2]]}, fetch_list=[rows])
    assert found.tolist() == [[expected]]


@pytest.mark.parametrize(("padding_idx", "expected"), [(None, 5), (-1, 0), (2**64 - 1, 0), (0, 5)])
def test_a_growing_tables_padding_is_a_literal_key(place, padding_idx, expected):
    keys = layers.data("keys", [1], dtype="int64")
    attr = fluid.ParamAttr("w", initializer.Constant(5))
    rows = layers.sparse_embedding(keys, 1, param_attr=attr, padding_idx=padding_idx)
    exe = models.started(place)
    assert exe.run(feed={"keys": [[-1]]}, fetch_list=[rows])[0].tolist() == [[expected]]
    assert fluid.global_scope().find_var("w").get_selected_rows().rows() == [-1] * bool(expected)


def test_lookups_have_their_declared_rank_whatever_is_fed():
    ids = fluid.data("ids", [None, None], "int64")
    rows = [layers.sparse_embedding(ids, 3), fluid.embedding(ids, [9, 3])]
    assert [variable.shape for variable in rows] == [(-1, -1, 3)] * 2
    found = models.started(fluid.CPUPlace()).run(feed={"ids": [[1], [2]]}, fetch_list=rows)
    assert [array.shape for array in found] == [(2, 1, 3)] * 2


def test_a_shared_table_keeps_its_first_initializer():
    a, b = (layers.data(name, [1], dtype="int64") for name in "ab")
    layers.sparse_embedding(a, 1, param_attr=fluid.ParamAttr("w", initializer.Constant(4)))
    rows = layers.sparse_embedding(b, 1, param_attr="w")
    assert models.started(fluid.CPUPlace()).run(None, {"a": [1], "b": [2]}, [rows])[0] == 4


def test_seeds_come_from_the_program_and_the_name():
    def first_rows(random_seed, seed=0):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            fluid.default_main_program().random_seed = random_seed
            keys = layers.data("keys", [1], dtype="int64")
            uniform = initializer.Uniform(seed=seed) if seed else None
            attrs = [fluid.ParamAttr(name, uniform) for name in "ab"]
            rows = [layers.sparse_embedding(keys, 64, param_attr=attr) for attr in attrs]
            return [
                r.tolist() for r in models.started(fluid.CPUPlace()).run(None, {"keys": [1]}, rows)
            ]

    a, b = first_rows(0)
    assert a != b
    assert 0.009 < np.abs(a).max() <= 0.01
    assert first_rows(0) == [a, b]
    assert first_rows(1)[0] != a
    assert first_rows(0, seed=5)[0] == first_rows(1, seed=5)[1]


def test_initializers_have_their_distributions(place):
    chosen = {
        "xavier": (None, 0, np.sqrt(2 / 500)),
        "xavier_normal": (initializer.Xavier(uniform=False, fan_in=700), 0, np.sqrt(2 / 1000)),
        "normal": (initializer.Normal(3, 2), 3, 2),
        "truncated": (initializer.TruncatedNormal(3, 2), 3, 2 * 0.8796),
        "msra": (initializer.MSRA(), 0, np.sqrt(2 / 200)),
        "msra_normal": (initializer.MSRA(uniform=False, fan_in=50), 0, np.sqrt(2 / 50)),
        "uniform": (initializer.Uniform(1, 2), 1.5, np.sqrt(1 / 12)),
    }
    for name, (how, _, _) in chosen.items():
        layers.create_parameter([200, 300], "float32", name, default_initializer=how)
    models.started(place)
    for name, (_, mean, deviation) in chosen.items():
        assert read_tensor(name).mean() == pytest.approx(mean, abs=deviation / 50)
        assert read_tensor(name).std() == pytest.approx(deviation, rel=0.02)


def test_a_filters_fans_count_its_window(place):
    for how in (initializer.Xavier(), initializer.MSRA()):
        layers.create_parameter([40, 10, 3, 5], "float32", type(how).__name__, None, False, how)
    models.started(place)
    assert read_tensor("Xavier").max() == pytest.approx(np.sqrt(6 / (150 + 600)), rel=0.01)
    assert read_tensor("MSRA").max() == pytest.approx(np.sqrt(6 / 150), rel=0.01)


@pytest.mark.parametrize(
    ("how", "limit"), [(initializer.Normal, np.inf), (initializer.TruncatedNormal, 2)]
)
def test_a_table_draws_normal_rows_also_after_a_checkpoint(target, tmp_path, how, limit):
    keys = layers.data("keys", [1], dtype="int64")
    rows = layers.sparse_embedding(keys, 9, param_attr=how(1, 0.5, seed=7))
    exe = models.started(target)
    [before] = exe.run(feed={"keys": np.arange(-20, 0)}, fetch_list=[rows])
    fluid.io.save_checkpoint(exe, tmp_path)
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_checkpoint(exe, tmp_path)
        [after] = exe.run(feed={"keys": np.arange(20)}, fetch_list=[rows])
    expected = 1 + 0.5 * normal_draws(7, range(-20, 20), 9, limit)
    assert np.vstack([before, after]).tobytes() == expected.astype(np.float32).tobytes()


def test_new_rows_match_their_golden_values_to_the_bit(target):
    keys = [0, -1, 2**63 - 1]
    attr = initializer.Uniform(-0.01, 0.01, seed=7)
    rows = layers.sparse_embedding(layers.data("keys", [1], dtype="int64"), 2, param_attr=attr)
    [found] = models.started(target).run(feed={"keys": keys}, fetch_list=[rows])
    assert found.tobytes() == new_rows(7, keys, 2, -0.01, 0.01).astype(np.float32).tobytes()
    golden = [
        [0.009003227, 0.007593739],
        [0.000168849, -0.0061065485],
        [-0.0018021824, -0.008607483],
    ]
    assert found.tobytes() == np.array(golden, np.float32).tobytes()


def test_hash_keys_matches_its_golden_values_in_every_form():
    pa = pytest.importorskip("pyarrow")
    golden = [8788928877496017171, 5505776521080710605, 6898894438853804384]
    texts = ["", "42", "Málaga"]
    for values in (
        texts,
        [b"", 42, "Málaga".encode()],
        np.array(texts),
        pa.array(["skipped", *texts]).slice(1),
        pa.chunked_array([texts[:1], texts[1:]]),
        pa.array(texts).dictionary_encode(),
    ):
        assert fluid.hash_keys("user", values).tolist() == golden
    assert fluid.hash_keys("user", pa.array([42])).tolist() == golden[1:2]
    assert fluid.hash_keys("user", np.array([[42], [42]])).tolist() == [golden[1:2]] * 2
    assert fluid.hash_keys("item", texts)[1] != golden[1]
    assert fluid.hash_keys("user", []).shape == (0,)
    for values in ([1.0], [None], "one string", pa.array([1.5]), pa.array(["a", None])):
        with pytest.raises((TypeError, ValueError)):
            fluid.hash_keys("user", values)


def test_hash_keys_spells_any_integer_in_decimal_and_reads_pandas():
    pd = pytest.importorskip("pandas")

    def keys(values):
        return fluid.hash_keys("user", values).tolist()

    for integers in (
        np.int64([-(2**63), 2**63 - 1]),
        np.uint64([2**64 - 1]),
        np.arange(9000, dtype="i2"),
    ):
        texts = [str(integer) for integer in integers]
        forms = integers, integers.tolist(), list(integers), pd.Series(integers), pd.Series(texts)
        assert all(keys(form) == keys(texts) for form in forms)
    for values in (["a", True], pd.Series(["a", None]), pd.Series([1, None], dtype="Int64")):
        with pytest.raises(TypeError, match="but value "):
            keys(values)


def test_a_program_prints_readably():
    rows = layers.embedding(layers.data("ids", [1], dtype="int64", lod_level=1), [9, 2], True)
    fluid.optimizer.SGD(0.1).minimize(layers.mean(rows))
    lines = [line.strip() for line in str(fluid.default_main_program()).splitlines()]
    expected = [
        "variables:",
        "ids: LoDTensor int64[-1, 1] lod_level=1",
        "embedding_0.w_0: LoDTensor float32[9, 2] parameter",
        "embedding_0.w_0@GRAD: SelectedRows float32[9, 2]",
        "forward:",
        "embedding_0.tmp_0 = lookup_table(Ids=ids, W=embedding_0.w_0, is_sparse=true)",
        "backward:",
        "optimize:",
    ]
    assert [line for line in lines if line in expected] == expected


def test_an_executor_notices_when_the_program_or_the_scope_changes():
    weight = layers.create_parameter([1], "float32", "w", is_bias=True)
    exe = models.started(fluid.CPUPlace())
    kid = fluid.global_scope().new_scope()
    assert exe.run(fetch_list=[weight], scope=kid) == [0]
    kid.var("w").get_tensor().set(np.float32([5]), fluid.CPUPlace())
    assert exe.run(fetch_list=[weight], scope=kid) == [5]
    layers.sums([weight, weight], out=weight)
    assert exe.run(fetch_list=[weight], scope=kid) == [10]
    fluid.global_scope().drop_kids()
    assert exe.run(fetch_list=[weight], scope=kid) == [0]


def test_fluids_inert_attributes_are_accepted():
    op = fluid.op.Operator(
        "lookup_table", W="w", Ids="i", Out="o", remote_prefetch=True, epmap=["host:1"], op_role=0
    )
    assert repr(op) == "o = lookup_table(Ids=i, W=w)"


@pytest.mark.large
def test_a_table_of_more_than_two_to_the_31_elements(place):
    last = 2**24 + 5
    attr = fluid.ParamAttr(initializer=initializer.Constant(1))
    ids = layers.data("ids", [1], dtype="int64")
    rows = layers.embedding(ids, [last + 1, 128], is_sparse=True, param_attr=attr)
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(1).minimize(layers.reduce_sum(rows))
    exe = models.started(place)
    exe.run(feed={"ids": [last, last, 0]})
    [found] = exe.run(test, {"ids": [last, 5, last - 1, 0]}, [rows])
    assert found.tolist() == [[value] * 128 for value in (-1, 1, 1, 0)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_operators_take_variables_and_numbers_on_either_side(place, dtype):
    def formula(x, y):
        return (1 - x) * (y + 0.123456789012) / 3 - 2 / y + np.float32(2) * -x + (x - 4) / y * 0.1

    x, y = np.array([[1.5], [-2]], dtype), np.array([[3], [0.5]], dtype)
    out = formula(*(layers.data(name, [1], dtype=dtype) for name in "xy"))
    [result] = fluid.Executor(place).run(feed={"x": x, "y": y}, fetch_list=[out])
    np.testing.assert_allclose(result, formula(x, y), 8 * np.finfo(dtype).eps)
    with pytest.raises(TypeError, match="a variable or a number, not '1'"):
        out + "1"


@pytest.mark.parametrize("function", ["exp", "tanh"])
def test_exp_and_tanh_are_within_three_units_in_the_last_place(target, function):
    x = np.append(np.arange(0, 2**32, 4099), [0x7F800000, 0xFF800000])  # And both infinities.
    x = x.astype(np.uint32).view(np.float32)
    out = getattr(layers, function)(layers.data("x", [-1]))
    with np.errstate(all="ignore"):
        expected = getattr(np, function)(x.astype(np.float64)).astype(np.float32)
    [result] = fluid.Executor(target).run(feed={"x": x}, fetch_list=[out])
    np.testing.assert_array_equal(np.isnan(result), np.isnan(x))
    np.testing.assert_array_max_ulp(result[~np.isnan(x)], expected[~np.isnan(x)], 3)


def test_topk_breaks_ties_to_the_left_and_accuracy_counts_its_guesses(place):
    x = layers.data("x", [4])
    correct, total = (x.block.create_var() for _ in range(2))
    share = layers.accuracy(x, layers.data("y", [1], dtype="int64"), 2, correct, total)
    feed = {"x": [[1, 5, 5, 5], [0, 7, np.nan, 1]], "y": [3, 1]}
    results = fluid.Executor(place).run(None, feed, [layers.topk(x, 2)[1], share, correct, total])
    assert [result.tolist() for result in results] == [[[1, 2], [2, 1]], [0.5], [1], [2]]


def test_corners_of_cast_cosine_and_softmax_stay_finite(place):
    x = layers.data("x", [3], stop_gradient=False)
    loss, chances = layers.softmax_with_cross_entropy(
        layers.data("logits", [3]), layers.data("y", [1], dtype="int64"), return_softmax=True
    )
    cosine = layers.cos_sim(x, chances)
    fluid.append_backward(layers.mean(cosine))
    whole = layers.cast(layers.data("wild", [-1]), "int32")
    feed = {"x": [[0, 0, 0]], "logits": [[0, -np.inf, 0]], "y": [0], "wild": [np.nan, 1e30, -1.9]}
    results = fluid.Executor(place).run(None, feed, [loss, chances, cosine, "x@GRAD", whole])
    expected = [np.log(2), 0.5, 0, 0.5, 0, 0, 0, 0, 0, 2**31 - 1, -1]
    np.testing.assert_allclose(np.concatenate([r.ravel() for r in results]), expected, 1e-6)


def test_clipping_a_selected_rows_merges_it(place):
    kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
    out = layers.clip(layers.data("g", [5, 1], False, type=kind), -1, 1)
    given = fluid.core.SelectedRows([3, 1, 3], 5)
    given.get_tensor().set(np.float32([[2], [2], [-1.5]]), place)
    [rows] = fluid.Executor(place).run(None, {"g": given}, [out], return_numpy=False)
    assert (rows.rows(), np.array(rows.get_tensor()).tolist()) == ([1, 3], [[1], [0.5]])


def test_to_dot_draws_each_use_and_keeps_names_as_text():
    layers.relu(layers.data('a"b\\N&lt;', [2]), name="r")
    assert fluid.default_main_program().to_dot().splitlines() == [
        "digraph program {",
        r'  var0 [label="a\"b\\N&amp;lt;\nfloat32[-1, 2]"];',
        r'  var1 [label="r.tmp_0\nfloat32[-1, 2]"];',
        '  op0 [label="relu", shape=box];',
        '  var0 -> op0 [label="X"];',
        '  op0 -> var1 [label="Out"];',
        "}",
    ]
