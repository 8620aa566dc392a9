"""Shows what `fluid.io.inspect` found."""

import json
from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal

_FACTS = ("steps", "min_count", "ttl_steps", "max_keys", "eviction")


def describe(found: dict[str, Any]) -> Iterator[str]:
    """Yields lines."""
    checked: str | None = "all checksums"
    if found["kind"] == "compact":
        files = f"a base and {found['deltas']} deltas, {decimal(found['bytes'])}"
        yield (
            f"compact model: version {found['version']}, in {files}"
            if found["version"]
            else "compact model"
        )
        yield from _variables(found["variables"])
    elif found["kind"] != "checkpoints":
        yield from _model(found) if found["kind"] == "model" else ["saved files"]
        checked = f"{found['checksums']} checksums" if found["checksums"] else None
    else:
        yield from _checkpoints(found["checkpoints"])
    yield ""
    yield from (f"problem: {problem}" for problem in found["problems"])
    if not found["problems"]:
        yield f"{checked} match" if checked else "no file is missing; there are no checksums"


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
