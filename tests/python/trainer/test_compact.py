"""The C++ scorer behind `predict`, compact models, and runs that publish."""

import collections
import csv
import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from saved_files import FORMATS

from .logs import BRIEF, EVERY_KIND, QUICK, RETRIEVAL, SHOP, every_kind, purchases, shop, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")

DATA = Path(__file__).parents[4] / "shared/data"
MODELS = ["lr", "fm", "fwfm", "deepfm", "dcn"]
ROWS = list(csv.DictReader(io.StringIO(shop(100, seed=1, users=60))))


def by_its_program(folder, table):
    from sparsefluid.trainer._models._saved import SavedModel
    from sparsefluid.trainer._using._scorer import ProgramScorer

    scorer = SavedModel.read(Path(folder), lambda saved: ProgramScorer.of(saved, "cpu"))
    return scorer.predict(table, {}).values


@pytest.mark.parametrize("model", MODELS)
def test_the_scorer_computes_the_saved_program(model, set_flag):
    from sparsefluid import _native

    rows, new = every_kind(300), every_kind(150, seed=1)
    options = {"model": model, "hidden": [150, 7], "width": 20, **EVERY_KIND}
    served = trainer.train(rows, "score" if model == "dcn" else "y", out="model", **options)
    write("".join(f"{i % 2} {i % 7}:0.5 {9 + i % 3}:{i % 5}\n" for i in range(99)), "a.libsvm")
    valued = trainer.train("a.libsvm", model=model, epochs=3, out="valued", progress=False)
    items = [{"features": "1:2 10:-1 77:1"}, {"features": ""}, {"features": ["3:1"] * 70}]
    for isa in _native.supported_isas():
        set_flag("isa", isa)
        scores = served.predict(new)
        assert scores.std() > 0.01
        np.testing.assert_allclose(scores, by_its_program("model", new), 1e-5, 1e-6)
        np.testing.assert_allclose(valued.predict(items), by_its_program("valued", items), 1e-4)
        assert [served.predict([row]).item() for row in new[:9]] == scores[:9].tolist()


def test_dicts_arrow_and_shared_cells_give_the_same_bits():
    model = trainer.train(
        write(shop()), "bought", numeric="price", bags={"tags": "|"}, epochs=3, progress=False
    )
    users = [3, 3.0, "3", " 3.0", None, float("nan"), True, 2**70, np.int8(3), np.float64(3), 1e-7]
    prices = [2, 2.0, 1.125, "2,5", None, float("nan"), True, "NA", np.float32(2.5), 1e90, -0.0]
    tags = ["a|b", ["a", "b"], ["a|b", None], ("a",), [], None, [1.0, True], "", " c ", [["a"]], 7]
    for cells in zip(users, prices, tags, strict=True):
        row = dict(zip(("user", "price", "tags"), cells, strict=True)) | {"day": 1, "count": 2}
        expected = model.predict({name: [cell] for name, cell in row.items()}).tolist()
        assert model.predict([row]).tolist() == expected, row
        for name in ("user", "price", "tags"):
            rest = {other: cell for other, cell in row.items() if other != name}
            for table in ([rest] * 2, {other: [cell] * 2 for other, cell in rest.items()}):
                for spelt in (name, name.upper()):
                    assert model.predict(table, shared={spelt: row[name]}).tolist() == expected * 2
    for table in (ROWS, pa.Table.from_pylist(ROWS)):
        with pytest.raises(trainer.InputError, match="'user' is shared, but the table has"):
            model.predict(table, shared={"user": 1})
    with pytest.raises(trainer.InputError, match=r"the number 'price' in data row 1 .* is 'dear'"):
        model.predict([rest | {"price": "dear", "tags": ""}])
    row = {"user": 1, "price": 2, "tags": "a", "day": 1, "count": 2}
    for table, shared, message in [
        ([row, row | {"user": {"id": 1}}], None, "'user' must hold values, and not objects"),
        ([{}, {}], row, "at least one feature must differ"),
        ([row], {"usr": 1}, "'usr' is shared, but is no feature"),
        ([row | {"user": "\ud800"}], None, "'user' has text that is not Unicode"),
        (row, None, "put it in a list"),
    ]:
        with pytest.raises(trainer.InputError, match=message):
            model.predict(table, shared=shared)
    with pytest.warns(trainer.InputWarning, match="knows none of the 100 ids in 'user'"):
        model.predict([row | {"user": f"u{row['user']}"} for row in ROWS])


