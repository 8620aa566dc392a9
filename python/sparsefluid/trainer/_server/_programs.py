"""The server's answer to /predict for a program that has no recipe, and so takes its feeds."""

import json
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    Array,
    Following,
    JsonValue,
    Refusal,
    ServedVersion,
    VarDesc,
    Version,
    json_of,
)

from ._monitoring import count_rows
from ._requests import MOST_RESULTS, MOST_ROWS, Post, Posted

_FORM = '{"feeds": {"NAME": [...], ...}}'
_BYTES_OF_A_NUMBER = 24
_MOST_WORK_BYTES = 512 << 20
_WORK_BYTES_FOR_ONE = 64  # So many bytes of a run cost about as much as a byte of JSON.


class _Extent(NamedTuple):
    """The largest sizes among a request's feeds."""

    rows: int
    items: int  # The total length of a ragged feed's lists.
    longest: int  # The length of one list within a row.


class _Size:
    """Estimates how many numbers some variables hold in a run, from their declared shapes."""

    def __init__(self, variables: list[VarDesc], in_bytes: bool) -> None:
        self._terms = Counter[tuple[int, int, int]]()  # The keys are powers of an extent's parts.
        for var in variables:
            has_rows, is_ragged = var.shape[:1] == [-1], var.lod_level > 0
            powers = has_rows and not is_ragged, has_rows and is_ragged, var.shape[1:].count(-1)
            unit = np.dtype(var.dtype).itemsize if in_bytes else 1
            self._terms[powers] += unit * abs(math.prod(var.shape))

    def at(self, extent: _Extent) -> int:
        return sum(n * math.prod(map(pow, extent, powers)) for powers, n in self._terms.items())


class LoadedProgram:
    """One version of a program. Any number of threads may use one."""

    def __init__(self, version: Version, in_use: "LoadedProgram | None") -> None:
        self.version = version
        self.native: ServedVersion = ServedVersion(version, in_use.native if in_use else None)
        self.program = self.native.program
        declared = {var.name: var for var in self.program.vars()}
        self.feeds = {name: declared[name] for name in self.program.feeds}
        self.targets = {name: declared[name] for name in self.program.fetches}
        self.work = _Size([var for var in declared.values() if not var.persistable], in_bytes=True)
        self.answer = _Size(list(self.targets.values()), in_bytes=False)


class ProgramRuns:
    def __init__(self, following: Following[LoadedProgram]) -> None:
        self.following = following
        self.posts: dict[str, Post] = {"/predict": self._predict}

    def about(self) -> dict[str, Any]:
        loaded = self.following.value
        return {"feeds": _described(loaded.feeds), "targets": _described(loaded.targets)}

    def _predict(self, posted: Posted) -> bytes:
        loaded = self.following.value
        feeds, extent = _feeds_in(JsonValue(posted.body), loaded.feeds)
        work, results = loaded.work.at(extent), loaded.answer.at(extent)
        if work > _MOST_WORK_BYTES:
            raise Refusal(413, f"a run may take up to {_MOST_WORK_BYTES >> 20} MiB; send less")
        _expect_numbers(posted, results)
        posted.expect(work / _WORK_BYTES_FOR_ONE)
        try:
            fetched = loaded.program.run(feeds)
        except fluid.Error as error:
            if error.kind in (fluid.ErrorKind.DAMAGED, fluid.ErrorKind.OUT_OF_MEMORY):
                raise
            raise Refusal(422, str(error)) from None
        parts = [it if isinstance(it, tuple) else (it,) for it in fetched]
        _expect_numbers(posted, sum(values.size for values, *_ in parts))
        named = zip(loaded.program.fetches, parts, strict=True)
        targets = b", ".join({name: _field_of(name, *it) for name, it in named}.values())
        count_rows(extent.rows, 0, 0)
        return b'{"targets": {%b}, "version": %d}\n' % (targets, loaded.version.number)


def _described(variables: dict[str, VarDesc]) -> dict[str, Any]:
    return {
        name: {"dtype": var.dtype, "shape": var.shape, "lod_level": var.lod_level}
        for name, var in variables.items()
    }


def _expect_numbers(posted: Posted, count: int) -> None:
    if count > MOST_RESULTS:
        raise Refusal(413, f"the targets may have up to {MOST_RESULTS:,} numbers; send less")
    posted.expect(count * _BYTES_OF_A_NUMBER)


def _feeds_in(request: JsonValue, declared: dict[str, VarDesc]) -> tuple[list[Any], _Extent]:
    """Returns the feeds in the program's order, as `ServedProgram.run` takes them."""
    fields = request.fields() if request.type is dict else {}
    if list(fields) != ["feeds"] or fields["feeds"].type is not dict:
        raise Refusal(400, f"the request must be {_FORM}, with the feeds {list(declared)}")
    given = fields["feeds"].fields()
    if unknown := [name for name in given if name not in declared]:
        problem = f"the program has no feed {unknown[0][:80]!r}"
        raise Refusal(422, f"{problem}; its feeds are {list(declared)}")
    if lacking := [name for name in declared if name not in given]:
        raise Refusal(422, f"the request lacks the feeds {lacking}")
    feeds, extent = [], _Extent(0, 0, 0)
    for name, var in declared.items():
        if (rows := given[name]).type is list and rows.size > MOST_ROWS:
            raise Refusal(413, f"{name!r} may have up to {MOST_ROWS:,} rows")
        feed, items, longest = rows.to_feed(var)
        feeds.append(feed)
        extent = _Extent(*map(max, extent, (rows.size, items, longest)))
    return feeds, extent


def _field_of(name: str, values: Array, *levels: Array) -> bytes:
    if not np.isfinite(values).all():
        raise Refusal(422, f'the target "{name}" is not finite for these feeds')
    return json.dumps(name).encode() + b": " + json_of(values, list(levels))
