"""`--task retrieval`, `recommend`, and the models that they give."""

import csv
import io
import itertools
import math
import pickle
import shutil
import signal
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from saved_files import FORMATS, flipped

from .logs import BRIEF, QUICK, RETRIEVAL, clicks, purchases, weights_in, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")

JOB = ("train", "data.csv", *RETRIEVAL, *BRIEF)
FEATURES = ("--item-features=genre,price", "--bags=genre:|", "--numeric=price")
FEATURES += ("--user-features=club", "--epochs=8")


def rows_in(text):
    return list(csv.DictReader(io.StringIO(text)))


def by_user(rows):
    found = defaultdict(list)
    for row in rows.to_pylist() if isinstance(rows, pa.Table) else rows:
        found[row["user"]].append(row["item"])
    return found


def genres_of(items):
    return {int(item[1:]) % 5 for item in items}


@pytest.fixture
def model(report):
    write(purchases())
    report(*JOB, "--out=model")
    return trainer.load("model")


def test_it_chooses_its_settings_and_beats_the_popular_items(train, command, device):
    found = train(purchases(), *RETRIEVAL, "--width=16", "--out=model", "--device", device)
    assert [found[name] for name in ("rows", "users", "items", "pairs")] == [1600, 200, 150, 1600]
    assert found["valid"]["recall@20"] > 0.75 > 0.3 > found["valid"]["popular_recall@20"]
    assert found["valid"]["ndcg@20"] > 2 * found["valid"]["popular_ndcg@20"]

    rows = rows_in(command("recommend", "model", "-k", 5, "--device", device)[1])
    assert list(rows[0]) == ["user", "rank", "item", "score"]
    assert [row["rank"] for row in rows] == list("12345") * 200
    bought = by_user(rows_in(purchases()))
    for user, items in by_user(rows).items():
        assert genres_of(items) == genres_of([user])
        assert not set(items) & set(bought[user])  # Those that were held out too.


def test_the_metrics_are_those_of_the_recommendations(model, report):
    later = purchases(range(190, 205), seed=1, each=3) + "u0,unheard of,,,,\n"
    found = report(*JOB, "--test", write(later, "later.csv"))["test"]
    assert report("evaluate", "model", "later.csv").items() >= found.items()
    assert model.evaluate("later.csv").items() >= found.items()

    bought, recalls, gains = by_user(rows_in(purchases())), [], []
    for user, items in by_user(rows_in(later)).items():
        if new := set(items) - set(bought[user]):
            hits = [item in new for item in model.recommend([user])["item"].to_pylist()]
            worth = 1 / np.log2(np.arange(2, 22))
            recalls.append(sum(hits) / len(new))
            gains.append(worth[hits].sum() / worth[: len(new)].sum())
    assert (found["recall@20"], found["ndcg@20"]) == pytest.approx(
        (np.mean(recalls), np.mean(gains))
    )


def test_an_unknown_user_gets_the_popular_items(model, command):
    counts = Counter(row["item"] for row in rows_in(purchases()))
    items = model.recommend(["nobody"], k=10)["item"].to_pylist()
    assert [counts[item] for item in items] == sorted(counts.values())[::-1][:10]

    users = write("note;USER\nx;nobody\n;u3\ny;nobody\nz;\n;=1+1\n", "users.csv")
    _, output, messages = command("recommend", "model", users, "-k", 10)
    expected = {"nobody": items, "u3": by_user(model.recommend(["u3"], 10))["u3"], "'=1+1": items}
    assert (by_user(rows_in(output)), len(rows_in(output))) == (expected, 30)
    assert "nothing is known of 2 of the 3 users" in messages
    assert "rows with no user were skipped: 1" in messages


def test_users_come_in_any_form_and_get_all_that_is_left(model):
    pd = pytest.importorskip("pandas")
    expected = model.recommend(["u1", "u2"], k=500)
    assert len(expected) == 2 * (150 - 8)
    users = ["u1", "u2"]
    for given in (
        *(np.array(users), pa.array(users), pd.Series(users), iter(users), {"User": users}),
        *(pd.DataFrame({"other": [1, 2], "user": users}), ["u1", {"user": "u2"}]),
    ):
        assert model.recommend(given, k=500) == expected
    assert (len(model.recommend([])), len(model.recommend(["u1"], items=[]))) == (0, 0)
    assert len(model.recommend(k=1)) == 200
    for users, k, message in (
        ("u1", 1, "as a list"),
        (["u1"], 0, "k must"),
        ({"a": [1]}, 1, "lacks"),
    ):
        with pytest.raises(trainer.InputError, match=message):
            model.recommend(users, k)