@pytest.mark.parametrize(("dtype", "error"), [("float32", 0), ("float16", 1e-3), ("int8", 1e-2)])
def test_commands_take_a_compact_model(train, report, command, dtype, error):
    keys = train(shop(), *SHOP, *QUICK, "--model=deepfm", "--out=model")["keys"]
    found = report("compact", "model", "--out=small", "--dtype", dtype)
    assert (found["keys"], found["dtype"], found["version"]) == (keys, dtype, 1)
    whole, small = (report("evaluate", folder, "data.csv") for folder in ("model", "small"))
    assert (small["unseen"], small["auc"]) == (whole["unseen"], pytest.approx(whole["auc"], error))
    scores = [
        np.float64(command("predict", f, "data.csv")[1].split()[1:]) for f in ("model", "small")
    ]
    np.testing.assert_allclose(*scores, 0, error)
    status, output, _ = command("inspect", "small")
    assert (status, f"{dtype}[{keys}, 17]" in output) == (0, True)

    served = trainer.load("small", verify=True)
    served.save("copy")
    for twin in (pickle.loads(pickle.dumps(served)), trainer.load("copy")):
        assert twin.predict(ROWS).tolist() == served.predict(ROWS).tolist()


def test_what_needs_the_whole_model_says_so(train, report, refusal):
    train(shop(), *SHOP, *QUICK, "--out=model")
    report("compact", "model", "--out=small")
    for job in (
        ("export", "small"),
        ("compact", "small", "--out=b"),
        ("train", "data.csv", "--init-from=small"),
    ):
        assert "is a compact model, which has only what scoring needs" in refusal(*job)
    assert "pass --overwrite" in refusal("compact", "model", "--out=small")
    assert "not compact" in refusal("compact", "model", "--out=model", "--overwrite")
    assert "need each id's count" in refusal(
        "compact", FORMATS / "1/trained", "--out=c", "--min-count=2"
    )
    assert "a folder of its own" in refusal("train", "data.csv", *SHOP, "--publish=model")
    assert "is for standard input" in refusal(
        "train", "data.csv", *SHOP, "--publish=p", "--publish-every=9"
    )


@pytest.mark.usefixtures("_small_pieces")
def test_ids_are_counted_over_days_and_the_rare_ones_can_be_dropped(train, report):
    days = shop(users=300), shop(seed=1, users=300)
    train(days[0], *SHOP, *QUICK, "--out=model", "--cache=cache")
    for again in ((), ("--resume",)):
        write(days[1], "b.csv")
        report(
            "train",
            "b.csv",
            "--epochs=1",
            "--init-from=model",
            "--out=model",
            "--overwrite",
            *again,
        )
    rows = [row for day in days for row in csv.DictReader(io.StringIO(day))]
    expected = collections.Counter(
        id for row in rows for id in [row["user"], *row["tags"].split("|")]
    )
    ids = pq.read_table("model/ids.parquet").to_pydict()
    # An id that was only held out on the first day had no row then, and so lost that count.
    assert (
        np.mean([expected[id] == n for id, n in zip(ids["id"], ids["count"], strict=True)]) > 0.95
    )
    counts = dict(zip(ids["id"], ids["count"], strict=True))
    assert counts["a"] == expected["a"]

    assert report("compact", "model", "--out=a", "--min-count=6")["dropped"] == sum(
        n < 6 for n in counts.values()
    )
    assert report("compact", "model", "--out=b", "--max-keys=5")["dropped"] == len(counts) - 5
    assert report("evaluate", "b", "b.csv")["unseen_by_column"] == {"user": 1, "tags": 0}


def test_ids_that_share_an_entry_are_counted_exactly():
    users = np.random.default_rng(0).integers(0, 20_000, 100_000)
    options = {"epochs": 1, "rate": 0.1, "l2": 0, "progress": False}
    trainer.train({"user": users, "y": users % 2}, "y", out="model", **options)
    ids = pq.read_table("model/ids.parquet")
    assert len(np.unique(ids["key"].to_numpy() % 2**22)) < len(ids)
    assert ids["count"].to_pylist() == np.bincount(users)[np.int64(ids["id"].to_pylist())].tolist()


def test_each_days_run_publishes_a_delta_in_the_folders_type(train, report):
    train(shop(users=3000, rows=3000), *SHOP, *QUICK, "--max-keys=1500", "--out=model")
    report("compact", "model", "--out=live", "--dtype=float16")
    served, whole = trainer.load("live"), trainer.load("model")
    daily = "--epochs=1", "--init-from=model", "--out=model", "--overwrite", "--publish=live"
    assert report("train", write(shop(200, 1, users=9000)), *daily)["version"] == 2
    base, delta = (path.stat().st_size for path in sorted(Path("live").iterdir()))
    assert (delta < base / 5, served.refresh(), whole.refresh(), whole.refresh()) == (
        True,
        True,
        True,
        False,
    )
    report("compact", "model", "--out=again", "--dtype=float16")
    rows = list(csv.DictReader(io.StringIO(shop(3000, users=3000))))
    assert served.predict(rows).tolist() == trainer.load("again").predict(rows).tolist()
    assert whole.predict(rows).tolist() == trainer.load("model").predict(rows).tolist()
    assert (served.version, repr(served)) == (2, repr(whole))


