"""One value is one id, however a tool spells it, and two values are two."""

import datetime
import decimal
import io
import json
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from saved_files import FORMATS
from sparsefluid import features

from .logs import write
from .using.servers import serving

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
arrow_csv = pytest.importorskip("pyarrow.csv")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
trainer = pytest.importorskip("sparsefluid.trainer")

pytestmark = pytest.mark.filterwarnings("ignore::sparsefluid.trainer.InputWarning")

QUICK = {"model": "lr", "epochs": 2, "rate": 0.5, "l2": 0, "progress": False}
PAIRS = {"task": "retrieval", "user": "user", "item": "item", "epochs": 1, "progress": False}
ROWS = 24


def whole(draw, limit):
    return draw.integers(-limit, limit, ROWS)


def times(draw, zone=None):
    """Some are at midnight, and none is finer than the milliseconds that pandas' JSON keeps."""
    steps = draw.choice([1, 1000, 60_000, 86_400_000], ROWS)
    counts = draw.integers(10**12, 2 * 10**12, ROWS) // steps * steps
    return pa.array(counts, pa.timestamp("ms", zone)).cast(pa.timestamp("us", zone))


def decimals(draw, scale):
    numbers = whole(draw, 50) * 10 ** draw.integers(0, scale + 1, ROWS)
    return pa.array(
        [decimal.Decimal(int(n)).scaleb(-scale) for n in numbers], pa.decimal128(20, scale)
    )


def uuids(draw):
    return [draw.bytes(16) for _ in range(ROWS - 1)] + [uuid.UUID(int=5).bytes]


def words(draw):
    known = ["007", "7", "1e3", "1000", "1.10", "1.1", "NA", "None", "Köln", "a,b", 'a"b', "it's"]
    return [*known, *draw.choice(known, ROWS - len(known)).tolist()]


def lists_of(draw, items):
    return pa.array([items[at : at + draw.integers(0, 5)] for at in range(ROWS)])


COLUMNS = {
    "integers": lambda draw: pa.array(whole(draw, 10**6)),
    "long integers": lambda draw: pa.array(17 * 10**17 + whole(draw, 1000)),
    "truth values": lambda draw: pa.array(draw.random(ROWS) < 0.5),
    "float64": lambda draw: pa.array(
        [
            float(f"{n}e{k}")
            for n, k in zip(whole(draw, 999), draw.integers(-9, 12, ROWS), strict=True)
        ]
    ),
    "float32": lambda draw: pa.array(
        np.float32(draw.uniform(1, 10, ROWS) * 10.0 ** draw.integers(-2, 7, ROWS))
    ),
    "prices": lambda draw: decimals(draw, 2),
    "decimals": lambda draw: decimals(draw, 9),
    "dates": lambda draw: pa.array(draw.integers(0, 30_000, ROWS, np.int32), pa.date32()),
    "times": times,
    "times in UTC": lambda draw: times(draw, "UTC"),
    "times in a zone": lambda draw: times(draw, draw.choice(["Europe/Berlin", "America/St_Johns"])),
    "times of day": lambda draw: times(draw).cast(pa.time64("us")),
    "durations": lambda draw: pa.array(
        whole(draw, 99) * draw.choice([1, 1000, 10**6, 86_400 * 10**6], ROWS), pa.duration("us")
    ),
    "periods": lambda draw: pa.array(
        pd.period_range("2024-03", periods=ROWS, freq=draw.choice(["M", "W", "D", "h", "Q"]))
    ),
    "text": lambda draw: pa.array(words(draw)),
    "categories": lambda draw: pa.array(words(draw)).dictionary_encode(),
    "UUIDs": lambda draw: pa.array(uuids(draw), pa.binary(16)).cast(pa.uuid()),
    "16 bytes": lambda draw: pa.array(uuids(draw), pa.binary(16)),
    "lists of integers": lambda draw: lists_of(draw, whole(draw, 1000).tolist()),
    "lists of text": lambda draw: lists_of(draw, words(draw)),
}
WRITERS = {
    "pandas.csv": lambda table, to: table.to_pandas().to_csv(to, index=False),
    "pandas.jsonl": lambda table, to: table.to_pandas().to_json(
        to, orient="records", lines=True, date_format="iso"
    ),
    "pandas.parquet": lambda table, to: table.to_pandas().to_parquet(to),
    "polars.csv": lambda table, to: pl.from_arrow(table).write_csv(to),
    "polars.jsonl": lambda table, to: pl.from_arrow(table).write_ndjson(to),
    "polars.parquet": lambda table, to: pl.from_arrow(table).write_parquet(to),
    "arrow.csv": arrow_csv.write_csv,
    "arrow.parquet": pq.write_table,
}
# The tool itself refuses these.
UNWRITABLE = {
    "durations": {"polars.csv"},
    "periods": {"pandas.jsonl", "polars.csv", "arrow.csv"},
    "UUIDs": {"pandas.jsonl", "polars.csv", "polars.jsonl", "arrow.csv"},
    "16 bytes": {"pandas.jsonl", "polars.csv", "polars.jsonl", "arrow.csv"},
    "lists of integers": {"polars.csv", "arrow.csv"},
    "lists of text": {"polars.csv", "arrow.csv"},
}
# The tool loses the value in these, so they must be refused, with that cause.
LOSSY = {
    ("long integers", "pandas"): "too large to hold an id exactly",
    ("durations", "arrow.csv"): "a number of no known unit",
    ("periods", "polars.jsonl"): "a number of no known unit",
    ("16 bytes", "pandas.csv"): "how Python prints bytes",
}