def test_exported_vectors_and_predict_give_the_same_scores(model, report, refusal):
    report("export", "model")
    users, items = (
        {row["id"]: row["vector"] for row in pq.read_table(f"vectors/{name}.parquet").to_pylist()}
        for name in ("user", "item")
    )
    best = model.recommend(["u7"], k=4)
    scores = {item: np.dot(users["u7"], vector) for item, vector in items.items()}
    for item in by_user(rows_in(purchases()))["u7"]:
        del scores[item]
    assert best["item"].to_pylist() == sorted(scores, key=scores.get)[::-1][:4]
    offset = float(pq.read_schema("vectors/item.parquet").metadata[b"score_offset"])
    expected = [scores[item] + offset for item in best["item"].to_pylist()]
    np.testing.assert_allclose(best["score"], expected, 1e-5)
    np.testing.assert_allclose(model.predict(best), expected, 1e-5)
    assert "is its vectors" in refusal("export", "model", "--format=onnx")


def test_similar_items_share_a_genre(model):
    with pytest.warns(trainer.InputWarning, match="known of the items .'new'"):
        found = model.similar(["i7", "new"], k=5).to_pydict()
    assert (set(found["item"]), genres_of(found["similar"])) == ({"i7"}, {2})
    assert "i7" not in found["similar"]
    assert 1 > found["score"][0] >= found["score"][-1] > 0


def test_features_place_a_new_item_and_a_new_user(train, command, device):
    catalog_only = ",fresh,g2|all,,3,\n"
    train(purchases() + catalog_only, *JOB[2:], *FEATURES, "--out=model", "--device", device)
    model = trainer.load("model", device=device)
    new = [{"item": f"n{genre}", "genre": [f"g{genre}", "all"], "price": 3} for genre in range(5)]
    assert model.recommend(["u1", "u13"], 1, items=new)["item"].to_pylist() == ["n1", "n3"]
    assert "fresh" in by_user(model.recommend(["u2"], k=23))["u2"]
    assert genres_of(model.recommend([{"user": "new", "club": "c4"}], 5)["item"].to_pylist()) == {4}

    items = write("genre,item\ng0,a\ng1,b\n", "new.csv")
    output = command(
        "recommend", "model", write("user\nu5\nu6\n", "u.csv"), "--items", items, "-k1"
    )
    assert by_user(rows_in(output[1])) == {"u5": ["a"], "u6": ["b"]}


def test_features_may_be_absent_but_not_misspelt_in_silence(train, report, command):
    write("item,genre,price\nfresh,g2|all,3\n", "catalog.csv")
    found = train(purchases(), "catalog.csv", *JOB[2:], *FEATURES, "--weight=plays", "--out=model")
    assert (found["items"], found["pairs"]) == (151, 1600)
    write("user,item,plays\nu1,i2,1\n", "plain.csv")
    assert report("train", "plain.csv", "--init-from=model")["pairs"] == 1601
    model = trainer.load("model")
    assert model.predict([{"user": "u2", "item": "fresh"}]) > model.predict(
        {"user": ["u3"], "item": ["fresh"]}
    )
    cold = [{"user": f"u{user}", "item": "n", "genre": "g1|all"} for user in range(1, 50, 5)]
    assert model.evaluate(cold)["recall@20"] > 0.5

    items = write("item,genres\nnew,g1\ni3,g3\n", "items.csv")
    misspelt = command("recommend", "model", "--items", items)[2]
    assert "error: items.csv has 'genres', but not the feature 'genre'" in misspelt
    write("item,title\nnew,g1\ni3,g3\n", items)
    _, output, messages = command("recommend", "model", "--items", items)
    assert {row["item"] for row in rows_in(output)} == {"i3"}
    assert "items ['new'], so they are left out; a new one needs a known value in" in messages


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("u1\nu2\n", ()),
        ("\ufeffUser\r\nu1\r\nu2\r\n", ()),
        (",user\n0,u1\n1,u2\n", ()),
        ("Exported today\nuser\nu1\nu2\n", ()),
        ("customer\nu1\nu2\n", ["--header"]),
        ("u1\nu2\n", ["--no-header"]),
    ],
)
def test_a_list_of_users_is_read_as_people_save_it(model, command, content, options):
    items = write("price,item\n1,i1\n1,i2\n1,i3\n", "items.csv")
    output = command("recommend", "model", write(content, "users.txt"), "--items", items, *options)
    assert by_user(rows_in(output[1])) == by_user(
        model.recommend(["u1", "u2"], items=["i1", "i2", "i3"])
    )


