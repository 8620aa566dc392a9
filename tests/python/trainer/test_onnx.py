"""`export --format onnx`, scored by ONNX Runtime."""

import json

import numpy as np
import pytest

from saved_files import FORMATS

from .logs import EVERY_KIND, every_kind, write

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
trainer = pytest.importorskip("sparsefluid.trainer")

MODELS = ["lr", "fm", "fwfm", "deepfm", "dcn"]


def padded(lists, filler, dtype, width=0):
    width = max(width, *map(len, lists))
    return np.array([[*its, *[filler] * (width - len(its))] for its in lists], dtype)


def scores_of(path, feeds):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(["score"], feeds)[0]


def feeds_of(rows):
    cells = {name: [row[name] for row in rows] for name in rows[0]}
    return {
        "user": np.array([user or "" for user in cells["user"]], object),
        "flag": np.array(list(map(str, cells["flag"])), object),
        "price": np.array(cells["price"], np.float64),
        "sizes": padded(cells["sizes"], np.nan, np.float64, 3),
        **{name: padded(cells[name], "", object) for name in ("tags", "seen")},
    }


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("label", ["y", "score"])
def test_it_matches_ours_with_bags_and_unseen_ids(report, model, label):
    ours = trainer.train(every_kind(300), label, model=model, out="model", **EVERY_KIND)
    found = report("export", "model", "--format=onnx")
    assert sorted(found["inputs"]) == ["flag", "price", "seen", "sizes", "tags", "user"]
    new = every_kind(100, seed=1)
    assert ours.predict(new).std() > 0.01
    for rows in (new, [new[0] | {"tags": []}]):
        np.testing.assert_allclose(
            scores_of("model.onnx", feeds_of(rows)), ours.predict(rows), 0, 1e-5
        )


@pytest.mark.parametrize("model", MODELS)
def test_values_weigh_their_ids_and_a_large_table_has_its_own_file(
    report, refusal, monkeypatch, model
):
    write("".join(f"{i % 2} {i % 7}:0.5 {9 + i % 3}:{i % 5}\n" for i in range(99)), "a.libsvm")
    ours = trainer.train("a.libsvm", model=model, epochs=3, out="model", progress=False)
    monkeypatch.setattr("sparsefluid.onnx._graph._LARGEST_INSIDE", 8)
    report("export", "model", "--format=onnx", "--out=out/a.onnx")
    feeds = {
        "features": np.array([["1", "10", "77"], ["3", "", ""]], object),
        "features.values": np.float32([[2, -1, 1], [0.5, 0, 0]]),
    }
    expected = ours.predict({"features": ["1:2 10:-1 77:1", "3:0.5"]})
    np.testing.assert_allclose(scores_of("out/a.onnx", feeds), expected, 0, 1e-5)
    assert "pass --overwrite" in refusal("export", "model", "--format=onnx", "--out=out/a.onnx")


def test_it_knows_an_id_in_each_spelling_that_predict_does(report):
    """pandas writes True, and 260.0 where an id is missing."""
    trained = {
        "flag": ["True", "False"] * 2,
        "user": ["260.0", "7.0", "", "8.0"],
        "day": ["2024-03-31 00:00:00", "2024-03-31 11:00:00+02:00"] * 2,
        "tags": ["260.0", "True", "1e-07", "a"],
    }
    others = {
        "flag": ["TRUE", "false", "NULL", "new"],
        "user": ["260", "7", r"\N", "9.0"],
        "day": ["2024-03-31T00:00:00.000", "2024-03-31T09:00:00Z", "2024-03-31", "NaT"],
        "tags": ["260", "true", "0.0000001", "null"],
    }
    options = {"bags": {"tags": "|"}, "cross": ["flag:user"], "epochs": 5, "progress": False}
    ours = trainer.train(trained | {"y": [1, 0, 1, 0]}, "y", out="model", **options)
    report("export", "model", "--format=onnx")
    for cells in (trained, others):
        feeds = {name: np.array(column, object) for name, column in cells.items()}
        feeds["tags"] = np.array([[tag, "a"] for tag in cells["tags"]], object)
        expected = ours.predict(cells | {"tags": feeds["tags"].tolist()})
        np.testing.assert_allclose(scores_of("model.onnx", feeds), expected, 0, 1e-6)


def test_a_model_of_an_earlier_release_is_exported(report):
    expected = json.loads((FORMATS / "2/average.json").read_text())
    report("export", FORMATS / "2/average", "--format=onnx")
    rows = [row | {"sizes": [], "tags": [], "seen": []} for row in expected["rows"]]
    feeds = {name: feeds_of(rows)[name] for name in ("user", "flag", "price")}
    np.testing.assert_allclose(scores_of("model.onnx", feeds), expected["scores"], 0, 1e-6)


def test_it_takes_no_rows_and_bags_of_no_length(report):
    ours = trainer.train(every_kind(300), "y", knots=3, out="model", **EVERY_KIND)
    report("export", "model", "--format=onnx")
    rows = [row | {"tags": [], "seen": []} for row in every_kind(3)]
    feeds = feeds_of(rows)
    np.testing.assert_allclose(scores_of("model.onnx", feeds), ours.predict(rows), 0, 1e-5)
    assert scores_of("model.onnx", {name: it[:0] for name, it in feeds.items()}).shape == (0,)