def keys_by_row(data, is_bag):
    bags = {"x": "|"} if is_bag else None
    [feed] = trainer.batches(data, label="y", bags=bags, key_rule=3, shuffle=False)
    keys, offsets = feed["x"]
    return [tuple(row.tolist()) for row in np.split(keys, offsets[1:-1])]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_typed_column_has_the_same_keys_from_every_tool_and_format(kind, seed):
    draw, is_bag = np.random.default_rng(seed), kind.startswith("lists")
    cells = COLUMNS[kind](draw)
    has_null = seed > 0  # It makes pandas hold integers as floats.
    cells = cells.take(pa.array([*range(ROWS), None if has_null else 0]))
    table = pa.table({"x": cells, "y": np.arange(len(cells)) % 2})
    expected = keys_by_row(table, is_bag)
    values = [tuple(it or ()) if is_bag else it for it in cells.to_pylist()]
    assert len(set(expected)) == len(set(values)) == len(set(zip(expected, values, strict=True)))
    assert (expected[-1] == ()) == has_null or is_bag

    forms = {"pandas": table.to_pandas(), "polars": pl.from_arrow(table)}
    forms["pandas rows"] = forms["pandas"].to_dict("records")
    for name in WRITERS.keys() - UNWRITABLE.get(kind, set()):
        WRITERS[name](table, name)
        forms[name] = name
    for name, data in forms.items():
        causes = [it for (of, by), it in LOSSY.items() if of == kind and name.startswith(by)]
        if causes and (has_null or kind != "long integers"):
            with pytest.raises(trainer.InputError, match=causes[0]):
                keys_by_row([table, data], is_bag)
        else:
            assert keys_by_row(data, is_bag) == expected, name


def learnt(cells, **options):
    """Returns a model that tells each of the cells from its neighbours."""
    labels = np.arange(len(cells)) % 2
    return trainer.train(pd.DataFrame({"x": cells, "y": labels}), "y", **QUICK | options)


@pytest.mark.parametrize("kind", ["float32", "times in a zone", "durations", "periods"])
def test_a_model_trained_on_typed_ids_scores_their_text(command, kind):
    cells = COLUMNS[kind](np.random.default_rng(0)).to_pandas()
    model, frame = learnt(cells, out="model"), pd.DataFrame({"x": cells})
    expected = model.predict(frame)
    assert len(set(expected > 0.5)) == 2
    printed = command("predict", "model", write(frame.to_csv(index=False)))[1]
    assert np.float64(printed.split()[1:]) == pytest.approx(expected)
    if kind != "periods":
        rows = json.loads(frame.to_json(orient="records", date_format="iso"))
        assert model.predict(rows) == pytest.approx(expected)


def test_the_server_reads_ids_as_training_did():
    pytest.importorskip("uvicorn")
    cells = pd.date_range("2024-03-31 11:00", periods=2, freq="h", tz="Europe/Berlin")
    expected = learnt(cells, out="model").predict({"x": [*cells, None]}).tolist()
    rows = [{"x": it} for it in ("2024-03-31T09:00:00.000Z", "2024-03-31 12:00:00+02:00", r"\N")]
    with serving("model") as server:
        assert server.ask("/predict", rows)[1]["scores"] == expected
        status, answer = server.ask("/predict", [{"x": 1711875600000}])
        assert (status, "no known unit" in answer["error"]) == (422, True)


