"""Using a model says how much of the input told it nothing."""

import warnings

import pytest

from ..logs import BRIEF, QUICK, RETRIEVAL, SHOP, purchases, shop, write

pa = pytest.importorskip("pyarrow")
trainer = pytest.importorskip("sparsefluid.trainer")

FORMS = {
    "dicts": lambda rows: rows,
    "Arrow": pa.Table.from_pylist,
    "other spellings": lambda rows: [{k.upper(): v for k, v in row.items()} for row in rows],
    "cells that need care": lambda rows: [row | {"tags": (row["tags"],)} for row in rows],
}


def warnings_of(call, *arguments, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", trainer.InputWarning)
        call(*arguments, **keywords)
    return " ".join(str(it.message) for it in caught)


@pytest.fixture
def ranker(train):
    train(shop(200), *SHOP, *QUICK, "--out=model")
    return trainer.load("model")


def test_predict_says_how_many_ids_are_unknown_and_values_missing(ranker, command):
    row = {"user": "1", "tags": "a", "price": 2.0}
    for form in FORMS.values():
        assert warnings_of(ranker.predict, form([row, row | {"user": "new"}] * 60)) == ""
        found = warnings_of(ranker.predict, form([row | {"user": "new", "tags": "z"}] * 3))
        assert "knows none of the 6 ids" in found or found.count("none of the 3 ids") == 2
        found = warnings_of(ranker.predict, form([row | {"user": "new"}] * 120))
        assert ("knows none of the" in found, "120" in found, "'user'" in found) == (True,) * 3
        for blank in (None, float("nan"), ""):
            found = warnings_of(ranker.predict, form([row | {"price": blank}] * 30))
            assert found == "'price' is missing in all of the 30 rows"
    candidates = [{"tags": ("a",), "price": 1}] * 200
    assert warnings_of(ranker.predict, candidates, shared={"user": "new"}) == ""

    rows = write("user,tags,price,bought\nnew,z,,1\nother,a|y,,0\n", "new.csv")
    messages = command("predict", "model", rows)[2]
    assert "unknown  2 of the 2 ids in 'user'; 2 of the 3 ids in 'tags'" in messages
    assert "missing  2 of the 2 values of 'price'" in messages
    assert "'price' is missing in all of the 2 rows" in command("evaluate", "model", rows)[2]
    assert "'price' is missing in all of the 2 rows" in warnings_of(ranker.evaluate, rows)


def test_a_column_is_idle_only_if_it_is_in_every_chunk(ranker):
    rows = 200_000
    columns = {"user": ["new"] * rows, "tags": ["a"] * rows, "price": [None] * rows}
    found = warnings_of(ranker.predict, columns)
    assert "none of the 200,000 ids in 'user'" in found
    assert "'price' is missing in all of the 200,000 rows" in found
    columns["user"][-1], columns["price"][0] = "1", 2.0
    assert warnings_of(ranker.predict, columns) == ""


def test_a_recommender_says_how_many_pairs_it_has_already(train, command):
    train(purchases(range(20)), *RETRIEVAL, *BRIEF, "--out=model")
    model, about = trainer.load("model"), "was trained on 160 of the 161 pairs"
    later = write(purchases(range(20)) + "u1,i2,,,,\n", "later.csv")
    assert about in command("evaluate", "model", later)[2]
    for option in ("--test", "--valid"):
        assert about in command("train", "data.csv", *RETRIEVAL, *BRIEF, option, later)[2]
    with pytest.warns(trainer.InputWarning, match=about):
        assert model.evaluate(later).items() >= {"pairs": 161, "known_pairs": 160}.items()
    with pytest.warns(trainer.InputWarning, match="160 of the 160 pairs"):
        assert model.evaluate("data.csv")["recall@20"] is None
    found = warnings_of(model.predict, [{"user": "a", "item": "b"}] * 2)
    assert "knows none of the 2 ids in 'user'" in found
    assert "nothing is known of 2 of the 2 users" in warnings_of(model.recommend, ["a", "b"])
    assert warnings_of(model.recommend, ["a", "u1"]) == ""


@pytest.mark.parametrize(
    ("numbered", "header"), [(True, "who,what"), (False, "user,item"), (False, "User ID,song_id")]
)
def test_a_header_is_no_row_for_a_model_that_had_none(report, command, refusal, numbered, header):
    letters = str.maketrans("" if numbered else "0123456789", "" if numbered else "abcdefghij")
    pairs = [",".join(line.split(",")[:2]) for line in purchases(range(20)).splitlines()[1:]]
    text = "\n".join([*pairs, ""]).translate(letters)
    options = "--task=retrieval", "--user=0", "--item=1", "--no-header", *BRIEF, "--out=model"
    report("train", write(text), *options)
    plain, titled = report("evaluate", "model", "data.csv"), write(f"{header}\n{text}", "t.csv")
    assert report("evaluate", "model", titled) == plain
    with pytest.warns(trainer.InputWarning):
        assert trainer.load("model").evaluate(titled) == plain
    assert command("predict", "model", titled)[1] == command("predict", "model", "data.csv")[1]

    new = write("u900,i900\n".translate(str.maketrans("90", "90" if numbered else "zy")) + text)
    if not numbered:
        assert "pass --header or --no-header" in refusal("evaluate", "model", new)
    assert report("evaluate", "model", new, *["--no-header"] * (not numbered))["rows"] == 161
