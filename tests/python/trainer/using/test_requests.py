"""The server's reader of JSON, beside Python's `json` and `Model.predict`, without a socket."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from sparsefluid._runtime._data import JsonValue, Refusal, json_of

from ..logs import EVERY_KIND, every_kind

pytest.importorskip("uvicorn")
pytest.importorskip("prometheus_client")
trainer = pytest.importorskip("sparsefluid.trainer")

SCALARS = ["0", "-0", "7", "-2.50", "1E+2", "1e999", str(2**64 + 1), "9" * 400, "true", "false"]
SCALARS += ["null", "NaN", "Infinity", "-Infinity", '""', '"a"', r'"\"\\\/\b\f\n\r\t\u0000"']
SCALARS += ['"é\U0001f600"', r'"\u00e9\ud83d\ude00"', r'"\ud83d"', r'"\ude00x"', f'"{"x" * 70}"']
MARKS = [*(bytes([it]) for it in b'[]{},:"\\ \n\f\0\x1a01-+.eEuN\xff\xc3'), b"\xef\xbb\xbf", b""]
ROW = {"user": "u1", "flag": True, "price": 1, "sizes": [1], "tags": "a", "seen": ["3"]}


def random_json(draw, depth=0):
    if depth > 0 and (depth > 3 or draw.random() < 0.6):
        return draw.choice(SCALARS)
    items = [random_json(draw, depth + 1) for _ in range(draw.randrange(4))]
    between = draw.choice([",", ", ", " \t,\r\n"])
    if draw.random() < 0.5:
        return f"[{between.join(items)}]"
    names = draw.choices(['"a":', '"b" : ', r'"\u0061":', '"":'], k=len(items))
    return "{" + between.join(map(str.__add__, names, items)) + " }"


def as_python_reads(body):
    """Returns the value's repr, or the status that refuses it."""
    texts = []

    def fields(pairs):
        texts.append(pairs)  # With those that a repeated name hides.
        return dict(pairs)

    try:
        text = body.decode().removeprefix("\ufeff")
        value = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=fields)
    except ValueError:
        return 400
    try:
        json.dumps([value, texts], ensure_ascii=False).encode()
    except UnicodeError:
        return 422
    return repr(value) if isinstance(value, list | dict) else 400


def test_the_parser_agrees_with_python_on_good_and_damaged_text():
    draw, outcomes = random.Random(0), set()
    for _ in range(20_000):
        body = random_json(draw).encode()
        for _ in range(draw.randrange(3)):
            at = draw.randrange(len(body) + 1)
            rest = body[at + draw.randrange(2) :] if draw.random() < 0.9 else b""
            body = body[:at] + draw.choice(MARKS) + rest
        try:
            found = repr(JsonValue(body).to_python())
        except Refusal as refusal:
            found = refusal.args[0]
        assert found == as_python_reads(body), body
        outcomes.add(found if type(found) is int else 200)
    assert outcomes == {200, 400, 422}


def test_the_limits_on_a_structure_are_exact():
    for body, most, status in [
        (lambda n: b"[" * n + b"]" * n, 64, 400),
        (lambda n: b"[" + b"{}," * (n - 1) + b"0]", 500_000, 413),
        (lambda n: b'{"a":[' + b"0," * (n - 4) + b"0]}", 3_000_000, 413),
    ]:
        assert JsonValue(body(most)).size > 0
        with pytest.raises(Refusal, match=f"{status}.*{most:,}"):
            JsonValue(body(most + 1))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint64", "bool"])
def test_numbers_are_written_with_their_bits_and_types(dtype):
    bits = np.random.default_rng(0).bytes(4000 * np.dtype(dtype).itemsize)
    values = np.frombuffer(bits, dtype if dtype != "bool" else np.int8)
    values = np.r_[
        np.array([0, 1, 100_000]).astype(dtype), values[np.isfinite(values)].astype(dtype)
    ]
    values = values[:3000].reshape(-1, 2, 3)
    rows = values.tolist()
    assert repr(json.loads(json_of(values, []))) == repr(rows)
    levels = [np.array([0, 0, 2]), np.array([0, 7, 500])]
    assert json.loads(json_of(values, levels)) == [[], [rows[:7], rows[7:]]]