def test_a_count_is_refused_where_the_model_has_times():
    model = learnt(pd.date_range("2024-03-01", periods=4))
    with pytest.raises(trainer.InputError, match=r"'x' in data row 1 .* no known unit.*iso"):
        model.predict([{"x": 1709251200000}])


SAME = [
    ["2024-03-31 09:00:00", "2024-03-31T09:00:00", "2024-03-31T09:00", "2024-03-31 09:00:00.000"],
    ["2024-03-31 23:30:00Z", "2024-04-01T01:30:00+02:00", "2024-03-31 20:00:00.0-0330"],
    ["2024-02-29 23:00:00Z", "2024-03-01 00:00:00+01", "2024-02-29 23:00:00 UTC"],
    ["2024-03-31", "2024-03-31T00:00:00.000", " 2024-03-31 00:00 "],
    ["PT90S", "0 days 00:01:30", "P0DT0H1M30S"],
    ["-PT86401.5S", "-2 days +23:59:58.500000", "P-2DT23H59M58.500S"],
    ["0", "-0.0", "0E-9", "0.000"],
    ["0.0000001", "1e-7", "1e-07", "1.0E-7"],
    ["15000000000", "1.5e+10", "1.5E10", "15000000000.00"],
    ["0.1", "0.10000000149011612", "0.1000000015", "0.100"],
    [str(uuid.UUID(int=0xABC)), str(uuid.UUID(int=0xABC)).upper()],
]
APART = ["007", "07.50", "7.", "1e3", "12e45", "1.2.0", "P01D", "PT", "Null", "Nan", "NA", "None"]
APART += ["1234567890.1234567891", "0.30000000000000004", "2024-02-30 01:00:00+01", "[deleted]"]


def test_rule_3_hashes_one_spelling_of_each_value():
    for standard, *others in [*SAME, *zip(APART, APART, strict=True)]:
        keys = features.id_keys("c", [standard, *others], key_rule=3)
        assert set(keys.tolist()) == set(fluid.hash_keys("c", [standard]).tolist()), standard


def test_an_id_is_shown_as_it_was_written(report):
    cells = ["2024-04-01T01:30:00+02:00", "P1D", "9.50", "ABCDEF00-0000-0000-0000-000000000000"]
    learnt(cells, out="model")
    report("export", "model")
    assert pq.read_table("vectors/x.parquet")["id"].to_pylist() == cells


def test_versions_keep_their_last_zeros_and_prices_do_not():
    low, high = learnt(["1.1", "1.10"]).predict({"x": ["1.1", "1.10"]})
    assert low < 0.5 < high
    prices = learnt(["9.95", "9.90"])
    assert prices.predict([{"x": 9.9}]) == prices.predict([{"x": "9.90"}]) > 0.5
    assert len(set(features.id_keys("x", ["1.1", "1.10"], key_rule=3, keep_zeros=True))) == 2


LONG_IDS = "x,y\n" + "".join(f"{17 * 10**17 + at},{at % 2}\n" for at in range(1000)) + ",0\n"


def test_ids_that_have_been_through_a_float_are_refused_with_a_remedy_that_works(refusal):
    frame, cause = pd.read_csv(io.StringIO(LONG_IDS)), r"too large to hold an id exactly.*Int64"
    with pytest.raises(trainer.InputError, match=f"'x' in data row 1 of the table .*{cause}"):
        trainer.train(frame, "y", **QUICK)
    for text in (frame.to_csv(index=False), "x,y\n1.23457E+11,1\n7,0\n"):
        assert "too large to hold an id" in refusal("train", write(text), "--label=y")
    assert trainer.train(frame, "y", numeric="x", **QUICK).report["rows"] == 1001

    exact = pd.read_csv(io.StringIO(LONG_IDS), dtype={"x": "Int64"})
    model = trainer.train(exact, "y", all_rows=True, **QUICK)
    assert model.evaluate(write(LONG_IDS))["auc"] > 0.99
    for rounded in ([{"x": 1.7e18}], {"x": ["a", 1.7e18]}, {"x": np.float32([2**24])}):
        with pytest.raises(trainer.InputError, match=cause):
            model.predict(rounded)
    with pytest.raises(trainer.InputError, match=cause):
        learnt([[1], [2]], bags={"x": "|"}).predict([{"x": [1.7e18]}])
    with pytest.raises(trainer.InputError, match=cause):
        learnt(["a", "b"]).evaluate({"x": ["a"], "y": [1], "g": [1.7e18]}, group="g")


