"""Files other than delimited text, and cells that have a type."""

import csv
import datetime
import decimal
import gzip
import io
import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from saved_files import FORMATS

from ..logs import QUICK, SHOP, clicks, shop, weights_in, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")


def as_json_lines(text):
    """As Spark writes them, without nulls. Some users are numbers and some are text."""
    lines = []
    for at, row in enumerate(csv.DictReader(io.StringIO(text))):
        typed = {name: json.loads(cell) for name, cell in row.items() if cell and name != "tags"}
        typed |= {"user": row["user"]} if at % 2 else {}
        lines.append(json.dumps(typed | {"tags": row["tags"].split("|")}) + "\n")
    return "".join(lines)


@pytest.mark.usefixtures("_small_pieces")
def test_json_lines_give_the_model_of_their_csv(train, refusal, command):
    lines, clean = as_json_lines(shop()), train(shop(), *SHOP, *QUICK, "--out=clean")
    assert train(lines, *SHOP, *QUICK, name="data.jsonl") == clean
    windows = "\ufeff" + lines.replace("\n", "\r\n\r\n").strip()
    assert train(gzip.compress(windows.encode()), *SHOP, *QUICK, name="data.json.gz") == clean
    assert "pass --format jsonl" in refusal("train", write(lines, "log"), *SHOP)
    assert train(lines, *SHOP, *QUICK, "--format=jsonl", "--out=model", name="log") == clean
    assert weights_in("model") == weights_in("clean")
    assert command("predict", "model", "log")[1] == command("predict", "model", "data.csv")[1]


def test_no_id_in_json_passes_through_a_float(train, report):
    ids = [2**53, 2**53 + 1, 2**64 + 1, 2**64 + 2, str(2**53), 7, "7", 7.0, None]
    lines = "".join(
        json.dumps({"user": {"id": id}, "y": at % 2 == 0}) + "\n" for at, id in enumerate(ids)
    )
    train(lines, "--label=y", "--out=model", name="data.jsonl")
    report("export", "model")
    assert pq.read_table("vectors/user.id.parquet")["id"].to_pylist() == list(
        map(str, [*ids[:4], 7])
    )


@pytest.mark.usefixtures("_small_pieces")
def test_a_field_that_starts_late_is_not_dropped_in_silence(refusal, report):
    write('{"u": 1, "y": 0}\n' * 300 + '{"u": 1, "promo": "x", "y": 1}\n', "data.jsonl")
    job = "train", "data.jsonl", "--label=y", *QUICK
    assert "line 301 has the field 'promo', which the first lines lack" in refusal(*job)
    assert report(*job, "--names=promo")["keys"] == 2
    assert report(*job, "--names=promo", "--ignore=promo")["keys"] == 1
    assert report(*job, "--ids=u")["keys"] == 1


def test_one_that_starts_in_a_later_file_is_read(report):
    write('{"u": 1, "y": 0}\n{"u": 1, "y": 1}\n', "monday.jsonl")
    write('{"u": 1, "promo": "x", "y": 1}\n', "tuesday.jsonl")
    assert report("train", "monday.jsonl", "tuesday.jsonl", "--label=y", *QUICK)["keys"] == 2