def opened(folder):
    """Returns a function from a body of /predict to its scores."""
    from sparsefluid.trainer._server._app import open_service
    from sparsefluid.trainer._server._requests import Posted

    post = open_service(Path(folder), watch=False, verify=False).posts["/predict"]

    def scores(body):
        text = body if isinstance(body, str) else json.dumps(body)
        return json.loads(post(Posted(text.encode(), has_turn=True)))["scores"]

    return scores


def test_rows_have_the_scores_of_dicts_and_errors_name_their_cells():
    model = trainer.train(every_kind(200), "y", ignore="score", out="model", **EVERY_KIND)
    scores, draw, rows = opened("model"), random.Random(0), every_kind(150, seed=1)
    odd = {
        "user": [2**63 + 1, -(2**70), "u1", " u2 ", 7.0, float("nan"), float("inf"), False],
        "price": ["2.5", "2,5", True, float("nan"), 10**30, 1e-9, ""],
        "sizes": [None, 1.5, [], [None, "2"]],
        "tags": [None, "a|b", ["a|b", ["c", [None]], 3], "['a', 'b']", 7],
    }
    for row in rows:
        row |= {name: draw.choice(cells) for name, cells in odd.items() if draw.random() < 0.3}
    expected = [model.predict([row]).item() for row in rows]
    assert scores(rows) == expected
    assert scores([dict(draw.sample(list(row.items()), len(row))) for row in rows]) == expected
    for names in (["user"], ["tags", "sizes"], ["price", "seen", "flag"]):
        shared = {name: rows[5][name] for name in names}
        own = [{name: it for name, it in row.items() if name not in names} for row in rows]
        assert scores({"rows": own, "shared": shared}) == scores([it | shared for it in own])
    assert scores({"rows": [], "shared": []}) == []

    rest = json.dumps(ROW)[1:]
    for start in ('\ufeff[{"user": [{}], ', r'[{"title": "\ud83d", "\ud83d": {"a": [{}]}, '):
        assert scores(f"{start}{rest}]") == scores([ROW])
    assert scores([ROW | {"USER": "u2"}]) == scores([ROW])
    others = {name: it for name, it in ROW.items() if name != "price"}
    for body, message in [
        ([ROW, ROW | {"sizes": ["x"]}, ROW | {"price": "y"}], r"'sizes' in data row 2 is \['x'\]"),
        ([ROW | {"price": float("inf")}], "'price' in data row 1 is Infinity, which is not"),
        ([ROW | {"price": "1,250"}], "decimals or thousands"),
        ([ROW | {"user": 1.7e18}], "the id 'user' in data row 1 is 1.7e.18, which is a float"),
        ([ROW, ROW | {"sizes": [[1]]}], "in row 2, 'sizes' holds lists of lists"),
        ([ROW | {"tags": [[{}]]}], "in row 1, 'tags' must hold values, and not objects"),
        ({"rows": [others], "shared": {"price": "x"}}, "'price' in \"shared\" is 'x'"),
        ({"rows": [ROW], "shared": {"colour": 1}}, "'colour' is shared, but is no feature"),
        ({"rows": [{}], "shared": ROW}, "at least one feature must differ"),
    ]:
        with pytest.raises(Refusal) as refused:
            scores(body)
        assert refused.value.args[0] == 422
        assert re.search(message, refused.value.args[1]), refused.value.args


def test_names_are_nested_and_folded_as_in_files():
    log = [{"user": {"id": n % 3}, "Straße Nr": n % 4, "a": n % 2, "b": n % 3} for n in range(60)]
    options = {"ids": ["user.id", "Straße Nr"], "epochs": 2, "progress": False}
    model = trainer.train(log, ["a", "b"], out="model", **options)
    scores, expected = opened("model"), model.predict(log[1:2]).tolist()
    for row in (
        '{"user.id": 1, "Straße Nr": 1}',
        '{"USER": {"Id": 1, "age": 2}, " STRASSE  nr": 1}',
        '{"user": {"id": 2}, "Straße Nr": 2, "user": {"id": 1}, "Stra\\u00dfe Nr": 1}',
    ):
        assert scores(f"[{row}, {row}]") == expected * 2
    with pytest.raises(Refusal, match=r"row 1 lacks \['user.id'\]"):
        scores('[{"user": {"id": 1}, "Straße Nr": 1, "user": null}]')
