"""Crosses, knots, `--model auto`, several labels and sampled negatives."""

import csv
import io
import itertools
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from saved_files import FORMATS

from .logs import EVERY_KIND, QUICK, SHOP, every_kind, shop, weights_in, write
from .test_compact import by_its_program

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")

FIXED = {"rate": 0.1, "l2": 0.001, "progress": False}


def drawn(log_odds, random):
    return random.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))


def planted(rows, seed=0):
    """Each pair of `b` and `d` has an effect of its own, which no narrow vectors can hold."""
    random = np.random.default_rng(seed)
    table = {name: random.integers(40, size=rows) for name in "abcde"}
    effects = np.random.default_rng(9).normal(0, 1.5, (40, 40))
    return table | {"y": drawn(effects[table["b"], table["d"]] + table["a"] / 20 - 1, random)}


def funnel(rows, seed=0):
    """Clicks, and the rarer purchases among them, which also depend on the shop."""
    random, (users, items, shops) = (
        np.random.default_rng(seed),
        np.random.default_rng(9).normal(size=(3, 100)),
    )
    user, item, shop = random.integers(100, size=(3, rows))
    click = drawn(users[user] + items[item] + users[user] * items[item] / 2 - 2.5, random)
    buy = click & drawn(shops[shop] - items[item] / 2 - 1, random)
    return {"user": user, "item": item, "shop": shop, "buy": buy, "click": click}


def test_auto_finds_a_planted_cross(capsys):
    rows, test = planted(16_000), planted(8_000, seed=1)
    plain = trainer.train(rows, "y", test=test, width=2).report
    own_trials = capsys.readouterr().err.count("\ntrial    rate ")
    found = trainer.train(rows, "y", test=test, width=2, model="auto", trials=10).report
    assert 7 < capsys.readouterr().err.count("\ntrial    rate ") - own_trials <= 10
    assert found["settings"]["crosses"][0] == ["b", "d"]
    assert found["test"]["auc"] > plain["test"]["auc"] + 0.1


def test_auto_adds_no_cross_to_noise_and_takes_fm_without_held_out_rows():
    rows = planted(3000) | {"y": np.random.default_rng(1).integers(2, size=3000)}
    found = trainer.train(rows, "y", model="auto", trials=3, progress=False).report
    assert found["settings"]["crosses"] == []
    assert (
        found["valid"]["logloss"]
        <= trainer.train(rows, "y", progress=False).report["valid"]["logloss"]
    )
    with pytest.warns(trainer.InputWarning, match="no held-out rows"):
        assert "Model fm" in repr(trainer.train(planted(30), "y", model="auto", progress=False))


def test_auto_ends_on_all_rows_and_keeps_the_held_out_figures():
    rows = planted(3000) | {"serial": np.arange(3000)}
    model = trainer.train(rows, "y", model="auto", trials=1, progress=False)
    best = min(model.history, key=lambda epoch: epoch["valid_logloss"])
    assert model.report["valid"]["logloss"] == best["valid_logloss"]
    assert model.report["settings"]["epochs"] == best["epoch"]
    held_out = trainer.train(rows, "y", model="auto", trials=1, epochs=2, progress=False)
    assert held_out.report["keys"] < 3000 < model.report["keys"]


def test_auto_crosses_the_part_that_its_crosses_share(capsys):
    trainer.train(planted(2000), "y", model="auto", trials=12, cross=["a:b:d", "b:c:d"], epochs=1)
    trials = re.findall(r"^trial .* crossing (.*)", capsys.readouterr().err, re.MULTILINE)
    assert "b:d" not in trials[0].split()
    assert any("b:d" in crosses.split() for crosses in trials)


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_a_cross_has_the_manuals_keys_and_its_own_ids_and_counts(train, report):
    rows = "a:b,n,y\n" + "x,1,1\nx,9,0\nz,1,0\nz,9,1\n,9,1\n" * 8 + "rare,1,1\n"
    train(rows, "--label=y", "--numeric=n", "--cross=n:a:b", "--model=lr", "--out=model")
    model = trainer.load("model")
    assert model.predict({"a:b": list("xxzz"), "n": [1, 9, 1, 9]}).round().tolist() == [1, 0, 0, 1]
    first, second = (int(fluid.features.id_keys(*it)[0]) for it in (("a:b", ["x"]), ("n", ["0"])))
    key = mix((mix(first % 2**64) + second) % 2**64)
    assert key in [it % 2**64 for it in weights_in("model")["weights.ids"][0]]

    assert report("export", "model")["files"][-1]["column"] == "a:b:n"
    ids = pq.read_table("vectors/a%3Ab%3An.parquet")["id"].to_pylist()
    assert sorted(ids)[:3] == ["rare:[-inf, 5.0)", "x:[-inf, 5.0)", "x:[5.0, inf)"]
    assert report("compact", "model", "--out=small", "--min-count=2")["dropped"] == 2


