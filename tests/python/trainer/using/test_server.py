"""What `sparsefluid serve` answers, and how its workers come and go."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from saved_files import flipped
from waiting import until

from ..logs import BRIEF, QUICK, RETRIEVAL, SHOP, purchases, shop, write
from .servers import Server, serving

pytest.importorskip("uvicorn")
pytest.importorskip("prometheus_client")
trainer = pytest.importorskip("sparsefluid.trainer")

ROWS = [{"user": 3, "tags": ["a", "new"], "price": 2.5}, {"user": "new", "tags": "", "price": None}]


@pytest.fixture
def model(train):
    train(shop(), *SHOP, *QUICK, "--out=model", "--publish=live")
    return trainer.load("model")


def test_it_scores_rows_and_names_what_is_wrong_with_others(model):
    scores, [row, _] = model.predict(ROWS).tolist(), ROWS
    with serving("model") as server:
        assert server.host == "127.0.0.1"
        assert [server.ask(path)[0] for path in ("/health", "/ready", "/other", "/predict")] == [
            200,
            200,
            404,
            405,
        ]
        assert server.ask("/model")[1]["features"] == {
            "price": "number",
            "user": "id",
            "tags": "bag",
        }
        for body in (
            ROWS,
            {"rows": ROWS},
            [{name.upper(): x for name, x in it.items()} for it in ROWS],
        ):
            assert server.ask("/predict", body) == (
                200,
                {"scores": scores, "version": model.version},
            )
        assert server.metrics()["unknown_id_share"] == 0.5
        candidates = {"shared": {"User": 3}, "rows": [{"tags": "a|new", "price": "2.5"}] * 5000}
        assert server.ask("/predict", candidates)[1]["scores"] == scores[:1] * 5000
        for body, status, message in [
            ([row, row | {"price": "dear"}], 422, "the number 'price' in data row 2"),
            ([row, {"user": 1, "tags": ""}], 422, "row 2 lacks ['price']"),
            ([row | {"user": [1, 2]}], 422, "'user' holds lists"),
            ([row | {"user": {"id": 1}}], 422, "'user"),
            ([row | {"user": "\ud800"}], 422, "surrogates"),
            ([row, 7], 422, "row 2 must be an object"),
            ({"rows": [row], "shared": {"user": 1}}, 422, "'user' is shared"),
            (row, 400, '{"rows"'),
            (b"{", 400, "not JSON"),
            (b"[" * 30_000, 400, "not JSON"),
            ([{}] * 10_001, 413, "10,000 rows"),
        ]:
            found, answer = server.ask("/predict", body)
            assert (found, message in answer["error"]) == (status, True), answer
        with server.connection() as connection:
            connection.request("POST", "/predict", headers={"Content-Length": str(17 << 20)})
            assert connection.getresponse().status == 413
        with socket.create_connection((server.host, server.port), 60) as client:
            client.sendall(b"HEAD /health HTTP/1.1\r\n\r\nGET /ready HTTP/1.0\r\n\r\n")
            *heads, last = client.makefile("rb").read().split(b"\r\n\r\n")
        assert [it[:12] for it in heads] == [b"HTTP/1.1 200"] * 2
        assert json.loads(last) == {"status": "ready"}
        metrics = server.metrics()
        assert metrics['requests_total{status="422"}'] == 7
        assert (
            metrics['request_seconds_bucket{le="+Inf"}'] == metrics["request_seconds_count"] == 17
        )
        assert 0 < metrics["request_seconds_sum"] < 60


@pytest.mark.parametrize("workers", [1, 2])
def test_it_follows_its_folder_and_finishes_a_request_on_sigterm(model, report, workers):
    with serving("live", "--watch", f"--workers={workers}") as server:
        assert [server.ask("/predict", ROWS)[1]["version"] for _ in range(20)] == [1] * 20
        report(
            "train", "data.csv", "--init-from=model", "--epochs=1", "--out=next", "--publish=live"
        )
        answers = []

        def has_moved_on():
            answers.append(server.ask("/predict", ROWS)[1])
            return answers[-1]["version"] != 1

        until(has_moved_on, pause=0)
        assert answers[-1]["scores"] == trainer.load("next").predict(ROWS).tolist()
        assert server.metrics()["rows_total"] == 2 * (20 + len(answers))

        body = json.dumps(ROWS).encode()
        with socket.create_connection((server.host, server.port), 60) as client:
            head = "POST /predict HTTP/1.1", "Host: a", "Expect: 100-continue"
            client.sendall("\r\n".join([*head, f"Content-Length: {len(body)}", "", ""]).encode())
            assert b" 100 " in client.recv(100)
            server.process.send_signal(signal.SIGTERM)
            time.sleep(1)
            client.sendall(body)
            assert b'"scores"' in client.makefile("rb").read()
        server.process.wait(60)


def test_what_cannot_be_served_is_one_line(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for message, arguments in {
            "cannot listen on 127.0.0.1": ("live", f"--port={taken.getsockname()[1]}"),
            "holds no model": ("absent", "--port=0", "--workers=2", "--watch"),
        }.items():
            command = [sys.executable, "-m", "sparsefluid", "serve", *arguments]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
            assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (
                1,
                1,
                True,
            )


@pytest.mark.parametrize("harm", ["a flipped bit", "truncation"])
def test_a_bad_block_is_a_clean_error_and_makes_every_worker_unready(train, harm):
    train(shop(9000, users=9000), *SHOP, *QUICK, "--publish=live")
    [base], rows = Path("live").iterdir(), [ROWS[0] | {"user": user} for user in range(9000)]
    damage = flipped(base, 4 * base.stat().st_size) if "bit" in harm else contextlib.nullcontext()
    with damage, serving("live", "--workers=2") as server:
        until(lambda: len(server.workers()) == 2)
        assert server.ask("/ready")[0] == 200
        if harm == "truncation":
            os.truncate(base, 100)
        status, answer = server.ask("/predict", rows)
        assert (status, "is damaged" in answer["error"]) == (500, True)
        assert "is damaged" in server.process.stderr.readline()
        for worker in server.workers():
            with server.only(worker):
                assert (server.ask("/ready")[0], server.metrics()["model_problem"]) == (503, 1)
                assert server.ask("/health")[0] == 200


@pytest.mark.parametrize("options", [(), ("--watch",)])
def test_a_restarted_worker_is_logged_and_serves_the_model_of_the_others(model, report, options):
    expected = {"scores": model.predict(ROWS).tolist(), "version": 1}
    other = write(shop(seed=1).replace("bought", "clicked"), "other.csv")
    report("train", other, *SHOP[1:], "--label=clicked", *QUICK, "--out=other")
    with serving("live", "--workers=2", *options) as server:
        until(lambda: len(server.workers()) == 2)
        report("compact", "other", "--out=live", "--overwrite")
        os.kill(killed := server.workers()[0], signal.SIGKILL)
        line = next(line for line in server.process.stderr if "restarts" in line)
        assert f"worker {killed} died of signal 9" in line
        assert len(server.workers()) == 2
        for worker in server.workers():
            with server.only(worker):
                assert server.ask("/predict", ROWS) == (200, expected)


def test_a_worker_that_gets_no_time_is_left_alive(model):
    """uvicorn's own supervisor kills one that is silent for five seconds, as on a busy core."""
    with serving("live", "--workers=2") as server:
        until(lambda: len(server.workers()) == 2)
        first, second = server.workers()
        with server.only(first):
            time.sleep(6)
        with server.only(second):
            assert server.ask("/ready")[0] == 200
        assert server.workers() == [first, second]


