"""The server's bounds on memory and on clients that stall."""

import contextlib
import http.client
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ..logs import EVERY_KIND, every_kind
from .servers import serving

pytest.importorskip("uvicorn")
pytest.importorskip("prometheus_client")
trainer = pytest.importorskip("sparsefluid.trainer")

CAP = 10**9
ULIMIT = f"-d {CAP >> 10}"
MOST_BYTES, MOST_ROWS = 16 << 20, 10_000
FULL = MOST_BYTES - (1 << 20)  # It leaves room for the rest of a request.
ROW = {"user": "u1", "flag": True, "price": 1, "sizes": [1], "tags": "a", "seen": ["3"]}


def without(*names):
    return {name: cell for name, cell in ROW.items() if name not in names}


def nested(cell, depth):
    return {"a": nested(cell, depth - 1)} if depth else cell


def requests_to_a_ranker():
    """Yields each one's title, body and status."""
    yield "most rows", [ROW | {"seen": "1 " * 700}] * MOST_ROWS, 200
    yield "longest bag", [ROW | {"tags": "a|" * (FULL // 2)}], 200
    yield "longest list", [ROW | {"seen": [1] * 2_900_000}], 200
    yield "longest id", [ROW | {"user": "u" * FULL + "\U0001f600"}, ROW | {"user": 1}], 200
    yield "most lists", [ROW | {"seen": [[1]] * 490_000 + ["1", None, True]}], 200
    yield "most fields", [ROW | {f"{r}.{n}": 0 for n in range(99)} for r in range(MOST_ROWS)], 200
    yield "longest names", [ROW | {"n" * 1000: dict.fromkeys(range(500_000), 0)}], 200
    for tags in ("a|" * 50_000, ["a", ["b"]] * 200):
        shared = {"tags": tags}
        yield "most shared", {"shared": shared, "rows": [without("tags")] * MOST_ROWS}, 200
    yield "bad number", [ROW | {"price": "x" * FULL}], 422
    yield "too many numbers", [ROW | {"sizes": [1] * 2_900_000}] + [ROW] * 5000, 422
    yield "objects in a list", [ROW | {"tags": [{n: 0} for n in range(100_000)]}], 422

    yield "long names", [ROW | {"n" * 100_000: dict.fromkeys(range(4000), 0)}], 422
    yield "a long name", [ROW | {"n" * 1025: 0}], 422
    yield "too deep", [ROW | nested(0, 70)], 400
    yield "too many values", [ROW | {"seen": [1] * 3_000_000}], 413
    yield "too many lists", [ROW | {"seen": [[]] * 500_000}], 413
    shared = {"tags": "a|" * 60_000}
    yield "too much shared", {"shared": shared, "rows": [without("tags")] * MOST_ROWS}, 413


def requests_to_a_recommender():
    """Yields each one's title, path, body and status."""
    users, long_id = [f"u{n}" for n in range(MOST_ROWS)], "n" * 200_000
    yield "a user with most items", "/recommend", {"users": ["all"] * MOST_ROWS, "k": 1}, 200
    yield "most results", "/recommend", {"users": users, "k": 100}, 200
    yield "largest k", "/similar", {"items": ["i1"] * 100, "k": 10_000}, 200
    items = [{"item": long_id, "tags": "t1"}]
    yield "a long id, found often", "/recommend", {"users": users[:1000], "items": items}, 200
    items = [{"item": f"n{n}", "tags": "t1|" * 99 + "t2"} for n in range(MOST_ROWS)]
    yield "most features", "/recommend", {"users": ["u1"], "items": items}, 200
    items = [{"item": "new", "tags": "t1|" * 999_999 + "t2"}]
    yield "longest bag", "/similar", {"items": items}, 200
    pairs = [{"user": "u1", "item": "new", "tags": "t1|" * 99 + "t2"}] * MOST_ROWS
    yield "most pairs", "/predict", pairs, 200
    pairs = {"shared": {"item": "new", "tags": "t1|" * 300}, "rows": [{"user": 1}] * MOST_ROWS}
    yield "shared features", "/predict", pairs, 200

    yield "too many results", "/recommend", {"users": users, "k": 101}, 413
    items = [{"item": "new", "tags": "t|" * (FULL // 2)}]
    yield "too many features", "/recommend", {"users": ["u1"], "items": items}, 413
    yield "too many features", "/predict", [items[0] | {"user": 1}], 413
    yield "long names", "/recommend", [{"n" * 100_000: dict.fromkeys(range(4000), 0)}], 422


def status_of(server, path, body):
    """Reads the answer a piece at a time, since it may be large."""
    with server.connection() as connection:
        content = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
        assert len(content) <= MOST_BYTES
        connection.request("POST", path, content)
        answer = connection.getresponse()
        if answer.status != 200:
            return answer.status, json.load(answer)["error"]
        while answer.read(1 << 20):
            pass
    return 200, ""


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


@pytest.fixture
def ranker():
    trainer.train(every_kind(200), "y", ignore="score", out="ranker", **EVERY_KIND)
    return "ranker"


def test_no_request_to_a_ranker_runs_out_of_a_gigabyte(ranker):
    with serving(ranker, ulimit=ULIMIT) as server:
        for title, body, expected in requests_to_a_ranker():
            status, error = status_of(server, "/predict", body)
            assert status == expected, (title, error)
        bodies = [[ROW | {"tags": "a|" * (FULL // 2)}]] * 6
        with ThreadPoolExecutor(len(bodies)) as clients:
            found = list(clients.map(lambda body: status_of(server, "/predict", body), bodies))
        assert found == [(200, "")] * len(bodies)
        assert peak_memory(server) < CAP


def test_no_request_to_a_recommender_runs_out_of_a_gigabyte():
    items = range(30_000)
    log = {
        "user": ["all"] * len(items) + [f"u{n}" for n in range(50)],
        "item": [f"i{n}" for n in [*items, *range(50)]],
        "tags": [f"t{n % 9}" for n in [*items, *range(50)]],
    }
    options = {"item_features": "tags", "bags": {"tags": "|"}, "epochs": 1, "width": 16}
    options |= {"all_rows": True, "progress": False, "out": "model"}
    trainer.train(log, task="retrieval", user="user", item="item", **options)
    with serving("model", ulimit=ULIMIT) as server:
        for title, path, body, expected in requests_to_a_recommender():
            status, error = status_of(server, path, body)
            assert status == expected, (title, error)
        assert peak_memory(server) < CAP


@pytest.mark.parametrize("task", ["labels", "retrieval"])
def test_a_wide_model_does_not_widen_a_whole_request_at_once(task):
    log = [{"user": n % 3, "item": n % 4, "y": n % 2, "wide": [n] * 3000} for n in range(8)]
    options = {"task": task, "user": "user", "item": "item", "item_features": "wide"}
    options = options if task == "retrieval" else {"label": "y"}
    trainer.train(log, numeric="wide", epochs=1, width=4, progress=False, out="model", **options)
    rows = [{"user": 1, "item": 2, "wide": None}] * MOST_ROWS
    with serving("model", ulimit=ULIMIT) as server:
        assert status_of(server, "/predict", rows) == (200, "")
        assert status_of(server, "/predict", [*rows[1:], rows[0] | {"wide": "x"}])[0] == 422
        if task == "retrieval":
            assert status_of(server, "/similar", [2] * MOST_ROWS) == (200, "")
            items = [{"item": "new", "wide": [1] * 3000}] * 334
            assert [status_of(server, "/similar", items[n:])[0] for n in (0, 1)] == [413, 200]
        assert peak_memory(server) < CAP


def test_clients_that_stall_are_dropped(ranker):
    starts = [b"", b"POST /pre", b"POST /predict HTTP/1.1\r\nContent-Length: 9\r\n\r\n["]
    with serving(ranker, ulimit="-n 128") as server, contextlib.ExitStack() as stack:
        assert server.ask("/health")[0] == 200
        clients = []
        for number in range(130):
            clients.append(socket.create_connection((server.host, server.port), 60))
            stack.enter_context(clients[-1]).sendall(starts[number % 3])
        assert (server.ask("/health")[0], server.ask("/predict", [ROW])[0]) == (200, 200)
        for client in clients:
            with contextlib.suppress(ConnectionResetError):
                assert client.recv(100) == b""

        with server.connection() as connection:
            with contextlib.suppress(ConnectionError):  # The answer may come before the end.
                connection.request("GET", "/health", headers={"long": "x" * 400_000})
            with contextlib.suppress(ConnectionError, http.client.ResponseNotReady):
                assert connection.getresponse().status == 400
