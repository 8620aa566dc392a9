"""Cells of the usual types go straight to C++, and score as they do by way of Arrow."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
trainer = pytest.importorskip("sparsefluid.trainer")

pytestmark = pytest.mark.filterwarnings("ignore::sparsefluid.trainer.InputWarning")

EAST = dt.timezone(dt.timedelta(hours=2))
NUMBERS = [
    *(kind(7) for kind in (np.int8, np.int16, np.int32, np.int64, np.longlong, np.float32)),
    *(kind(200) for kind in (np.uint8, np.uint16, np.uint32, np.uint64, np.float64)),
    *(np.float32(0.1), np.float32(1.25), np.float32("nan"), np.int64(-3), np.bool_(True)),
    *(np.uint64(2**64 - 1), 2**70, Decimal("2.50"), Decimal("100"), Decimal("0.00")),
    *(pd.NA, pd.NaT, np.str_("7"), b"200"),
]
IDS = [
    *NUMBERS,
    *(np.str_("tea"), b"tea", uuid.UUID(int=5), dt.date(2024, 3, 1), dt.datetime(2024, 3, 1)),
    *(dt.datetime(2024, 3, 1, 1, 20, 30, 500), dt.datetime(2024, 3, 1, 1, tzinfo=EAST)),
    *(pd.Timestamp("2024-03-01 10:00:00.25"), pd.Timestamp("2024-03-01 10:00", tz=EAST)),
]
BAGS = [
    *(np.array([7, 200]), np.array(["tea", "7"]), np.array([0.1, 7], np.float32), np.array([])),
    *(("tea", 7), {"tea"}, frozenset([7]), [np.int64(7), np.str_("tea"), None], np.int64(7)),
]
FOR_PYTHON = [np.float32(2**24), np.timedelta64(7, "s"), b"\xff", Decimal("1E+2"), Decimal("-0")]


@pytest.fixture(scope="module")
def model():
    """Every cell has a weight of its own, so a cell that is spelt otherwise changes the score."""
    rng = np.random.default_rng(0)
    ids = [*IDS, *FOR_PYTHON[1:]]
    rows = [
        {"id": cell, "tags": [cell], "x": x, "y": rng.normal()}
        for cell in ids
        for x in (-5, 0.05, 0.1, 1, 1.25, 2.5, 7, 100, 200, 1e19)
    ]
    options = {"ids": "id", "bags": "tags:|", "numeric": "x", "model": "lr", "epochs": 1}
    return trainer.train(rows, "y", progress=False, **options)


@pytest.mark.parametrize(("name", "cells"), [("id", IDS), ("x", NUMBERS), ("tags", BAGS)])
def test_a_cell_scores_in_a_dict_as_in_a_column(model, name, cells):
    native = model._opened.scorer.native
    for cell in cells:
        row = {"id": "tea", "tags": "tea", "x": 1} | {name: cell}
        found = native.score_dicts([row], {})
        assert found, cell
        assert found.values == model.predict({key: [it] for key, it in row.items()}), cell
        shared = {name: row.pop(name)}
        assert found.values == model.predict([row], shared=shared), cell


def test_other_cells_are_left_to_python(model):
    native = model._opened.scorer.native
    for cell in FOR_PYTHON:
        assert native.score_dicts([{"id": cell, "tags": "", "x": 1}], {}) is None, cell
    with pytest.raises(trainer.InputError, match="'id'"):
        model.predict([{"id": np.float32(2**24), "tags": "", "x": 1}])


def test_a_column_of_missing_cells_is_reported(model):
    rows = [{"id": 7, "tags": np.array([7, 200]), "x": cell} for cell in [pd.NA, None] * 10]
    with pytest.warns(trainer.InputWarning, match="'x' is missing in all of the 20 rows"):
        model.predict(rows)


def test_one_table_after_another_may_have_other_columns():
    """The scorer keeps what it found out about the last table's schema."""
    pa = pytest.importorskip("pyarrow")
    log = [{"a": n % 3, "b": n % 5, "y": int(n % 3 > n % 5)} for n in range(60)]
    model = trainer.train(log, "y", ids=["a", "b"], epochs=2, progress=False)
    a, b = pa.array([0, 1, 2]), pa.array([2, 2, 2])
    expected = model.predict([{"a": n, "b": 2} for n in range(3)]).tolist()
    for table, shared in [
        (pa.table({"a": a, "b": b}), None),
        (pa.record_batch({"b": b, "a": a}), None),
        (pa.table({"b": b.cast(pa.decimal128(20)), "a": a}), None),
        (pa.table({"a": pa.chunked_array([a[:1], a[:0], a[1:]])}), {"b": 2}),
    ]:
        for _ in range(2):
            assert model.predict(table, shared=shared).tolist() == expected
    with pytest.raises(trainer.InputError, match="lacks"):
        model.predict(pa.table({"a": a}))