@pytest.mark.parametrize("guest", [r"\N", "NULL", "null", "nan", "<NA>", "N/A", "NA", "None"])
def test_guests_are_no_user(report, guest):
    write(f"user,item\nann,tea\nbob,jam\n{guest},tea\n{guest},rye\nann,{guest}\n")
    trainer.train("data.csv", out="model", all_rows=True, **PAIRS)
    report("export", "model")
    assert sorted(pq.read_table("vectors/user.parquet")["id"].to_pylist()) == ["ann", "bob"]
    assert sorted(pq.read_table("vectors/item.parquet")["id"].to_pylist()) == ["jam", "rye", "tea"]


def test_as_a_feature_namibia_is_a_value_and_null_is_not(report):
    model = learnt(["DE", "NA", "NULL", "a|\\N|b"], bags={"x": "|"}, out="model")
    assert model.predict({"x": ["NA"]}) > model.predict({"x": [None]})
    assert model.predict({"x": ["a|null|b"]}) == model.predict({"x": ["a|b"]})
    report("export", "model")
    assert pq.read_table("vectors/x.parquet")["id"].to_pylist() == ["DE", "NA", "a", "b"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_keeps_its_rule(report, version):
    start = shutil.copytree(FORMATS / f"{version}/trained", "start")
    write("day,user,tags,price,count,bought\n0,NULL,[a|b],1,1,1\n0,3.00,a,1,1,0\n")
    report("train", "data.csv", "--init-from", start, "--out=model", "--epochs=1")
    report("export", "model")
    assert {"NULL", "3.00", "3"} <= set(pq.read_table("vectors/user.parquet")["id"].to_pylist())
    assert {"[a", "b]"} <= set(pq.read_table("vectors/tags.parquet")["id"].to_pylist())


@pytest.mark.parametrize("cell", ["2024-03-31 00:00:00", "NULL", "1.50", "1e-7", "2 days"])
def test_without_a_rule_a_cell_that_needs_one_raises(cell):
    for call in (
        lambda **rule: features.id_keys("x", ["a", cell], **rule),
        lambda **rule: features.bag_keys("x", [f"a|{cell}"], "|", **rule),
        lambda **rule: features.id_texts([cell], **rule),
        lambda **rule: trainer.batches({"x": ["a", cell]}, **rule),
        lambda **rule: trainer.batches({"x": [f"a|{cell}"]}, bags={"x": "|"}, **rule),
    ):
        with pytest.raises((fluid.Error, trainer.InputError), match="pass key_rule=3"):
            call()
        call(key_rule=1)
    assert features.id_keys("x", [cell], key_rule=1) == fluid.hash_keys("x", [cell])


def test_without_a_rule_typed_ids_that_need_one_raise_and_numbers_do_not():
    for cells in (
        [datetime.timedelta(1)],
        [decimal.Decimal("1.0000")],
        COLUMNS["periods"](np.random.default_rng(0)),
    ):
        with pytest.raises(trainer.InputError, match="pass key_rule=3"):
            trainer.batches({"x": cells})
        assert next(trainer.batches({"x": cells}, numeric="x"))["x"].shape == (len(cells), 1)
    with pytest.raises(trainer.InputError, match="pass key_rule=3"):
        trainer.batches({"x": ["[0, 10]"]}, bags={"x": ","})
    plain = ["260.0", "True", "0.25", "2024-03-31 09:00:00", "a b", None]
    [feed] = trainer.batches({"x": plain}, shuffle=False)
    assert feed["x"][0].tolist() == features.id_keys("x", plain, key_rule=3)[:-1].tolist()


@pytest.mark.parametrize(
    ("cell", "ids"),
    [
        ("[0, 10]", ["0", "10"]),
        ("[ 0 10\n 20]", ["0", "10", "20"]),
        ("[ 0. 10. nan]", ["0", "10"]),
        ("['a b', \"it's\", None, 'None']", ["a b", "it's", "None"]),
        ("[None 'a' 'b,c']", ["a", "b,c"]),
        (r'["\u00e9\ud83d\ude00", "a\"b\\"]', ["é😀", 'a"b\\']),
        ("[np.int64(1), np.str_('a')]", ["1", "a"]),
        ("[new york, paris]", ["new york", "paris"]),
        ("[[1, 2], ['a|b']]", ["1", "2", "a", "b"]),
        ("{a,b}", ["a", "b"]),
        ("(1, 2)", ["1", "2"]),
        ("[]", []),
        ("(no genres listed)", ["(no genres listed)"]),
        ("[CLS]|a|[SEP]", ["[CLS]", "a", "[SEP]"]),
        ("['open]", ["['open]"]),
    ],
)
def test_a_bag_may_be_written_as_a_list(cell, ids):
    assert features.id_texts([cell], "|", key_rule=3).to_pylist() == ids
    assert keys_by_row({"x": [cell], "y": [1]}, True) == [tuple(fluid.hash_keys("x", ids).tolist())]


def test_a_written_list_scores_as_the_list_unless_numpy_has_abridged_it():
    model = learnt(["[0, 10]", "[5]"], bags={"x": ","})
    scores = model.predict([{"x": [0, 10]}, {"x": "0,10"}, {"x": "[0, 10]"}, {"x": ["[0]", 10]}])
    assert len(set(scores)) == 1
    assert scores[0] < 0.5
    with pytest.raises(trainer.InputError, match="tolist"):
        model.predict([{"x": str(np.arange(2000))}])


def pairs_in(folder):
    users, items = (
        pq.read_table(f"{folder}/{it}.parquet").to_pydict() for it in ("users", "items")
    )
    return {
        user: {items["id"][at]: weight for at, weight in zip(own, weights, strict=True)}
        for user, own, weights in zip(users["id"], users["items"], users["weights"], strict=True)
    }


@pytest.mark.parametrize("form", ["table", "pandas.csv", "pandas.jsonl", "polars.parquet"])
def test_a_list_of_items_makes_pairs(form):
    data = pa.table(
        {"user": ["ann", "bob", "cy"], "item": [[0, 10], [], [10]], "stars": [[1, 2], [], [3]]}
    )
    if form != "table":
        WRITERS[form](data, form)
    data = data.to_pandas() if form == "table" else form
    model = trainer.train(data, weight="stars", all_rows=True, out="model", **PAIRS)
    assert pairs_in("model") == {"ann": {"0": 1, "10": 2}, "bob": {}, "cy": {"10": 3}}
    assert model.evaluate({"user": ["cy"], "item": [[0]]}) == model.evaluate(
        {"user": ["cy"], "item": [0]}
    )
    with pytest.raises(trainer.InputError, match="holds lists"):
        model.predict({"user": ["ann"], "item": [[0, 10]]})


def test_a_list_of_items_may_have_their_features_and_times_and_a_fault_names_its_row():
    rows = [
        {
            "user": "ann",
            "seen": [{"id": "tea", "price": 2, "at": 1}, {"id": "[REC]", "price": 3, "at": 9}],
        },
        {"user": "bob", "seen": [{"id": "[REC]", "price": 3, "at": 2}]},
    ]
    options = PAIRS | {"item": "seen.id", "item_features": "seen.price", "numeric": "seen.price"}
    report = trainer.train(rows, valid_after="seen.at=5", out="model", **options).report
    assert pairs_in("model") == {"ann": {"tea": 1, "[REC]": 1}, "bob": {"[REC]": 1}}
    assert report["valid"]["recall@20"] == 1
    rows[1]["seen"][0]["price"] = "cheap"
    with pytest.raises(trainer.InputError, match="in data row 2 of the table is 'cheap'"):
        trainer.train(rows, **options)
    with pytest.raises(trainer.InputError, match="a list whose ids have no quotes"):
        trainer.train({"user": ["a", "b"], "item": ["[tea]", "[tea, jam]"]}, **PAIRS)
    with pytest.raises(trainer.InputError, match="not with one entry for each item"):
        trainer.train({"user": ["a"], "item": [[1, 2]], "w": [[1]]}, weight="w", **PAIRS)


@pytest.mark.parametrize("form", ["arrow", "pandas", "polars", "data.parquet", "data.feather"])
def test_the_fields_of_a_struct_are_columns_as_in_json_lines(form):
    users = [{"id": at, "geo": {"city": "ab"[at % 2]}} for at in range(3)] + [None]
    rows = [{"user": it, "other": {"a": 1}, "y": at % 2} for at, it in enumerate(users)]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, "data.parquet")
    pytest.importorskip("pyarrow.feather").write_feather(table, "data.feather")
    data = {"arrow": table, "pandas": table.to_pandas(), "polars": pl.from_arrow(table)}.get(
        form, form
    )
    options = QUICK | {"ids": "user.id,user.geo.city"}
    model = trainer.train(data, "y", **options)
    of_json = trainer.train(write("\n".join(map(json.dumps, rows)), "data.jsonl"), "y", **options)
    assert model.report["keys"] == 5
    assert model.predict(table.to_pandas()).tolist() == of_json.predict(rows).tolist()


