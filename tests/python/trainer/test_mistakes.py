"""Options, requests and files that are odd or wrong."""

import datetime
import decimal
import itertools
import json
import shutil
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

from saved_files import FORMATS, rewrite_manifest, with_each_field_wrong

from .logs import QUICK, clicks, shop, write

trainer = pytest.importorskip("sparsefluid.trainer")
pd = pytest.importorskip("pandas")

DAY, NOON = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 12)
IDS = [
    *(7, "7", 7.0, 2**63, -1, 2**53 + 1, 0.1, np.float32(0.1), 1e15, True, 1, b"x", "new"),
    *(DAY, NOON, NOON.replace(tzinfo=datetime.UTC), np.datetime64("2024-03-01")),
    *(decimal.Decimal("1.5"), decimal.Decimal("1.25"), None, float("nan"), pd.NA, pd.NaT),
]
BAGS = [
    *([7, 8], (7, 8), {7}, np.array([7, 8]), np.float32([0.1]), [2**63], ["x", 7], [True, 0.1]),
    *("7|8", "xy", 7, [], [None, 8], [pd.NA, "x"], None, pd.NA, float("nan")),
]
NUMBERS = [1, 2.5, "2.5", True, 2**63, None, pd.NA, decimal.Decimal("3")]


@pytest.fixture
def model(train):
    texts = "7 8 9223372036854775808 -1 9007199254740993 0.1 1e+15 true 1 x y 1.5 1.25 2024-03-01"
    texts = [*texts.split(), "2024-03-01 12:00:00", "2024-03-01 12:00:00Z"]
    rows = [f"{text},{text},{i % 4},{i}" for i, text in enumerate(texts)]
    options = "--label=y", "--bags=tags:|", "--numeric=price", "--out=model"
    train("\n".join(["id,tags,price,y", *rows]), *options, *QUICK)
    return trainer.load("model")


@pytest.mark.parametrize(("name", "cells"), [("id", IDS), ("tags", BAGS), ("price", NUMBERS)])
def test_no_score_depends_on_another_row(model, name, cells):
    def scores(cells):
        table = {other: [None] * len(cells) for other in ("id", "tags", "price")}
        return model.predict(table | {name: cells}).tolist()

    alone = [scores([cell])[0] for cell in cells]
    assert len(set(alone)) >= len(cells) // 3
    for (a, first), (b, second) in itertools.combinations(zip(cells, alone, strict=True), 2):
        assert scores([a, b]) == pytest.approx([first, second], rel=1e-6), (a, b)
    assert scores(cells) == pytest.approx(alone, rel=1e-6)
    assert scores(pd.Series(cells, dtype=object)) == scores(cells)


def test_a_list_is_the_bag_of_its_text(model):
    rows = [{"id": 1, "price": 1, "tags": tags} for tags in ([7, 8], "7|8", [2**63], pd.NA, None)]
    listed, text, huge, absent, none = model.predict(rows)
    assert (listed, absent, len({listed, huge, none})) == (text, none, 3)


def test_each_row_may_spell_the_names_its_own_way(model):
    rows = [{"id": 7, "tags": "x", "price": 1}, {"Price": 1, "ID": 7, "tags": "x"}]
    assert model.predict(rows).tolist() == model.predict(rows[:1]).tolist() * 2
    assert model.predict([]).shape == (0,)
    with pytest.raises(trainer.InputError, match="row 1 must be a dict, not of type int"):
        model.predict([rows[0], 5])


