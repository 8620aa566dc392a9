"""What a recommender is given counts or is refused, and what is dropped from it is gone."""

import csv
import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from ..logs import BRIEF, RETRIEVAL, purchases, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")

LOG = "user,item,kind,brand\n" + "".join(f"u{n % 7},i{n % 5},,\n" for n in range(20))
DESCRIBED = *RETRIEVAL, *BRIEF, "--item-features=kind,brand"


def features_of(item, folder="model"):
    """Returns the factor on each of its features, by their ids."""
    ids = pq.read_table(f"{folder}/ids.parquet").to_pydict()
    texts = dict(zip(ids["key"], ids["id"], strict=True))
    [row] = [it for it in pq.read_table(f"{folder}/items.parquet").to_pylist() if it["id"] == item]
    return dict(zip(map(texts.get, row["features"]), row["factors"], strict=True))


def listed(output):
    return [(row["user"], row["item"]) for row in csv.DictReader(io.StringIO(output))]


@pytest.fixture
def model(train):
    train(purchases(range(60)), *RETRIEVAL, *BRIEF, "--out=model")
    return trainer.load("model")


@pytest.mark.usefixtures("_small_pieces")
def test_the_features_of_all_catalogs_and_rows_count(train, report):
    kinds = write("item,kind\ni1,tea\ni2,jam\n" + "i3,tea\n" * 400 + "i1,green\n", "kinds.csv")
    brands = write("item,brand\ni1,acme\ni2,zeta\n", "brands.csv")
    train(LOG, kinds, brands, *DESCRIBED, "--out=model")
    both = {"tea": 2**-0.5, "green": 2**-0.5}
    assert features_of("i1") == pytest.approx(both | {"acme": 1})
    assert (features_of("i2"), features_of("i3")) == ({"jam": 1, "zeta": 1}, {"tea": 1})

    later = write("user,item,brand\nu1,i1,other\n", "later.csv")
    report("train", later, "--init-from=model", "--out=next")
    assert features_of("i1", "next") == pytest.approx(both | {"other": 1})
    assert features_of("i2", "next") == features_of("i2")


def test_candidates_may_have_a_row_for_each_tag(train, command):
    options = "--item-features=genre", "--bags=genre:|", "--out=model"
    train(purchases(range(60)), *RETRIEVAL, *BRIEF, *options)
    model = trainer.load("model")
    expected = model.recommend(["u1"], items=[{"item": "new", "genre": "g1|g2"}])["score"]
    rows = [{"item": "new", "genre": "g1"}, {"item": "new", "genre": "g2"}]
    np.testing.assert_allclose(model.recommend(["u1"], items=rows)["score"], expected, 1e-5)
    files = write("u1\n", "u.csv"), "--items", write("item,genre\nnew,g1\nnew,g2\n", "i.csv")
    [row] = csv.DictReader(io.StringIO(command("recommend", "model", *files)[1]))
    np.testing.assert_allclose(float(row["score"]), expected, 1e-5)


def test_what_cannot_be_honoured_is_refused(model, command, refusal):
    pairs = {"user": ["u1", "u2"], "item": ["i0", "i5"]}
    for users, items, message in [
        ([{"user": "new", "history": ["i1"]}], None, "'history', which the model cannot use"),
        ([{"user": "u1", "age": 3}], None, "'age', which the model cannot use"),
        ({"user": ["u1"], "age": [3]}, None, "'age', which the model cannot use"),
        (pa.table({"user": ["u1"], "exclude": [["i1"]]}), None, "'exclude', which"),
        (pairs, None, "pairs users with new items"),
        (pa.table(pairs), None, "pairs users with new items"),
        (["u1", "u2"], pairs, "all users share one list of items"),
        (["u1", "u2"], pa.table(pairs), "all users share one list of items"),
        (["u1", "u2"], [["i0"], ["i5"]], "holds lists"),
        (["u1", "u2"], {"u1": ["i0"], "u2": ["i5"]}, "lacks"),
    ]:
        with pytest.raises(trainer.InputError, match=message):
            model.recommend(users, items=items)
    with pytest.raises(trainer.InputError, match="'in_stock', which"):
        model.similar([{"item": "i1", "in_stock": True}])

    write("user,item\nu1,i0\nu2,i5\n", "pairs.csv")
    assert "pairs users with new items" in refusal("recommend", "model", "pairs.csv")
    assert "share one list" in refusal("recommend", "model", "--items=pairs.csv")
    _, output, messages = command("recommend", "model", "data.csv")  # It asks for nothing new.
    assert set(listed(output)) == set(listed(command("recommend", "model")[1]))
    assert "ignored  ['item', 'genre'" in messages