def test_a_request_that_is_unclear_is_refused(model, refusal):
    assert "pass --header or --no-header" in refusal(
        "recommend", "model", write("who\nu1\n", "u.csv")
    )
    assert "has no items" in refusal("recommend", "model", "--items", write("item\n", "i.csv"))
    assert ".csv, .tsv or .parquet" in refusal("recommend", "model", "--out=top.xlsx")
    with pytest.raises(trainer.InputError, match="entry 2 of the users has no 'user'"):
        model.recommend(["u1", {"id": "u2"}])


def test_weights_say_what_a_user_prefers(train):
    def preferred(first, second):
        own = [f"both,i{5 * n + g},,,,{w}" for n in range(5) for g, w in enumerate((first, second))]
        train(
            purchases() + "\n".join(own), *JOB[2:], "--weight=plays", "--out=model", "--overwrite"
        )
        items = by_user(trainer.load("model").recommend(["both"], k=500))["both"]
        assert len(items) == 140  # A weight of 0 still marks an item as seen.
        return genres_of(items[:5])

    assert (preferred(50, 0), preferred(0, 50)) == ({0}, {1})


def test_a_file_without_a_header_goes_by_numbers(train, command):
    lines = [f"{row['user'][1:]}\t{row['item'][1:]}" for row in rows_in(purchases())]
    options = "--task=retrieval", "--user=0", "--item=1", *BRIEF, "--out=model"
    assert train("\n".join(lines), *options)["rows"] == 1600
    rows = rows_in(command("recommend", "model", write("3\n4\n", "users.txt"), "-k2")[1])
    assert [(row["user"], int(row["item"]) % 5) for row in rows] == [
        *[("3", 3)] * 2,
        *[("4", 4)] * 2,
    ]
    assert trainer.load("model").recommend([3, 4], 2)["item"].to_pylist() == [
        r["item"] for r in rows
    ]


def test_pairs_can_be_held_out_by_a_file_or_a_time(report, refusal):
    write(purchases()), write(purchases(seed=1, each=1), "later.csv")
    assert report(*JOB, "--valid=later.csv")["valid"]["recall@20"] > 0.75
    assert report(*JOB, "--valid-after=price=5")["valid"]["recall@20"] < 0.1  # All are new items.
    assert report(*JOB, "--all-rows")["valid"] is None
    assert "no new one to measure on" in refusal(
        *JOB, "--valid", shutil.copy("data.csv", "valid.csv")
    )


@pytest.mark.parametrize("options", [(), FEATURES])
def test_a_stopped_run_ends_as_one_left_alone(command, report, refusal, monkeypatch, options):
    from sparsefluid.trainer._training._display import Display

    write(purchases())
    alone, steps = report(*JOB, *options, "--out=alone"), itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(Display, "step", lambda *_: next(steps) % 33 or signal.raise_signal(2))
        assert "go on with --resume" in command(*JOB, *options, "--out=stopped")[2]
    assert "differs in epochs" in refusal(*JOB, *options, "--epochs=9", "--out=stopped", "--resume")
    for _ in range(2):
        assert report(*JOB, *options, "--out=stopped", "--resume") == alone
        assert weights_in("stopped") == weights_in("alone")