def test_a_struct_is_named_as_a_whole_and_a_map_is_refused_only_if_it_is_used():
    table = {"x": [{"a": 1, "b": 2}] * 100, "map": [{str(at): 1} for at in range(100)]}
    assert next(trainer.batches(table, ids="x")).keys() == {"x.a", "x.b"}
    assert next(trainer.batches(table | {"z": [1] * 100}, ignore="x,map")).keys() == {"z"}
    with pytest.raises(trainer.InputError, match=r"'map' holds map.*--ignore it"):
        trainer.batches(table)


def test_bytes_are_text_a_uuid_or_hex():
    cells = [b"sixteen letters!", "é".encode(), uuid.UUID(int=2**127).bytes, b"\xff\x00", None]
    texts = ["sixteen letters!", "é", str(uuid.UUID(int=2**127)), "ff00", None]
    keys = [keys_by_row({"x": it, "y": [0] * 5}, False) for it in (cells, texts)]
    assert keys[0] == keys[1]


def test_every_layout_of_an_arrow_column_is_read():
    cells, bags = ["a", "a", "b", "a"], [["a"], [], ["b", "a"]]
    runs = pytest.importorskip("pyarrow.compute").run_end_encode(pa.array(["z", *cells]))[1:]
    categories = pl.Series(cells, dtype=pl.Categorical)
    expected = fluid.hash_keys("x", cells).tolist()
    for column in (runs, pa.chunked_array(categories), pa.chunked_array([runs[:1], runs[1:]])):
        assert fluid.hash_keys("x", column).tolist() == expected
        assert features.id_keys("x", column).tolist() == expected
        assert next(trainer.batches({"x": column}, shuffle=False))["x"][0].tolist() == expected
    for kind in (pa.list_view, pa.large_list_view):
        views = pa.array(bags, kind(pa.string()))
        wanted = fluid.hash_keys("x", ["a", "b", "a"]), [0, 1, 1, 3]
        np.testing.assert_equal(features.bag_keys("x", views, "|"), wanted)
        [feed] = trainer.batches({"x": views}, bags={"x": "|"}, shuffle=False)
        np.testing.assert_equal(feed["x"], wanted)


