"""`sparsefluid serve` with a program that has no recipe, and so takes its feeds by name."""

import json
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from waiting import until

from .servers import serving

pytest.importorskip("uvicorn")
pytest.importorskip("prometheus_client")

FEEDS = {"history": [[1, 2**63 + 1], [], [3]], "film": [2, 3, 99], "user": [7, 8, 7]}
ARRAYS = FEEDS | {"history": ([1, 2**63 + 1, 3], [0, 2, 2, 3])}


@pytest.fixture
def exe():
    return fluid.Executor(fluid.CPUPlace())


def test_the_attention_example_is_served_and_followed(exe, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "examples")
    import attention

    _, chance = attention.build()
    exe.run(fluid.default_startup_program())
    publisher = fluid.io.Publisher("live", list(FEEDS), [chance])

    def trained():
        for _ in range(3):
            exe.run(feed=ARRAYS | {"label": [1, 0, 1]})
        version = publisher.publish()
        [scores] = fluid.io.load_compact_model("live").run(ARRAYS)
        return 200, {"targets": {chance.name: scores.tolist()}, "version": version}

    first = trained()
    with serving("live", "--watch") as server:
        assert server.ask("/predict", {"feeds": FEEDS}) == first
        spelt = FEEDS | {"film": [[2], [3], [99]], "user": ["7", "8", 7]}
        assert server.ask("/predict", {"feeds": spelt}) == first
        about = server.ask("/model")[1]
        assert about["feeds"]["history"] == {"dtype": "int64", "shape": [-1, 1], "lod_level": 1}
        assert (about["keys"], server.metrics()["rows_total"]) == (7, 6)

        for change, status, message in [
            ({"flim": [1]}, 422, "no feed 'flim'; its feeds are ['history', 'film', 'user']"),
            ({"film": 2}, 422, 'the feed "film": it must be a list'),
            ({"film": [2, 3.5, 4]}, 422, "must hold integers, and not 3.5"),
            ({"film": [2, "tea", None]}, 422, "must hold integers, and not 'tea'"),
            ({"film": [2, 3, 2**64]}, 422, "must fit in 64 bits"),
            ({"film": [[2], [3, 4], [5]]}, 422, "its lists differ in length"),
            ({"film": [[2, 3]] * 3}, 422, 'the feed "film" has shape [3, 2]'),
            ({"history": [1, 2, 3]}, 422, "lod_level 1, so each row must be a list"),
            ({"user": [7, 8]}, 422, "concat"),
            ({"user": [7] * 10_001}, 413, "up to 10,000 rows"),
            ({"history": [[1] * 1_000_000, [], []]}, 413, "up to 512 MiB"),
        ]:
            found = server.ask("/predict", {"feeds": FEEDS | change})
            assert (found[0], message in found[1]["error"]) == (status, True), found
        assert "lacks the feeds ['history', 'film', 'user']" in str(
            server.ask("/predict", {"feeds": {}})
        )
        assert server.ask("/predict", [FEEDS])[0] == 400
        assert server.ask("/recommend", {"users": [1]})[0] == 404
        assert server.ask("/predict", {"feeds": FEEDS}) == first

        second = trained()
        assert second[1]["targets"] != first[1]["targets"]
        until(lambda: server.ask("/predict", {"feeds": FEEDS}) == second)

        other = layers.scale(layers.data("x", [1]), 2)
        fluid.io.save_compact_model("live", ["x"], [other], overwrite=True)
        until(lambda: "has other columns, feeds or targets" in str(server.ask("/model")))
        assert server.ask("/predict", {"feeds": FEEDS}) == second


def test_an_inference_model_is_served_with_ragged_targets(exe):
    points, scale = layers.data("points", [2], lod_level=2), layers.data("scale", [200])
    targets = [layers.scale(points, 2), layers.exp(scale)]
    fluid.io.save_inference_model("saved", ["points", "scale"], targets, exe)
    feeds = {"points": [[[[1, 2], [3, 4.5]], []], [[[5, 6]]]], "scale": [[0] * 200]}
    with serving("saved", "--workers=2") as server:
        doubled, ones = server.ask("/predict", {"feeds": feeds})[1]["targets"].values()
        assert (doubled, ones) == ([[[[2, 4], [6, 9]], []], [[[10, 12]]]], [[1] * 200])
        empty = server.ask("/predict", {"feeds": {"points": [], "scale": []}})
        assert list(empty[1]["targets"].values()) == [[], []]
        for rows, status, message in [
            ([["1"] * 200], 422, "must hold numbers, and not '1'"),
            ([[1e39] * 200], 422, "1e+39 is not a finite float32"),
            ([[np.nan] * 200], 422, "NaN is not a finite float32"),
            ([[1000] * 200], 422, "is not finite for these feeds"),
            ([[0] * 200] * 5001, 413, "up to 1,000,000 numbers"),
        ]:
            found = server.ask("/predict", json.dumps({"feeds": feeds | {"scale": rows}}).encode())
            assert (found[0], message in found[1]["error"]) == (status, True), found


def test_what_cannot_be_served_is_named(refusal):
    from sparsefluid import trainer
    from sparsefluid.trainer._server._app import open_service

    x = layers.data("x", [1])
    fluid.io.save_compact_model("live", ["x"], [layers.scale(x, 2)])
    with pytest.raises(trainer.InputError, match="is not a model from `sparsefluid train`"):
        trainer.load("live")
    with pytest.raises(trainer.InputError, match="holds no model"):
        open_service(Path("absent"), watch=False, verify=False)
    assert "cannot load the op library" in refusal("serve", "live", "--op-library=absent.so")
