"""What the trainer stored in format version 3 opens whole. Never regenerate those files."""

import csv
import io
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import sparsefluid as fluid
from saved_files import FORMATS

trainer = pytest.importorskip("sparsefluid.trainer")
pq = pytest.importorskip("pyarrow.parquet")

STORED = FORMATS / "3"
EXPECTED = json.loads((STORED / "scores.json").read_text())
HEADER, *LINES = (STORED / "stream.csv").read_text().splitlines(keepends=True)
STREAM = ("train", "-", "--label=label", "--model=lr", "--rate=0.1", "--l2=0", "--batch-size=50")


def copy_of(name):
    return shutil.copytree(STORED / name, Path(name))


def assert_scores(folder, name, tolerance=1e-5):
    scores = trainer.load(folder).predict(EXPECTED[name]["rows"])
    assert scores == pytest.approx(EXPECTED[name]["scores"], rel=tolerance)


def assert_each_row_was_learnt_once(folder):
    ids = pq.read_table(Path(folder, "ids.parquet")).to_pylist()
    cells = Counter(cell for *cells, _label in csv.reader(LINES) for cell in cells)
    assert {row["id"]: row["count"] for row in ids} == cells
    assert_scores(folder, "whole_stream", 1e-4)


@pytest.fixture
def stream(command, monkeypatch):
    """Runs the streams' command on their input from some row on, and returns its messages."""
    monkeypatch.setattr("sparsefluid.trainer._streams._run._FIRST_ROWS", 200)

    def run(first_row, *options):
        Path("input.csv").write_text("".join([HEADER, *LINES[first_row:]]))
        with open("input.csv") as file:
            monkeypatch.setattr(sys, "stdin", file)
            status, _, messages = command(*STREAM, *options)
        assert status == 0, messages
        return messages

    return run


@pytest.mark.parametrize("name", ["ranker", "quotes", "compact", "killed_stream/live"])
def test_a_stored_model_scores_what_it_did(name):
    folder = copy_of(name)
    assert fluid.io.inspect(folder)["problems"] == []
    assert_scores(folder, name)


@pytest.mark.parametrize("name", ["user_items", "compact_recommender", "packed_recommender"])
def test_a_stored_recommender_recommends_what_it_did(name):
    """The compact one has dropped some users, so its scores need the stored counts."""
    found = trainer.load(STORED / name).recommend(["u0", "u1"], 3).to_pydict()
    assert found["item"] == EXPECTED[name]["item"]
    assert found["score"] == pytest.approx(EXPECTED[name]["score"], abs=1e-4)


def test_a_compact_recommender_keeps_the_counts_from_before_it_dropped_users():
    lines = (STORED / "items.txt").read_text().splitlines()[1:]
    counts = Counter(item for line in lines for item in line.split()[1:])
    served = fluid.io.load_compact_model(STORED / "compact_recommender", verify=True)
    items = pq.read_table(io.BytesIO(served.read("items.parquet")))
    assert {row["id"]: row["count"] for row in items.to_pylist()} == counts - Counter(["rare"])
    assert int(items.schema.metadata[b"usual_count"]) == counts.total() // len(counts)


def test_a_stored_ranker_knows_what_its_columns_hold():
    model, rows = trainer.load(STORED / "ranker"), EXPECTED["ranker"]["rows"]
    first = {name: cells[:1] for name, cells in rows.items()}
    assert model.predict(first) != model.predict(first | {"app": ["1.10"]})
    for name, cell in {"seen": "1709251200000", "device": r"b'\xff\x00'"}.items():
        with pytest.raises(trainer.InputError, match=name):
            model.predict(first | {name: [cell]})


@pytest.mark.parametrize(
    ("name", "file", "rows"), [("user_items", "items.txt", 44), ("quotes", "quoted.csv", 30)]
)
def test_a_stored_model_reads_files_with_the_options_that_it_was_given(report, name, file, rows):
    assert report("train", STORED / file, "--init-from", copy_of(name))["rows"] == rows


def test_a_stored_compact_model_is_known_by_its_identity_and_lineage(stream):
    live = copy_of("compact")
    assert len(list(live.glob("*.base"))) == 2
    served = fluid.io.load_compact_model(live, verify=True)
    lineage = json.loads(served.read("recipe.json"))["lineage"]
    assert lineage == {"rows": 516, "origin": None, "has_ended": True}

    ids = fluid.layers.data("keys", [1], dtype="int64")
    rows = fluid.layers.embedding(ids, [10, 1], is_sparse=True)
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    with pytest.raises(fluid.Error, match="predicts 'label'"):
        fluid.io.Publisher(live, ["keys"], [rows], name="another").publish()

    before = served.version
    assert "versions wait for 516 rows" in stream(0, "--publish=compact", "--publish-every=200")
    assert (served.refresh(), served.version > before) == (True, True)
    assert_scores(live, "whole_stream", 1e-4)


@pytest.mark.parametrize("first_row", [0, 400])
def test_the_same_command_goes_on_with_a_stored_killed_stream(stream, first_row):
    folder = copy_of("killed_stream")
    options = f"--out={folder}/model", f"--publish={folder}/live", "--publish-every=200"
    assert "resuming after 400 rows" in stream(first_row, *options)
    assert_each_row_was_learnt_once(folder / "model")
    assert_scores(folder / "live", "whole_stream", 1e-4)


@pytest.mark.parametrize("first_row", [0, 150])
def test_the_same_command_takes_back_a_stored_streams_first_rows(stream, first_row):
    assert "resuming after 150 rows" in stream(first_row, "--out", copy_of("first_rows"))
    assert_each_row_was_learnt_once("first_rows")