def test_polars_columns_are_read_as_their_text(model):
    pl = pytest.importorskip("polars")
    table = {"id": ["x", None, "7"], "tags": [["x", "y"], [], None], "price": ["1", "2.5", None]}
    expected, frame = model.predict(table).tolist(), pl.DataFrame(table)
    coded = frame.cast({"id": pl.Categorical, "tags": pl.List(pl.Categorical)})
    for given in (frame, coded, coded.to_dict(), frame.cast({"id": pl.Enum(["7", "x"])})):
        assert model.predict(given).tolist() == expected
    with pytest.raises(trainer.InputError, match="decimals or thousands"):
        model.predict(frame.with_columns(price=pl.lit("1,250")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weight=day --weight=price", "--weight takes one column"),
        ("--valid-after=day=5 --valid-after=price=5", "--valid-after takes one column"),
        ("--ids=user,count", "cannot be both label and id"),
        ("--numeric=3-5", "cannot be both label and number"),
        ("--weight=Count", "cannot be both label and weight"),
        ("--bags=tags:| --bags=tags:;", "cannot be split at both '|' and ';'"),
    ],
)
def test_a_column_has_one_role(refusal, options, message):
    assert message in refusal("train", write(shop(60)), "--label=count", *options.split())


def test_options_that_change_nothing_are_taken_or_warned_of(command, refusal):
    job = ("train", write(clicks(60)), "--label=label", "--label=label", *QUICK, "--out=model")
    status, _, messages = command(*job, "--hidden=4")
    assert (status, "--hidden has no effect on the model fm" in messages) == (0, True)
    evaluate = ("evaluate", "model", "data.csv", "--group=user", "--group=item")
    assert "--group takes one column" in refusal(*evaluate)


@pytest.mark.parametrize("seconds_between_flushes", [0, 1000])
def test_training_goes_on_when_its_curves_fill_the_disk(
    command, monkeypatch, seconds_between_flushes
):
    monkeypatch.setattr("time.time", lambda: 1e9)
    monkeypatch.setattr(
        "sparsefluid.trainer._training._curves._SECONDS_BETWEEN_FLUSHES", seconds_between_flushes
    )
    Path("curves").mkdir()
    Path(f"curves/events.out.tfevents.1000000000.{socket.gethostname()}").symlink_to("/dev/full")
    job = ("train", write(clicks()), "--label=label", *QUICK, "--epochs=5", "--out=model")
    status, _, messages = command(*job, "--log-dir=curves")
    assert (status, messages.count("warning: cannot write curves to curves: No space")) == (0, 1)
    assert trainer.load("model").predict([{"user": 1, "item": "i1"}]).shape == (1,)


def test_a_wrong_type_anywhere_in_a_recipe_is_refused_in_one_line(refusal):
    """In version 1 no checksum finds it first."""
    path = shutil.copytree(FORMATS / "1/trained", Path("model")) / "recipe.json"
    recipe = json.loads(path.read_text())
    del recipe["format"]
    for text in with_each_field_wrong(recipe):
        path.write_text(text)
        with pytest.raises(trainer.InputError, match=r"^model/recipe.json is damaged[^\n]*$"):
            trainer.load("model")
    path.write_text("[" * 100_000)
    assert refusal("predict", "model", write(shop(5))).endswith("nest too deeply")


@pytest.mark.parametrize(
    "extra", [None, [], {"job": 1}, {"job": {}, "settings": {}, "progress": 1}]
)
def test_a_checkpoint_that_is_of_no_run_is_not_resumed(report, refusal, extra):
    job = ("train", write(clicks(60)), "--label=label", *QUICK, "--out=model")
    report(*job)
    [checkpoint] = Path("model/checkpoints").glob("checkpoint-*")
    rewrite_manifest(checkpoint, lambda manifest: manifest.update(extra=extra))
    assert "is not from a run" in refusal(*job, "--resume")


def test_scoring_needs_no_learning_curves(train, command, report):
    train(clicks(), "--label=label", *QUICK, "--out=model")
    expected = command("predict", "model", "data.csv"), report("evaluate", "model", "data.csv")
    Path("model/history.json").write_text("damaged")
    assert command("predict", "model", "data.csv") == expected[0]
    assert report("evaluate", "model", "data.csv") == expected[1]


def test_a_signal_as_a_background_thread_starts_leaves_none_running(monkeypatch):
    from sparsefluid.trainer._threads import meanwhile

    start, started = threading.Thread.start, []

    def interrupted(thread):
        thread.daemon = True  # A failure of this test must not keep the process alive.
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), meanwhile(lambda: None):
        pass
    started[0].join(10)
    assert not started[0].is_alive()
