import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid

from .logs import QUICK, SHOP, clicks, shop, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
trainer = pytest.importorskip("sparsefluid.trainer")

FIXTURE = Path(__file__).parents[2] / "formats/1/trained"


@pytest.fixture
def _model(train):
    train(shop(), *SHOP, *QUICK, "--out=model")


@pytest.fixture
def predict(command):
    def run(content, *options):
        status, output, messages = command("predict", "model", write(content, "new.csv"), *options)
        assert status == 0, messages
        return list(csv.DictReader(io.StringIO(output)))

    return run


def scores(rows):
    return [float(row["score"]) for row in rows]


def columns_of(text, *positions):
    return "".join(",".join(line.split(",")[i] for i in positions) + "\n" for line in text.split())


@pytest.mark.usefixtures("_model")
def test_every_way_to_predict_agrees(predict, report, device):
    pd = pytest.importorskip("pandas")
    new = shop(200, seed=1, users=60)
    rows = predict(new, "--keep=User,0")
    assert [f"{r['user']},{r['day']}" for r in rows] == columns_of(new, 1, 0).split()[1:]
    expected, frame = scores(rows), pd.read_csv("new.csv")

    assert report("predict", "model", "new.csv", "--out=scores.parquet") == {"rows": 200}
    assert pq.read_table("scores.parquet").to_pydict() == {"score": expected}
    assert scores(predict(columns_of(new, 0, 3, 2, 1))) == expected
    assert scores(predict(new.partition("\n")[2], "--no-header")) == expected
    model = trainer.load("model", device=device)
    lists = frame.assign(tags=frame["tags"].str.split("|"), user=frame["user"].astype("category"))
    for table in (
        frame,
        pa.table(frame),
        frame.to_dict("list") | {"request": 5},
        frame.to_dict("records"),
        frame.set_index("user"),
        lists,
    ):
        assert model.predict(table) == pytest.approx(expected, rel=1e-5)
    assert model.predict(frame[:0]).shape == (0,)


@pytest.mark.usefixtures("_model")
def test_threads_share_a_model():
    model, users = trainer.load("model"), [str(user) for user in range(40)] * 5

    def score(users):
        return model.predict({"user": users, "tags": ["a"] * len(users), "price": [2] * len(users)})

    with ThreadPoolExecutor(4) as pool:
        singly = np.concatenate(list(pool.map(score, [[user] for user in users])))
    assert singly == pytest.approx(score(users), rel=1e-6)


def test_typed_ids_are_those_of_the_text(train):
    ids = [2**64 - 1, 2**64 - 2, 123456789012345]
    text = "".join(
        f"{n},{flag},{y}\n" for n, flag, y in zip(ids, [True, False, True], "101", strict=True)
    )
    train(f"n,flag,y\n{text}", "--label=y", "--out=model")
    model, flags = trainer.load("model"), [True, False, True]
    expected = model.predict({"n": list(map(str, ids)), "flag": ["TRUE", "false", "True"]}).tolist()
    assert model.predict({"n": ids, "flag": flags}).tolist() == expected
    assert model.predict({"n": np.uint64(ids), "flag": np.array(flags)}).tolist() == expected
    assert model.predict({"n": np.float64(ids[2:]), "flag": [True]})[0] == expected[2]
    assert model.predict({"n": [None], "flag": [True]})[0] != expected[2]


def test_a_server_reads_typed_columns_as_the_command_does(report):
    times = pa.array([0, 1_500] * 4, pa.timestamp("ms", "Europe/Berlin"))
    uuids = pa.array([bytes(16), bytes(range(16))] * 4, pa.uuid())
    table = pa.table(
        {"time": times, "uuid": uuids, "single": np.float32([0.1, 2] * 4), "y": [0, 1] * 4}
    )
    pq.write_table(table, "data.parquet")
    report("train", "data.parquet", "--label=y", "--out=model")
    report("predict", "model", "data.parquet", "--out=scores.parquet")
    served = trainer.load("model").predict(table)
    assert served.tolist() == pq.read_table("scores.parquet")["score"].to_pylist()
    with pytest.raises(trainer.InputError, match="not of type dict"):
        trainer.load("model").predict(table.to_pandas().to_dict())


@pytest.mark.usefixtures("_model")
def test_predict_warns_of_skipped_lines_and_unknown_ids(command):
    job = "predict", "model", write("user,tags,price\n,,\n" + "u1,a,1\n" * 20)
    assert len(command(*job)[1].split()) == 1 + 21  # Only its place says whose a score is.
    _, _, messages = command(*job, "--keep=user")
    assert "lines of only empty fields were skipped in data.csv: 1" in messages
    assert "knows none of the first 20 ids in 'user'" in messages


def test_without_a_header_the_label_may_be_absent_too(train, predict, refusal):
    text = columns_of(clicks(), 2, 0, 1).partition("\n")[2]
    train(text, "--label=0", *QUICK, "--out=model")
    assert scores(predict(columns_of(text, 1, 2))) == scores(predict(text))
    assert "has 1 columns, not 3" in refusal("predict", "model", write(columns_of(text, 1)))


def test_a_file_of_one_column(train, predict):
    train("tags,y\na|b,1\nc|d,0\n", "--label=y", "--bags=tags:|", "--out=model")
    low, high = scores(predict("tags\nc|d\na|b\n"))
    assert low < 0.5 < high


@pytest.mark.usefixtures("_model")
def test_kept_cells_stay_text(predict):
    cells = ["'); DROP TABLE x; --", '[red]"a",\nb', "-1.5", "=1+1", "@SUM(A1)", "-x"]
    csv.writer(text := io.StringIO()).writerows(
        [["user", "tags", "price", "score"], *([1, "a", 1, cell] for cell in cells)]
    )
    rows = predict(text.getvalue(), "--keep=score")
    assert [row["score"] for row in rows] == [*cells[:3], *(f"'{cell}" for cell in cells[3:])]
    assert list(rows[0]) == ["score", "predicted_score"]
    assert [row["score"] for row in predict(text.getvalue(), "--keep=3", "--verbatim")] == cells