def test_pythons_nan_is_missing_but_not_within_text():
    rows = [
        {"u": 'NaN "NaN" \\', "p": math.nan, "q": math.inf},
        {"u": math.nan, "p": 2, "q": -math.inf},
    ]
    write("\n".join(map(json.dumps, rows)), "data.jsonl")
    [feed] = trainer.batches("data.jsonl", ids="u", numeric="p", shuffle=False, missing=-1)
    expected = {"u": (fluid.hash_keys("u", [rows[0]["u"]]), [0, 1, 1]), "p": [[-1], [2]]}
    np.testing.assert_equal(feed, expected)
    with pytest.raises(trainer.InputError, match=r"'q' in data row 1 of data\.jsonl is 'inf'"):
        trainer.batches("data.jsonl", numeric="q")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"u": 2, "y"', "line 3 is not JSON"),
        ("[1, 2]", "line 3 is not a JSON object"),
        ('{"u": 1, "u": 2, "y": 1}', 'has the field "u" twice'),
        ('{"u": ' + "[" * 100_000, "nests more than 64 deep"),
        ('{"u": [1, 2], "y": 1}', "name it in --bags"),
        ('{"u": 1}', "'y' in data row 2 of data.jsonl is missing"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_json_line_is_named(refusal, line, message):
    write(f'{{"u": 1, "y": 0}}\n\n{line}\n', "data.jsonl")
    assert message in refusal("train", "data.jsonl", "--label=y")


def sparse_lines(scale=1, fields=False):
    """The label is the sign of a product of two values, which only their pair can tell."""
    draw, lines = random.Random(0), []
    for _ in range(3000):
        values = {
            at: draw.choice([-1, 1]) * draw.uniform(0.5, 1) for at in (1, 2, draw.randint(3, 9))
        }
        items = (f"{f'{at % 3}:' * fields}{at}:{value * scale:.4g}" for at, value in values.items())
        lines.append(f"{'+1' if values[1] * values[2] > 0 else '-1'} {' '.join(items)}\n")
    return "".join(lines)


@pytest.mark.parametrize(("name", "scale"), [("libsvm", 1), ("libffm", 1e6)])
def test_a_features_value_weighs_its_row(train, refusal, command, device, name, scale):
    text = sparse_lines(scale, fields=name == "libffm")
    assert f"pass --format {name}" in refusal("train", write(text, "log.txt"), "--label=0")
    options = "--format", name, "--epochs=3", "--rate=0.2", "--l2=0", "--device", device
    found = train(text, *options, "--out=model", name="log.txt")
    assert (found["rows"], found["keys"], found["valid"]["auc"] > 0.99) == (3000, 9, True)
    assert train(text, *options, "--model=lr", name="log.txt")["valid"]["auc"] < 0.6

    items = [line.partition(" ")[2] for line in text.splitlines()[:9]]
    scores = command("predict", "model", write("\n".join(items), "new.txt"))[1].split()[1:]
    assert trainer.load("model").predict({"features": items}) == pytest.approx(np.float64(scores))


def test_all_that_libsvm_allows_is_read():
    write(
        "# made by hand\n+1 qid:3 1:.5\t7:-2e1  # first\r\n\n-1 qid:3\n 1.0 2:0 0:1. \n", "data.svm"
    )
    [feed] = trainer.batches("data.svm", label="label", ids="qid", shuffle=False)
    expected = {
        "label": [[1], [0], [1]],
        "qid": (fluid.hash_keys("qid", [3, 3]), [0, 1, 2, 2]),
        "features": (fluid.hash_keys("features", [1, 7, 0]), [0, 2, 2, 3]),
        "features.values": ([0.5, -20, 1], [0, 2, 2, 3]),
    }
    np.testing.assert_equal(feed, expected)


@pytest.mark.parametrize("line", ["1 2", "1 2:", "1 2:x", "1,2 3:1", "1 1:2:3", "1 2:nan"])
def test_a_bad_libsvm_line_is_named(refusal, line):
    assert "line 2 is not libsvm's" in refusal("train", write(f"0 1:1\n{line}\n", "data.svm"))


def test_random_lines_are_libsvm_exactly_if_a_plain_parser_takes_them():
    def parsed(line):
        label, *items = line.partition("#")[0].split()
        pairs = [item.split(":") for item in items]
        if not all(index.isdigit() for index, _ in pairs):
            raise ValueError
        return float(label), [float(value) for _, value in pairs if float(value)]

    draw, outcomes = random.Random(0), set()
    for _ in range(300):
        line = "2 " + "".join(
            draw.choices([" 1:2", " 30:", "4", ".", "-", " ", ":", "#", "e1"], k=draw.randint(1, 5))
        )
        try:
            expected = parsed(line)
        except ValueError:
            expected = None
        try:
            [feed] = trainer.batches(write(line, "data.svm"))
            found = feed["label"].item(), pytest.approx(feed["features.values"][0].tolist())
        except trainer.InputError:
            found = None
        assert found == expected, line
        outcomes.add(found is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 |f a b\n-1 |f c\n", "Vowpal Wabbit"),
        ("1 2.0 'tag|user u1 |item i1\n0 |user u2 |item i1\n", "Vowpal Wabbit"),
        ("0 | price:.23 sqft:.25\n1 | price:.18 sqft:.15\n", "Vowpal Wabbit"),
        ("1 0 2 11 12 1 5\n1 1 1 13 1 6\n", "Paddle's slot text"),
        ("click:0 dense:0.5 1:737395\nclick:1 dense:0.1 1:715353\n", "Paddle's slot text"),
    ],
)
def test_other_tools_text_is_refused_by_name(refusal, text, name):
    assert name in refusal("train", write(text), "--label=0")


def test_a_folder_from_spark_is_read_with_its_partitions(report, refusal, command):
    import pyarrow.dataset

    table = pa.table({"country": ["de", "a/b", None] * 30, "user": ["x"] * 90, "y": [1, 0, 0] * 30})
    pyarrow.dataset.write_dataset(
        table, "log", format="parquet", partitioning=["country"], partitioning_flavor="hive"
    )
    write("", "log/_SUCCESS")
    write("junk", "log/country=de/.part-0.parquet.crc")
    for files in ("log", "log/*", "log/*/*.parquet"):
        found = report("train", files, "--label=y", *QUICK, "--out=model", "--overwrite")
        assert (found["rows"], found["keys"], found["valid"]["auc"]) == (90, 3, 1)
    report("export", "model")
    assert sorted(pq.read_table("vectors/country.parquet")["id"].to_pylist()) == ["a/b", "de"]
    assert '"de",0.' in command("predict", "model", "log/country=de", "--keep=country")[1]

    Path("rate=0.1").mkdir()
    assert (
        report("train", write(clicks(), "rate=0.1/data.csv"), "--label=label", *QUICK)["keys"] == 12
    )
    Path("log/_delta_log").mkdir()
    assert "is a Delta table" in refusal("train", "log", "--label=y")