def test_a_daily_update_adds_users_and_items_and_servers_follow(model, report, refusal):
    report("compact", "model", "--out=live")
    live, before = trainer.load("live"), by_user(model.recommend(["u1"], 3))["u1"]
    new_item = "".join(f"u{user},i1002,,,,\n" for user in range(2, 100, 5))
    write(purchases(range(200, 230)) + new_item + f"u1,{before[0]},,,,\n", "today.csv")
    today = "train", "today.csv", "--init-from=model", "--out=model", "--overwrite"
    found = report(*today, "--publish=live")
    assert (found["users"], found["items"], found["pairs"]) == (230, 151, 1600 + 240 + 21)
    assert report(*today, "--resume")["pairs"] == found["pairs"]
    for served in (model, live):
        version = served.version
        assert (served.refresh(), served.version > version, served.problem) == (True, True, None)
        now = by_user(served.recommend(["u1", "u203", "u197"], 23))
        assert not {before[0], *by_user(rows_in(purchases()))["u1"]} & set(now["u1"])
        assert (genres_of(now["u203"][:10]), "i1002" in now["u197"]) == ({3}, True)
    assert "--width cannot change" in refusal(*today, "--width=8")
    assert "the user of the model in --init-from is not 'club'" in refusal(*today, "--user=club")

    report("train", write(clicks()), "--label=label", *QUICK, "--out=model", "--overwrite")
    assert (model.refresh(), "another task" in model.problem) == (False, True)
    assert len(model.recommend(["u1"])) == 20


def test_a_compact_model_recommends_alike(model, report, command):
    expected = model.recommend(k=5)
    report("compact", "model", "--out=exact", "--dtype=float32")
    for other in (trainer.load("exact"), model):
        assert pickle.loads(pickle.dumps(other)).recommend(k=5) == expected
    assert report("compact", "model", "--out=small", "--min-count=8")["dropped"] > 10
    small, counts = trainer.load("small"), Counter(row["item"] for row in rows_in(purchases()))
    found = small.recommend(k=5)
    assert min(counts[item] for item in found["item"].to_pylist()) == 8
    np.testing.assert_allclose(found["score"], model.predict(found), atol=0.1)
    assert command("inspect", "small")[0] == command("inspect", "model")[0] == 0


@pytest.mark.parametrize("name", ["users.parquet", "items.parquet"])
def test_a_damaged_catalog_is_named(model, refusal, name):
    with flipped(Path("model", name), 800):
        assert name in refusal("recommend", "model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--task retrieval --user COLUMN"),
        ("--label=all", "one class; to recommend from rows that are all positive"),
        ("--task=retrieval --user=user", "needs --user COLUMN and --item COLUMN"),
        ("--label=all --user=user", "--user cannot be used without --task retrieval"),
        ("R --label=all", "--label cannot be used with --task retrieval"),
        ("R --max-keys=5", "--max-keys cannot be used with"),
        ("R --numeric=all", "name 'all' in --user-features or --item-features"),
        ("R --item-features=user", "'user' cannot be both user and item feature"),
        ("R --numeric=item", "'item' cannot be both item and number"),
        ("R --weight=none", "the weight 'none' is 0 in every row"),
        ("R --temperature=0", "temperature must be a number from 0.01"),
        ("R --rate=1e38", "diverged"),
        ("--task=retrieval --user=user --item=all", "nothing to choose"),
        ("--task=retrieval --user=user --item=blank", "no row has both"),
    ],
)
def test_mistakes_are_named(refusal, options, message):
    write("user,item,all,none,blank\n" + "".join(f"{i % 5},{i % 7},1,0,\n" for i in range(20)))
    options = options.replace("R", " ".join(RETRIEVAL))
    assert message in refusal("train", "data.csv", *options.split())


def test_a_model_of_labels_does_not_recommend(train, refusal):
    train(clicks(60), "--label=label", *QUICK, "--out=model")
    assert "--task retrieval can recommend" in refusal("recommend", "model")
    assert "--task differs" in refusal("train", "data.csv", *RETRIEVAL, "--init-from=model")


def test_a_few_pairs_are_enough():
    pairs = {"user": list("aabbc"), "item": list("xyxyx")}
    model = trainer.train(pairs, task="retrieval", user="user", item="item", progress=False)
    [only] = model.recommend().to_pylist()
    assert (only["user"], only["item"], math.isfinite(only["score"])) == ("c", "y", True)


def test_a_stored_model_recommends_what_it_did_and_trains_on(report):
    folder = shutil.copytree(FORMATS / "2/recommender", "model")
    expected = rows_in((FORMATS / "2/recommender.csv").read_text())
    found = trainer.load(folder).recommend([{"user": "new", "club": "c1"}, "u0"], 3)
    assert by_user(found) == by_user(expected)
    np.testing.assert_allclose(found["score"], [float(row["score"]) for row in expected], 1e-5)
    assert report("train", write(purchases([77])), "--init-from=model")["users"] == 11