def test_workers_end_with_their_parent(model):
    command = [sys.executable, "-m", "sparsefluid", "serve", "model", "--port=0", "--workers=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert Server(process).ask("/predict", ROWS)[1]["scores"] == model.predict(ROWS).tolist()
        process.kill()
        process.communicate(timeout=60)  # The pipe closes once they have all ended.


def test_it_recommends(train):
    train(purchases(), *RETRIEVAL, *BRIEF, "--publish=live")
    model = trainer.load("live")
    best, alike = model.recommend(["u1", 7], k=3).to_pydict(), model.similar(["i2"]).to_pydict()
    with serving("live") as server:
        status, found = server.ask("/recommend", {"users": [{"user": "u1"}, 7], "k": 3})
        assert (status, found["version"]) == (200, 1)
        assert found["items"] == [best["item"][:3], best["item"][3:]]
        assert found["scores"] == [best["score"][:3], best["score"][3:]]
        assert server.metrics()["unknown_id_share"] == 0.5
        among = server.ask("/recommend", {"users": ["u1"], "items": ["i0", best["item"][0]]})
        assert among[1]["items"] == [[best["item"][0], "i0"]]
        assert server.ask("/recommend", {"users": ["u1", 7], "k": 3}) == (200, found)
        assert server.ask("/similar", ["i2", "new"])[1]["items"] == [alike["similar"], []]
        pair = server.ask("/predict", [{"user": "u1", "item": best["item"][0]}])
        assert pair[1]["scores"] == pytest.approx(best["score"][:1])
        for body, status in (
            ({"users": ["u1"], "k": 1.5}, 422),
            ({"users": [{"name": "u1"}]}, 422),
            ({"users": [["u1"]]}, 422),
            ({"users": [{"user": "new", "history": ["i1"]}]}, 422),
            ({"users": [{"user": "u1", "item": "i1"}]}, 422),
            ({"users": ["u1"], "items": [{"user": "u1", "item": "i1"}]}, 422),
            ({"users": ["u1"], "exclude": ["i1"]}, 400),
            ({"user": "u1"}, 400),
            ({"users": ["u1"], "items": ["i1"] * 10_001}, 413),
            ({"users": ["u1"] * 101, "k": 10_000}, 413),
        ):
            assert server.ask("/recommend", body)[0] == status
        assert server.ask("/recommend?k=1", ["u1"])[0] == 400
        new = server.ask("/recommend", {"users": ["u1"], "items": ["i0", "new"]})[1]
        assert (new["items"], new["unknown_items"]) == ([["i0"]], ["new"])
