"""`evaluate --importance` and `--plot`."""

from pathlib import Path

import numpy as np
import pytest

from .logs import EVERY_KIND, every_kind

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")

ODD = "$x^{$"


def table_of(rows, seed):
    random = np.random.default_rng(seed)
    noise, weak, strong = random.integers(20, size=(3, rows))
    middle = random.random(rows)
    chances = 1 / (1 + np.exp(3.5 - strong / 4 - 2 * middle - weak % 2 / 2))
    labels = random.random(rows) < chances
    return pa.table({"noise": noise, "weak": weak, "strong": strong, ODD: middle, "y": labels})


@pytest.fixture
def model():
    pq.write_table(table_of(6000, 1), "test.parquet")
    options = {"numeric": ODD, "rate": 0.1, "l2": 0.01, "out": "model", "progress": False}
    return trainer.train(table_of(6000, 0), "y", **options)


def test_a_column_of_noise_ranks_last(model, report, command, device):
    found = report("evaluate", "model", "test.parquet", "--importance", "--device", device)
    assert list(found["importance"]) == ["strong", ODD, "weak", "noise"]
    assert abs(found["importance"]["noise"]) < 0.002 < found["importance"]["weak"]
    ours = model.evaluate(table_of(6000, 1), importance=True)
    assert ours["importance"] == pytest.approx(found["importance"], abs=1e-5)
    assert command("evaluate", "model", "test.parquet", "--importance")[1].endswith("'noise'\n")


def test_a_file_that_is_sorted_by_a_column_gives_it_the_same_worth(model, monkeypatch):
    table = table_of(20_000, 1)
    expected = model.evaluate(table, importance=True)["importance"]
    monkeypatch.setattr("sparsefluid.trainer._reading._frames._CELLS_IN_A_CHUNK", 1)
    monkeypatch.setattr("sparsefluid.trainer._using._importance._MOST_ROWS", 8000)
    found = model.evaluate(table.sort_by("strong"), importance=True)["importance"]
    assert found["strong"] == pytest.approx(expected["strong"], rel=0.15)


def test_every_kind_of_column_can_be_shuffled():
    pl = pytest.importorskip("polars")
    rows = every_kind(300)
    model = trainer.train(rows, ["y", "score"], cross="user:flag", **EVERY_KIND)
    expected = model.evaluate(rows, importance=True)["importance"]
    assert next(iter(expected)) == "user"
    assert [it.get_title() for it in model.plot(rows).axes[2:]] == [
        "Calibration of y",
        "Calibration of score",
    ]
    frame = pl.DataFrame(rows).with_columns(pl.col("user").cast(pl.Categorical))
    assert model.evaluate(frame, importance=True)["importance"] == expected


def test_the_picture_has_the_importance_the_curves_and_the_calibration(model, report, refusal):
    pytest.importorskip("matplotlib")
    importance, curves, calibration = (figure := model.plot("test.parquet")).axes
    assert [it.get_text() for it in importance.get_yticklabels()] == [
        "strong",
        ODD,
        "weak",
        "noise",
    ]
    assert curves.lines[1].get_ydata().tolist() == [it["valid_logloss"] for it in model.history]
    np.testing.assert_allclose(*calibration.lines[0].get_data(), atol=0.07)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(model.plot().axes) == 1

    report("compact", "model", "--out=small")
    for folder, has_curves in (("model", True), ("small", False)):
        report("evaluate", folder, "test.parquet", "--plot=out/a.svg", "--overwrite")
        assert ("Learning curves" in Path("out/a.svg").read_text()) == has_curves
    assert "pass --overwrite" in refusal("evaluate", "model", "test.parquet", "--plot=out/a.svg")
    assert ".png, .svg or .pdf" in refusal("evaluate", "model", "test.parquet", "--plot=a.csv")