@pytest.mark.parametrize("prefix", ["", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "PMI_"])
def test_batches_shares_the_rows_under_a_launcher_that_was_not_joined(monkeypatch, prefix):
    def rows():
        feeds = trainer.batches({"x": ["a"] * 100, "y": range(100)}, label="y", batch_size=10)
        return [int(label) for feed in feeds for label in feed["y"][:, 0]]

    monkeypatch.setenv(f"{prefix or 'WORLD_'}SIZE", "2")
    with pytest.raises(fluid.Error, match="not which rows are this one's"):
        rows()
    parts = []
    for rank in "01":
        monkeypatch.setenv(f"{prefix}RANK", rank)
        parts.append(rows())
    assert (len(parts[0]), sorted(parts[0] + parts[1])) == (50, list(range(100)))
    with fluid.distributed.training_apart():
        assert len(rows()) == 100


def test_batches_does_not_guess_what_slurms_tasks_are_for(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(fluid.Error, match=r"init\(\) first.*training_apart"):
        trainer.batches({"x": ["a"]})


@pytest.mark.parametrize("rounding", [1, 1000])
def test_no_edge_is_anyones_value(report, rounding):
    salaries = np.random.default_rng(0).lognormal(11, 0.4, 2000) // rounding * rounding
    learnt(salaries, numeric="x", out="model")
    [edges] = (
        it["edges"] for it in json.loads(Path("model/recipe.json").read_text())["columns"][:1]
    )
    assert not set(edges) & set(salaries)
    assert all(edge % 50 == 0 for edge in edges)
    counts = np.bincount(np.searchsorted(edges, salaries, "right"))
    assert (len(counts), counts.min() > 0.8 * counts.mean()) == (6, True)


def test_an_edge_parts_any_two_numbers():
    from sparsefluid.trainer._dataset._edges import _edges_of

    for low, high, edge in [
        (0, 1, 0.5),
        (-3, 8, 0),
        (1e-300, 3e-300, 2e-300),
        (1, 1 + 2**-52, 1 + 2**-52),
    ]:
        assert _edges_of(np.float64([low, high] * 50), 4) == [edge]
