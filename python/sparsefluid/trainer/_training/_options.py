"""The options of `sparsefluid train` and of `trainer.train`, and their limits."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args, get_type_hints

import numpy as np

from .._errors import InputError
from .._models._networks import Kind, Settings
from .._models._towers import TowerSettings
from .._reading._columns import Columns
from .._reading._recipe import Format

Folder: TypeAlias = str | os.PathLike[str]
Task: TypeAlias = Literal["classification", "regression", "retrieval"]
ModelName: TypeAlias = Literal[Kind, "auto"]

_ONLY_FOR_RETRIEVAL = ("user", "item", "user_features", "item_features", "temperature")
_ONLY_FOR_LABELS = (
    *("label", "cross", "model", "trials", "knots", "hidden", "optimizer", "precision", "l2"),
    *("negative_rate", "min_count", "max_keys", "eviction", "memory_limit", "publish_every"),
)
_SHARES = {"temperature": (0.01, 10), "negative_rate": (1e-4, 1)}
_MOST_HIDDEN, _MOST_LAYERS = 8192, 16
RANGES: dict[str, tuple[int, int | None]] = {
    "width": (1, 1024),
    "knots": (2, 64),
    "trials": (1, 1000),
    "batch_size": (1, 1 << 20),
    "seed": (0, 2**31 - 1),
    "min_count": (1, 65535),
    "max_keys": (1, 2**32 - 1),
    "epochs": (1, None),
    "publish_every": (1, None),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/trainer.md describes them. None leaves the choice to the trainer."""

    label: str | int | Sequence[str | int] | None = None
    ids: Columns | None = None
    numeric: Columns | None = None
    bags: Mapping[str | int, str] | Sequence[str] | str | None = None
    weight: str | int | None = None
    ignore: Columns | None = None
    cross: str | Sequence[str | Sequence[str | int]] | None = None
    task: Task | None = None
    user: str | int | None = None
    item: str | int | None = None
    user_features: Columns | None = None
    item_features: Columns | None = None

    format: Format | None = None
    sep: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    backslash_escapes: bool | None = None
    names: str | Sequence[str] | None = None
    comment: str | None = None
    sheet: str | None = None
    valid: Any = None
    valid_after: Any = None  # It becomes the command's COLUMN=VALUE.
    all_rows: bool = False
    test: Any = None
    cache: Folder | None = None

    model: str | None = None
    trials: int | None = None
    width: int | None = None
    knots: int | None = None
    hidden: str | int | Sequence[int] | None = None
    optimizer: str | None = None
    precision: str | None = None
    rate: float | None = None
    l2: float | None = None
    temperature: float | None = None
    negative_rate: float | None = None
    batch_size: int | None = None
    seed: int | None = None
    min_count: int | None = None
    max_keys: int | None = None
    eviction: str | None = None
    epochs: int | None = None

    out: Folder | None = None
    overwrite: bool = False
    resume: bool = False
    init_from: Folder | None = None
    publish: Folder | None = None
    publish_every: int | None = None
    replace_published: bool = False
    log_dir: Folder | None = None
    memory_limit: str | int | None = None
    spill_dir: Folder | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        object.__setattr__(self, "valid_after", _column_and_value(self.valid_after))
        for name, (least, most) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not (_is_integer(value) and least <= value <= (most or value)):
                limits = f"from {least:,} to {most:,}" if most else f"of at least {least}"
                raise InputError(f"{name} must be an integer {limits}, not {value!r}")
        for name in ("rate", "l2"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{name} must be a number of at least 0, not {value!r}")
        for name, (low, high) in _SHARES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and low <= float(value) <= high):
                raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
        choices = {name: get_args(kind) for name, kind in get_type_hints(Settings).items()}
        choices |= {"task": get_args(Task), "model": get_args(ModelName)}
        for name in ("task", "model", "optimizer", "precision", "eviction"):
            if (value := getattr(self, name)) not in (None, *choices[name]):
                raise InputError(f"{name} must be one of {', '.join(choices[name])}, not {value!r}")
        if self.valid is not None and self.valid_after is not None:
            raise InputError("choose one of --valid and --valid-after")
        if self.valid is not None and self.all_rows:
            raise InputError("--all-rows has no effect with --valid, which holds none of them out")
        columns = [(name, getattr(self, name)) for name in ("weight", "user", "item")]
        for name, value in [*columns, *(("label", label) for label in self.labels)]:
            if not isinstance(value, str | Integral | None):
                raise InputError(f"{name} must be a column's name, not a {type(value).__name__}")
        if self.trials and self.model != "auto":
            raise InputError("--trials has no effect without --model auto")
        if self.publish_every and self.publish is None:
            raise InputError("--publish-every has no effect without --publish")
        if self.replace_published and self.publish is None:
            raise InputError("--replace-published has no effect without --publish")
        if self.spill_dir is not None and self.memory_limit is None:
            raise InputError("--spill-dir has no effect without --memory-limit")
        if self.out is None and self.resume:
            raise InputError("--resume needs the --out of the run to go on with")

    @property
    def labels(self) -> list[Any]:
        if isinstance(self.label, list | tuple):
            return list(self.label)
        return [] if self.label is None else [self.label]

    def require_suited(self, is_retrieval: bool) -> None:
        for name in _ONLY_FOR_LABELS if is_retrieval else _ONLY_FOR_RETRIEVAL:
            if getattr(self, name) is not None:
                option, word = name.replace("_", "-"), "with" if is_retrieval else "without"
                raise InputError(f"--{option} cannot be used {word} --task retrieval")

    def settings(self) -> dict[str, Any]:
        """Those of a model's that were chosen, but for the crosses."""
        names = [it.name for it in (*fields(Settings), *fields(TowerSettings))]
        chosen = {name: getattr(self, name, None) for name in names}
        chosen = {name: value for name, value in chosen.items() if value is not None}
        if self.model == "auto":
            del chosen["model"]
        plain: dict[str, Any] = dict.fromkeys(RANGES, int)
        plain |= dict.fromkeys(("rate", "l2", *_SHARES), float)
        plain["hidden"] = layer_sizes
        return {name: plain.get(name, str)(value) for name, value in chosen.items()}


def layer_sizes(hidden: str | int | Sequence[int]) -> list[int]:
    parts = str(hidden).split(",") if isinstance(hidden, str | int) else map(str, hidden)
    sizes = [int(part) if part.strip().isdecimal() else 0 for part in parts]
    if not 0 < len(sizes) <= _MOST_LAYERS or not all(0 < size <= _MOST_HIDDEN for size in sizes):
        raise InputError(
            f"hidden takes up to {_MOST_LAYERS} sizes from 1 to {_MOST_HIDDEN}, as in 128,64"
        )
    return sizes


def _column_and_value(given: Any) -> str | None:
    """Writes `{column: value}`, or such a pair, as the command takes it."""
    if given is None or isinstance(given, str):
        return given
    pairs = list(given.items()) if isinstance(given, Mapping) else [given]
    if len(pairs) != 1 or not isinstance(pairs[0], list | tuple) or len(pairs[0]) != 2:
        raise InputError(
            'valid_after takes one column and a number or a time, as in {"day": "2024-03-31"}, '
            f"not {given!r}"
        )
    [(column, value)] = pairs
    if isinstance(value, np.datetime64):  # Its text may end at the month or the hour.
        value = value.astype("datetime64[us]")
    return f"{column}={value}"


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
