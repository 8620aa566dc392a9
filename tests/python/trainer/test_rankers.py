"""`fwfm`, which nothing outside its own file knows of."""

import re
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid

from .logs import weights_in
from .test_ranking import drawn

trainer = pytest.importorskip("sparsefluid.trainer")

FIXED = {"rate": 0.25, "l2": 0.001, "progress": False}


def three_pairs(rows, seed=0):
    """Only three of the 15 pairs of fields interact. In one dimension, `fm` cannot say that."""
    random = np.random.default_rng(seed)
    table = {name: random.integers(10, size=rows) for name in "abcdef"}
    effects = np.random.default_rng(9).normal(size=(6, 10))
    a, b, c, d, e, f = (its[ids] for its, ids in zip(effects, table.values(), strict=True))
    return table | {"y": drawn(2 * (a * b + c * d - e * f), random)}


def pair_weights(folder):
    scope = fluid.Scope()
    with fluid.scope_guard(scope):
        fluid.io.load_inference_model(folder, fluid.Executor(fluid.CPUPlace()))
    learnt = np.array(scope.var("weights.field_pairs.w").get_tensor())
    return 1 + 10 * (learnt + learnt.T)


def test_it_learns_which_fields_interact():
    options = {"width": 1, "epochs": 8, "test": three_pairs(3000, seed=1), **FIXED}
    plain, weighted = (
        trainer.train(three_pairs(5000), "y", model=model, out=model, **options).report["test"]
        for model in ("fm", "fwfm")
    )
    assert weighted["logloss"] < plain["logloss"] - 0.05
    sizes = np.triu(abs(pair_weights("fwfm")), 1)
    assert np.argwhere(sizes >= np.sort(sizes, None)[-3]).tolist() == [[0, 1], [2, 3], [4, 5]]


def test_it_is_published_updated_and_replaced():
    rows, new = three_pairs(600), three_pairs(50, seed=1)
    model = trainer.train(rows, "y", model="fwfm", epochs=2, out="model", publish="live", **FIXED)
    first = trainer.load("live").predict(new)
    np.testing.assert_allclose(first, model.predict(new), 0, 0.01)

    before = pair_weights("model")
    options = {"out": "model", "overwrite": True, "epochs": 1, **FIXED}
    model = trainer.train(three_pairs(600, seed=2), init_from="model", publish="live", **options)
    assert (model.report["version"], model.report["settings"]["model"]) == (2, "fwfm")
    assert abs(pair_weights("model") - before).max() > 0.01
    np.testing.assert_allclose(trainer.load("live").predict(new), model.predict(new), 0, 0.01)

    trainer.train(rows, "y", model="fm", **options)
    assert weights_in("model").keys() == {"weights.ids", "weights.bias"}


def test_too_many_fields_are_refused():
    rows = {"sizes": np.arange(2049 * 4.0).reshape(4, -1).tolist(), "y": [0, 1, 0, 1]}
    with pytest.raises(trainer.InputError, match="up to 2,048 fields, and not 2,049"):
        trainer.train(rows, "y", numeric="sizes", model="fwfm", **FIXED)


def test_only_its_own_file_names_a_ranker():
    """`fm` is left out, since it is the default."""
    root = Path(__file__).parents[3]
    sources = [*(root / "python").rglob("*.py"), *(root / "paddle").rglob("*.[ch]*")]
    name = re.compile(r'fwfm|"(deepfm|dcn)"|[=(] ?"lr"')
    assert [path.name for path in sources if name.search(path.read_text())] == ["_fwfm.py"]