def test_knots_put_a_numbers_buckets_on_a_line(report):
    random = np.random.default_rng(0)
    x = random.random(4000)
    options = {"numeric": "x", "model": "lr", "knots": 2, "out": "model", **FIXED}
    model = trainer.train({"x": x, "y": 3 * x + random.normal(size=4000)}, "y", **options)
    edges = json.loads(Path("model/recipe.json").read_text())["columns"][0]["edges"]
    steps = np.diff(model.predict({"x": [0, *edges]}))
    assert (len(steps), model.report["keys"], steps[0] > 0.2) == (7, 2, True)
    np.testing.assert_allclose(steps, steps[0], 1e-4)
    report("export", "model")
    weights = pq.read_table("vectors/x.parquet")["weight"].to_numpy()
    np.testing.assert_allclose(np.diff(weights) / np.diff(weights)[0], 1, 1e-4)


@pytest.fixture
def _auto_takes_an_average(monkeypatch):
    from dataclasses import replace

    from sparsefluid.trainer._models._networks import Member

    members = [Member("deepfm", 3), Member("lr", 0), Member("dcn", 5), Member("fm", 2)]
    monkeypatch.setattr(
        "sparsefluid.trainer._tasks._labels._task.choose",
        lambda _, start, *__: replace(start, model="average", members=members, hidden=[9, 4]),
    )


EVERYTHING = {"cross": ["user:flag", ("price", "user", "flag")], "knots": 3} | EVERY_KIND


@pytest.mark.usefixtures("_auto_takes_an_average")
@pytest.mark.parametrize("model", ["lr", "fm", "fwfm", "dcn", "auto"])
@pytest.mark.parametrize("labels", [["y"], ["score", "y"]])
def test_every_way_of_serving_agrees(report, device, model, labels):
    from .test_onnx import feeds_of, scores_of

    new = every_kind(150, seed=1)
    trainer.train(every_kind(600), labels, model=model, out="model", device=device, **EVERYTHING)
    served = trainer.load("model")
    scores = served.predict(new)
    assert (served.labels, scores.shape) == (labels, (150, 2)[: len(labels)])
    assert np.all(scores.std(axis=0) > 0.01)
    np.testing.assert_allclose(by_its_program("model", new), scores, 0, 1e-5)
    report("export", "model", "--format=onnx")
    np.testing.assert_allclose(scores_of("model.onnx", feeds_of(new)), scores, 0, 1e-5)
    report("compact", "model", "--out=small", "--dtype=float16")
    np.testing.assert_allclose(trainer.load("small").predict(new), scores, 0, 0.01)
    for shared in ({"user": "u3"}, {"price": 2.0, "flag": True}, {"user": "u3", "flag": False}):
        others = [{name: row[name] for name in row.keys() - shared} for row in new]
        expected = served.predict([row | shared for row in new])
        np.testing.assert_array_equal(served.predict(others, shared=shared), expected)


@pytest.mark.usefixtures("_auto_takes_an_average")
def test_such_a_model_resumes_and_trains_on(command, report, refusal, monkeypatch):
    from sparsefluid.trainer._training._display import Display

    job = "train", write(shop()), *SHOP, *QUICK, "--model=auto", "--cross=user:price", "--knots=2"
    job += ("--negative-rate=0.5",)
    alone, steps = report(*job, "--out=alone"), itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(Display, "step", lambda *_: next(steps) % 60 or signal.raise_signal(2))
        assert "go on with --resume" in command(*job, "--out=stopped")[2]
    assert "differs in trials" in refusal(*job, "--trials=3", "--out=stopped", "--resume")
    assert report(*job, "--out=stopped", "--resume") == alone
    assert weights_in("stopped") == weights_in("alone")

    write(shop(seed=1, users=60))
    today = report(*job, "--init-from=alone", "--out=today")
    assert (today["keys"] > alone["keys"], today["settings"]["model"]) == (True, "average")
    assert "--knots cannot change" in refusal(*job, "--knots=3", "--init-from=alone")
    report("export", "today")
    names = pq.read_schema("vectors/user.parquet").names
    assert names[:4] == ["id", "member.0.weight", "member.0.vector", "member.1.weight"]