def test_the_advice_on_files_of_users_and_items_works(model, command, refusal):
    users, expected = write("user\nu1\n", "users.csv"), {("u1", "i0"), ("u1", "i5")}
    _, output, messages = command("recommend", "model", users, "--items", write("sku\ni0\ni5\n"))
    assert (set(listed(output)), "['sku'], so they are left out" in messages) == (expected, True)
    wide = write("sku,price\ni0,1\ni5,2\n")
    assert "calls the ids 'item'" in refusal("recommend", "model", users, "--items", wide)

    spaced = users, "--items", write("item price\ni0 1\ni5 2\n")
    assert "pass --sep whitespace" in refusal("recommend", "model", *spaced)
    assert set(listed(command("recommend", "model", *spaced, "--sep=whitespace")[1])) == expected


def test_exported_popularity_is_centred_and_on_the_scale_of_the_cosine(model, report):
    report("export", "model")
    users, items = (pq.read_table(f"vectors/{name}.parquet") for name in ("user", "item"))
    queries, vectors = (np.array(its["vector"].to_pylist()) for its in (users, items))
    assert abs(vectors[:, -1].mean()) < 1e-6
    np.testing.assert_allclose(queries[:, -1], np.linalg.norm(queries[:, :-1], axis=1), 1e-5)
    pairs = {"user": [users["id"][0].as_py()] * len(items), "item": items["id"]}
    offset = float(items.schema.metadata[b"score_offset"])
    np.testing.assert_allclose(vectors @ queries[0] + offset, model.predict(pairs), atol=1e-4)


@pytest.mark.parametrize("option", ["--min-count=3", "--max-keys=150"])
def test_nothing_of_a_dropped_user_is_in_a_compact_model(train, report, command, option):
    rare = "rare-user,i1,g1,rare-club,,\nu1,rare-item,g1,c1,,\n"
    train(purchases() + rare, *RETRIEVAL, *BRIEF, "--user-features=club", "--out=model")
    report("compact", "model", "--out=small", "--dtype=float32")  # The next must leave none of it.
    report("compact", "model", "--out=small", "--dtype=float32", option, "--overwrite")
    small, whole = trainer.load("small"), trainer.load("model")
    catalog = small._opened.scorer._pairs
    ids = pq.read_table("model/ids.parquet").to_pylist()
    keys = [row["key"] for row in ids if row["id"].startswith("rare")]
    assert len(keys) == 3
    for kept in (catalog.users.keys, catalog.items.keys, catalog.users.features.values):
        assert not np.isin(keys, kept).any()
    [file] = Path("small").iterdir()
    assert b"rare-" not in file.read_bytes()
    assert "rare" not in command("recommend", "small")[1]
    found = small.recommend(k=3)
    np.testing.assert_allclose(found["score"], whole.predict(found), 1e-5)


@pytest.mark.filterwarnings("ignore:nothing is known")
@pytest.mark.parametrize("k", [1, 20, 41, 10_000])
@pytest.mark.parametrize("is_compact", [False, True])
def test_a_list_of_ids_gets_what_a_table_of_them_does(model, report, k, is_compact):
    """The list goes straight to C++, and the table is read as a file is."""
    if is_compact:
        report("compact", "model", "--out=small")
        model = trainer.load("small")
    known = model.recommend(["u0"], 10_000)["item"].to_pylist()
    for ids in (["u1"], ["u2", "new", " u1 ", "u2"], [7, np.int64(8)]):
        assert model._opened.scorer.find_quickly("user", ids, k)
        assert model.recommend(ids, k) == model.recommend({"user": ids}, k)
        for items in (known[:1], [f" {known[3]}", *known[::3]]):
            expected = model.recommend({"user": ids}, k, items={"item": items})
            assert model._opened.scorer.find_quickly("user", ids, k, items)
            assert model.recommend(ids, k, items=items) == expected
    for ids in (["i1"], ("i2", "i0"), ["new", "i1"]):
        assert model._opened.scorer.find_quickly("item", ids, k)
        assert model.similar(ids, k) == model.similar({"item": list(ids)}, k)