def test_a_version_with_other_columns_is_reported_and_not_served(train):
    train(shop(), *SHOP, *QUICK, "--publish=live")
    served = trainer.load("live")
    before = served.predict(ROWS).tolist()
    replacing = *QUICK, "--publish=live", "--replace-published"
    train(shop(), "--label=bought", "--ids=user", *replacing)
    assert (served.refresh(), served.version, served.predict(ROWS).tolist()) == (False, 1, before)
    assert "has other columns" in served.problem
    train(shop(), *SHOP, "--task=regression", *replacing)
    assert (served.refresh(), "another task" in served.problem) == (False, True)
    train(shop(), *SHOP, "--model=dcn", *replacing)
    assert (served.refresh(), served.version, served.problem) == (True, 4, None)
    assert pickle.loads(pickle.dumps(served)).version == 4


def test_a_follower_reads_files_as_its_present_version_does(tmp_path):
    options = {"label": "bought", "epochs": 1, "rate": 0.1, "l2": 0, "progress": False}
    (commas := tmp_path / "commas.csv").write_text(shop())
    (carets := tmp_path / "carets.txt").write_text(shop().replace(",", "^"))
    trainer.train(commas, publish=tmp_path / "live", **options)
    follower = trainer.load(tmp_path / "live", watch=True)
    second = trainer.train(carets, sep="^", publish=tmp_path / "live", **options)
    follower.refresh()
    np.testing.assert_allclose(follower.predict(carets), second.predict(carets), atol=1e-3)


def test_a_recommender_over_a_model_of_labels_asks_for_a_new_load(train, report):
    train(shop(), *SHOP, *QUICK, "--publish=live")
    served = trainer.load("live")
    train(purchases(range(60)), *RETRIEVAL, *BRIEF, "--out=other")
    report("compact", "other", "--out=live", "--overwrite")
    assert (served.refresh(), served.version) == (False, 1)
    assert "another key rule or another task; load the folder again" in served.problem


def test_a_stream_publishes_as_it_goes_and_the_follower_ends_with_its_scores(train):
    train(
        shop(), *SHOP, *QUICK, "--max-keys=300", "--batch-size=100", "--out=start", "--publish=live"
    )
    served = trainer.load("live")
    options = "--init-from=start", "--out=end", "--publish=live", "--publish-every=1000", "--json"
    command = [sys.executable, "-m", "sparsefluid", "train", "-", *options]
    done = subprocess.run(
        command, input=shop(4500, 1, users=2000), capture_output=True, text=True, check=True
    )
    lines = [line.split() for line in done.stderr.splitlines() if " after " in line]
    assert [(x[2], x[4], x[8]) for x in lines] == [
        (str(n + 1), f"{n},000", "logloss") for n in (1, 2, 3, 4)
    ]
    assert (served.refresh(), served.version) == (True, json.loads(done.stdout)["version"])
    assert served.predict(ROWS).tolist() == trainer.load("end").predict(ROWS).tolist()


def test_a_stored_compact_model_scores_what_it_did(report):
    folder = shutil.copytree(FORMATS / "2/compact", Path("stored"))
    expected = json.loads((FORMATS / "2/compact.json").read_text())
    np.testing.assert_allclose(
        trainer.load(folder).predict(expected["rows"]), expected["scores"], 1e-6
    )
    report("compact", FORMATS / "1/trained", "--out=old", "--dtype=float32")
    np.testing.assert_allclose(
        trainer.load("old").predict(ROWS), by_its_program(FORMATS / "1/trained", ROWS), 1e-6
    )


@pytest.mark.skipif(not DATA.exists(), reason="the Criteo sample is not beside the checkout")
def test_eight_bits_cost_no_accuracy_on_criteo(report):
    report(
        "train",
        DATA / "criteo_train.tsv.gz",
        "--label=0",
        "--numeric=1-13",
        "--rate=0.1",
        "--l2=0.005",
        "--out=model",
    )
    report("compact", "model", "--out=small")
    whole, small = (
        report("evaluate", f, DATA / "criteo_test.tsv.gz")["auc"] for f in ("model", "small")
    )
    assert 0 < abs(whole - small) < 0.0005