def test_many_small_files_are_one(train, report):
    header, *lines = clicks(3000).splitlines()
    Path("parts").mkdir()
    for at in range(300):
        write("\n".join([header, *lines[at * 10 : at * 10 + 10]]), f"parts/part-{at:05}.csv")
    write("", "parts/part-00300.csv")
    options = "--label=label", *QUICK
    assert report("train", "parts", *options) == train(clicks(3000), *options)


def test_a_list_of_numbers_has_a_feature_for_each_position(report, refusal):
    vectors = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
    pq.write_table(pa.table({"v": list(vectors), "y": vectors[:, 1] > 0}), "data.parquet")
    found = report("train", "data.parquet", "--label=y", "--numeric=v", *QUICK, "--out=model")
    assert (found["keys"], found["valid"]["auc"] > 0.95) == (3 * 5, True)
    assert [file["rows"] for file in report("export", "model")["files"]] == [15]
    model = trainer.load("model")
    high, low, _ = model.predict({"v": [[0, 3, 0], [0, -3], None]})
    assert low < 0.5 < high
    with pytest.raises(trainer.InputError, match=r"row 1 .* has more numbers"):
        model.predict({"v": [[1, 2, 3, 4]]})
    assert "name it in --bags" in refusal("train", "data.parquet", "--label=y")


DAYS = [datetime.date(2024, 3, 1), datetime.date(2024, 3, 2)]
SAME_IDS = {
    "decimals": (pa.array(map(decimal.Decimal, ["260", "0"]), pa.decimal128(38, 9)), [260, 0]),
    "durations": (pa.array([90, 2], pa.duration("s")), pa.array([90_000, 2000], pa.duration("ms"))),
    "dates": (pa.array(DAYS), np.array(DAYS, "datetime64[ns]")),
    "midnights": (pa.array(np.array(DAYS, "datetime64[ms]")), ["2024-03-01", "2024-03-02"]),
}


@pytest.mark.parametrize("kind", SAME_IDS)
def test_an_id_is_the_same_in_each_type_that_can_hold_it(report, kind):
    trained, served = SAME_IDS[kind]
    pq.write_table(pa.table({"id": trained, "y": [1, 0]}), "data.parquet")
    report("train", "data.parquet", "--label=y", "--out=model")
    high, low = trainer.load("model").predict({"id": served})
    assert [high, low] == trainer.load("model").predict({"id": trained}).tolist()
    assert low < 0.5 < high

    pq.write_table(pa.table({"id": served}), "served.parquet")
    for key_rule in (1, 2):
        [a], [b] = (
            trainer.batches(name, ids="id", key_rule=key_rule)
            for name in ("data.parquet", "served.parquet")
        )
        assert (a["id"][0].tolist() == b["id"][0].tolist()) == (key_rule == 2)


def test_a_model_of_version_1_keeps_its_rule_for_keys(report):
    row = {
        "day": [0],
        "user": [decimal.Decimal("3.00")],
        "tags": ["a"],
        "price": [1],
        "count": [1],
        "bought": [1],
    }
    scores = [
        trainer.load(FORMATS / "1/trained").predict(row | {"user": [u]})
        for u in (*row["user"], "new", 3)
    ]
    assert scores[0] == scores[1] != scores[2]
    pq.write_table(pa.table(row), "data.parquet")
    start = shutil.copytree(FORMATS / "1/trained", "start")
    assert (
        report("train", "data.parquet", "--init-from", start, "--out=model")["keys"]
        == 8 + 5 + 4 + 1
    )
    recipe = json.loads(Path("model/recipe.json").read_text())
    assert (recipe["version"], recipe["key_rule"]) == (3, 1)
    midnight = ["2024-03-01 00:00:00"]
    assert fluid.features.id_keys("d", midnight, key_rule=1) == fluid.hash_keys("d", midnight)
    assert fluid.features.id_keys("d", midnight, key_rule=2) == fluid.hash_keys("d", ["2024-03-01"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_encoder_writes_floats_as_arrow_does(dtype):
    from sparsefluid.trainer._reading._text import as_text

    draw = np.random.default_rng(0)
    numbers = draw.normal(size=5000) * 10.0 ** draw.integers(-30, 30, 5000)
    column = pa.array(
        np.r_[numbers, numbers.round(), 10.0 ** np.arange(-25, 25), -0.0, np.inf].astype(dtype)
    )
    is_exact = np.abs(column) < 2 ** (np.finfo(dtype).nmant + 1)
    column = column.filter(is_exact | np.isinf(column))
    pq.write_table(pa.table({"x": column}), "data.parquet")
    [feed] = trainer.batches("data.parquet", shuffle=False, batch_size=len(column), key_rule=1)
    np.testing.assert_equal(
        feed["x"][0], fluid.features.id_keys("x", as_text(column, "x"), key_rule=1)
    )