def outcome(call):
    """Returns the result or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except (trainer.InputError, TypeError) as error:
            result = str(error)
    return result, [str(it.message) for it in caught]


@pytest.mark.parametrize("features", [[], ["--item-features=kind"]])
def test_arrays_and_dicts_of_ids_get_what_the_reader_gives(train, monkeypatch, features):
    pd = pytest.importorskip("pandas")
    log = "Who,what,kind\n" + "".join(f"{n % 7},{n % 11},k{n % 11 % 2}\n" for n in range(30))
    train(log, "--task=retrieval", "--user=Who", "--item=what", *BRIEF, *features, "--out=model")
    model = trainer.load("model")
    scorer = model._opened.scorer
    plain = [
        *(np.array([3, 1, 3, 99], kind) for kind in ("int64", "uint8", "U", "O")),
        *(make([3, 1]) for make in (pa.array, pd.Series, pd.Index, pd.Categorical)),
        pa.chunked_array([["3"], [" 1 ", "new"]]),
        pd.Series(["new", "3.0", "[1, 2]", "a|b", "1,5", "007"]),
        [{"user": 3}, {"Who": "1"}, 2, {"user": np.int64(99)}],
        [{"user": "new"}],
    ]
    others = [
        *(np.array([3, 1], kind) for kind in ("float32", "bool", "S", "datetime64[ns]")),
        *(np.array(it) for it in (3, [], [[3, 1]], ["3", ""], [3, None], [{"user": 3}])),
        np.array([2**64 - 1], np.uint64),
        np.ma.array([3, 1], mask=[False, True]),
        pd.Series([3, None], dtype="Int64"),
        pa.array([3, None]),
        *([{"user": it}] for it in (None, "NA", 3.0, True, [3], {"id": 3}, "1.23456789012345e+18")),
        *([it] for it in ({}, {"USER": 3}, {"user": 3, "Who": 3}, {"user": 3, "k": 1})),
        [{"item": 3}, {"what": 1}],
        [{"kind": "k1"}],
    ]
    assert all(scorer.find_quickly("user", it, 3) for it in plain)
    assert not any(scorer.read_quickly("user", it) for it in others)
    calls = [
        call
        for it in plain + others
        for call in (
            partial(model.recommend, it, 3),
            partial(model.recommend, it, 3, items=it),
            partial(model.similar, it, 3),
        )
    ]
    found = list(map(outcome, calls))
    monkeypatch.setattr(scorer, "_ids_in", lambda *_: [])
    for call, quick in zip(calls, found, strict=True):
        assert quick == outcome(call), call


def test_a_list_of_ids_has_the_same_errors_and_warnings(model):
    for ids in (["u1", ""], ["NA"], [None]):
        with pytest.raises(trainer.InputError, match="of the users has no 'user'"):
            model.recommend(ids)
    with pytest.raises(trainer.InputError, match="too large to hold an id"):
        model.recommend(["1.2345678901234567e+18"])
    with pytest.warns(trainer.InputWarning, match="2 of the 2 users"):
        model.recommend(["new", "newer"])
    with pytest.warns(trainer.InputWarning, match=r"the items \['new'\]"):
        model.similar(["i1", "new"])


def test_threads_share_a_recommender(model):
    def lists(k):
        return model.recommend(["u1", "u2"], k)

    sizes = [1 + n % 7 for n in range(200)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lists, sizes))
    expected = {k: model.recommend({"user": ["u1", "u2"]}, k) for k in set(sizes)}
    assert found == [expected[k] for k in sizes]
