"""Turns the reports of `evaluate` and `inspect` into lines."""

import json
from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal

from .._training._display import show_metrics

_NOT_METRICS = ("rows", "pairs", "known_pairs", "unseen", "unseen_by_column", "importance")
_FACTS = ("steps", "min_count", "ttl_steps", "max_keys", "eviction")


def of_evaluation(report: dict[str, Any]) -> Iterator[str]:
    figures = {name: value for name, value in report.items() if name not in _NOT_METRICS}
    yield f"{report['rows']:,} rows  {show_metrics(figures)}"
    yield f"{report['unseen']:6.1%} of the ids were not trained on"
    yield from (f"{it:6.1%} in {name!r}" for name, it in report["unseen_by_column"].items() if it)
    if "importance" in report:
        yield "the loss rises, when a column is shuffled, by"
        yield from (f"{rise:10.4g}  {name!r}" for name, rise in report["importance"].items())


def of_inspection(found: dict[str, Any]) -> Iterator[str]:
    if found["kind"] == "checkpoints":
        yield from _checkpoints(found["checkpoints"])
    elif found["kind"] == "compact":
        files = f"a base and {found['deltas']} deltas, {decimal(found['bytes'])}"
        version = f": version {found['version']}, in {files}" if found["version"] else ""
        yield f"compact model{version}"
        yield from _variables(found["variables"])
    else:
        yield from _model(found) if found["kind"] == "model" else ["saved files"]
    yield ""
    yield from (f"problem: {problem}" for problem in found["problems"])
    if not found["problems"]:
        count = found.get("checksums", "all")
        yield f"{count} checksums match" if count else "no file is missing; there are no checksums"


def _model(model: dict[str, Any]) -> Iterator[str]:
    yield "inference model"
    yield f"  feeds    {', '.join(model['feeds'])}"
    yield f"  fetches  {', '.join(model['fetches'])}"
    yield f"  ops      {', '.join(f'{count} {op}' for op, count in model['ops'].items())}"
    yield from _variables(model["variables"])


def _checkpoints(checkpoints: list[dict[str, Any]]) -> Iterator[str]:
    for checkpoint in checkpoints:
        kind = f"adds to {checkpoint['adds_to']}" if checkpoint["adds_to"] else "full"
        extra = "" if checkpoint["extra"] is None else f", extra {json.dumps(checkpoint['extra'])}"
        yield f"checkpoint {checkpoint['number']}: {kind}, {decimal(checkpoint['bytes'])}{extra}"
    if checkpoints:
        yield from _variables(checkpoints[-1]["variables"])


def _variables(variables: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield ""
    widest = max(map(len, variables), default=0)
    for name, about in variables.items():
        shape = ", ".join("any" if size < 0 else str(size) for size in about["shape"])
        facts = [f"{key} {about[key]}" for key in _FACTS if about.get(key)]
        facts += [f"with {state}" for state in about.get("states", [])]
        line = f"{name:{widest}}  {about['kind']:6}  {about['dtype']}[{shape}]  {', '.join(facts)}"
        yield line.rstrip()