def test_each_head_is_as_good_as_a_model_of_its_own():
    rows, test = funnel(30_000), funnel(30_000, seed=1)
    options = {"ids": "user,item,shop", "test": test, "width": 4, **FIXED}
    both = trainer.train(rows, ["click", "buy"], **options).report["test"]
    for label in ("click", "buy"):
        own = trainer.train(rows, label, **options).report["test"]["auc"]
        assert both[f"{label}.auc"] > own - 0.005 > 0.7


def test_several_labels_keep_the_order_that_they_were_given_in(report, command):
    pq.write_table(pa.table(funnel(2000)), "a.parquet")
    job = "train", "a.parquet", *QUICK, "--cache=cache", "--out=model", "--overwrite"
    for labels in (["click", "buy"], ["buy", "click"]):
        report(*job, *(f"--label={label}" for label in labels))
        rows = list(csv.DictReader(io.StringIO(command("predict", "model", "a.parquet")[1])))
        assert list(rows[0]) == [f"{label}_score" for label in labels]
        means = [np.mean([float(row[f"{it}_score"]) for row in rows]) for it in ("click", "buy")]
        assert means[0] > 2 * means[1]
    found = report("evaluate", "model", "a.parquet", "--group=user")
    assert {"buy.auc", "click.calibration", "click.group_auc"} < found.keys()
    assert trainer.load("model").predict([]).shape == (0, 2)


def test_a_tenth_of_the_negatives_gives_calibrated_scores(monkeypatch):
    fed, run = [], fluid.Executor.run

    def counting(self, program=None, feed=None, *arguments, **options):
        fed.extend(feed["label"] if feed and "label" in feed else ())
        return run(self, program, feed, *arguments, **options)

    rows, options = funnel(100_000), {"ids": "user,item,shop", "width": 4, "epochs": 3, **FIXED}
    monkeypatch.setattr(fluid.Executor, "run", counting)
    model = trainer.train(rows, "click", negative_rate=0.1, **options)
    negatives = 0.9 * 3 * np.sum(~rows["click"])
    assert len(fed) - np.sum(fed) == pytest.approx(0.1 * negatives, rel=0.02)
    found = model.evaluate(funnel(200_000, seed=1))
    assert (found["calibration"], found["auc"] > 0.78) == (pytest.approx(1, abs=0.03), True)


def test_a_stream_takes_crosses_labels_and_a_negative_rate(report, monkeypatch):
    import pyarrow.csv

    monkeypatch.setattr("sparsefluid.trainer._streams._run._FIRST_ROWS", 500)
    pyarrow.csv.write_csv(pa.table(funnel(5000)), "a.csv")
    with open("a.csv") as stream:
        monkeypatch.setattr("sys.stdin", stream)
        options = "--cross=user:shop", "--negative-rate=0.3", "--rate=0.1", "--l2=0", "--out=model"
        found = report("train", "-", "--label=buy", "--label=click", *options)
    assert (found["rows"], found["valid"]["click.auc"] > 0.6) == (5000, True)
    assert len(pq.read_table("model/ids.parquet")) == found["keys"] > 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cross=user", "--cross takes 2 to 4 different columns"),
        ("--cross=user:USER", "--cross takes 2 to 4 different columns"),
        ("--cross=user:prize", "there is no column 'prize'"),
        ("--cross=user:tags", "'tags' is a bag"),
        ("--cross=user:bought", "'bought' is a label"),
        ("--cross=user:day", "'day' is ignored"),
        ("--cross=user:price,day:user", "repeat --cross for each"),
        ("--label=user,day", "repeat the option for each"),
        ("--trials=5", "--trials has no effect without --model auto"),
        ("--negative-rate=0", "negative_rate must be a number from"),
        ("--negative-rate=0.5 --task=regression", "needs labels of two classes"),
    ],
)
def test_mistakes_are_named(refusal, options, message):
    assert message in refusal("train", write(shop(60)), *SHOP, *options.split())


def test_a_stored_average_predicts_what_it_did_and_trains_on():
    folder = shutil.copytree(FORMATS / "2/average", "model")
    expected = json.loads((FORMATS / "2/average.json").read_text())
    scores = trainer.load(folder).predict(expected["rows"])
    np.testing.assert_allclose(scores, expected["scores"], 0, 1e-6)
    again = trainer.train(expected["rows"], init_from=folder, rate=0, epochs=1, progress=False)
    np.testing.assert_allclose(again.predict(expected["rows"]), scores, 0, 0.05)