@pytest.mark.usefixtures("_model")
def test_a_failure_leaves_the_output_as_it_was(refusal):
    write("mine", "scores.csv")
    job = ("predict", "model", write("user,tags,price\n1,a,1\n2,b,dear\n"), "--out=scores.csv")
    assert "--overwrite" in refusal(*job)
    assert "data row 2" in refusal(*job, "--overwrite")
    assert (Path("scores.csv").read_text(), list(Path().glob(".*"))) == ("mine", [])
    assert "lacks ['price', 'tags']" in refusal("predict", "model", write("user,tag\n1,a\n"))
    with pytest.raises(trainer.InputError, match="differ in length"):
        trainer.load("model").predict({"user": [1], "tags": ["a"], "price": []})


@pytest.mark.usefixtures("_model")
def test_evaluate_gives_the_figures_of_the_predictions(predict, report):
    rows = predict(shop(300, seed=1, users=50), "--keep=day,user,count,bought")
    day, weights, labels, chances = (
        np.array([float(row[name]) for row in rows]) for name in ("day", "count", "bought", "score")
    )

    def auc(is_in):
        pairs = np.outer(is_in * weights * labels, is_in * weights * (1 - labels))
        return np.average(np.sign(chances[:, None] - chances) / 2 + 0.5, weights=pairs)

    users = [int(row["user"]) for row in rows if row["user"]]
    found = report("evaluate", "model", "new.csv", "--group=day")
    assert found.pop("unseen_by_column") == {"user": np.mean(np.array(users) >= 40), "tags": 0}
    assert 0 < found.pop("unseen") < 0.2
    assert found == pytest.approx(
        {
            "rows": 300,
            "auc": auc(day >= 0),
            "logloss": np.average(-np.log(np.where(labels, chances, 1 - chances)), weights=weights),
            "calibration": weights @ chances / (weights @ labels),
            "group_auc": np.average(
                [auc(day == d) for d in range(10)], weights=np.bincount(day.astype(int), weights)
            ),
        }
    )


def test_exported_rows_give_the_models_scores(train, report, refusal):
    text = "../u,tags,p,y\n007,a|b,1.5,1\n7.0,b,2.5,0\n7,,1.5,1\n"
    train(text, "--label=y", "--bags=tags:|", "--numeric=p", "--width=3", "--out=model")
    files = report("export", "model", "--out=rows")["files"]
    assert [file["file"] for file in files] == [
        f"rows/{n}.parquet" for n in ("..%2Fu", "tags", "p")
    ]
    users, tags, prices = (
        {
            r["id"]: np.array([r["weight"], *r["vector"]])
            for r in pq.read_table(f["file"]).to_pylist()
        }
        for f in files
    )
    assert [sorted(ids) for ids in (users, tags)] == [["007", "7"], ["a", "b"]]
    assert list(prices) == ["[-inf, 2.0)", "[2.0, inf)"]

    model = trainer.load("model")
    chances = model.predict({"../u": [None, "007"], "tags": [None, "a|b"], "p": [None, 9]})
    bias, logit = np.log(chances / (1 - chances))
    a, b, c = users["007"], (tags["a"] + tags["b"]) / 2**0.5, prices["[2.0, inf)"]
    assert logit == pytest.approx(
        bias + (a + b + c)[0] + (a * b + a * c + b * c)[1:].sum(), abs=1e-5
    )
    assert "--overwrite" in refusal("export", "model", "--out=rows")


def test_the_recipe_and_the_inference_model_are_all_that_a_server_needs():
    recipe = json.loads((FIXTURE / "recipe.json").read_text())
    [edges] = [column["edges"] for column in recipe["columns"] if column["role"] == "number"]
    assert recipe["features"] == ["price", "user", "tags"]
    bucket = int(np.searchsorted(edges, 4.5, "right"))
    feed = {
        "keys": np.stack(
            [fluid.hash_keys("price", [bucket]), fluid.hash_keys("user", [3])], axis=1
        ),
        "bag.0": (fluid.hash_keys("tags", ["a", "c"]), [0, 2]),
    }
    exe = fluid.Executor(fluid.CPUPlace())
    program, _, targets = fluid.io.load_inference_model(FIXTURE, exe)
    [score] = exe.run(program, feed, targets)
    row = {"user": ["3"], "tags": ["a|c"], "price": ["4,5"]}
    assert trainer.load(FIXTURE).predict(row) == score[0] == pytest.approx(0.7069539, rel=1e-5)


def test_a_model_of_format_1_can_be_exported_and_trained_on(report):
    assert [file["rows"] for file in report("export", FIXTURE, "--out=rows")["files"]] == [8, 5, 4]
    copy = shutil.copytree(FIXTURE, "copy")  # Loading a checkpoint leaves a lock file.
    assert report("train", write(shop(users=9)), "--init-from", copy)["keys"] == 9 + 5 + 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 4', "needs a newer sparsefluid"),
        ('"columns"', '"colums"', "damaged"),
        ('"role": "bag"', '"role": "ignored"', "damaged"),
    ],
)
def test_a_recipe_that_cannot_be_read_is_named(refusal, old, new, message):
    path = shutil.copytree(FIXTURE, Path("model")) / "recipe.json"
    path.write_text(path.read_text().replace(old, new))
    assert f"recipe.json {'is ' * (message == 'damaged')}{message}" in refusal("export", "model")
