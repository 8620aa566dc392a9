"""Samples: a table's rows once their cells have been read, as arrays with an entry for each row.

| name | holds |
|---|---|
| `ids` | int64 [rows, columns of ids] |
| `numbers`, or `buckets` | float64 or uint16 [rows, numbers] |
| `bag.0`, `bag.0.values`, ... | Arrow lists of int64 and of float32 |
| `label`, `weight` | float64, if they were read; several labels are [rows, labels] |
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sparsefluid._runtime._data import ReadBatch, SampleReader, fault_of

from .._errors import InputError
from ._recipe import Column, Recipe, Target
from ._sources import batch_of
from ._text import encodable, is_list

Integers: TypeAlias = npt.NDArray[np.int64]
Numbers: TypeAlias = npt.NDArray[np.float64]
Samples: TypeAlias = dict[str, Any]

_TEXT = pa.string()
_reader_of = functools.lru_cache(16)(SampleReader)  # A reader never changes, and parsing is slow.


def bag_names(recipe: Recipe) -> list[str]:
    return [
        name
        for i, column in enumerate(recipe.bags)
        for name in [f"bag.{i}", f"bag.{i}.values"][: 1 + column.has_values]
    ]


class Encoder:
    """The C++ encoder, for a copy of the recipe. Any number of threads may share one."""

    def __init__(
        self, recipe: Recipe, crosses: Sequence[Sequence[str]] = (), knots: int | None = None
    ) -> None:
        self.recipe, self.crosses, self.knots = recipe, crosses, knots
        settings = {"crosses": crosses, "knots": knots}
        self.native = _reader_of(json.dumps(recipe.as_json() | {"settings": settings}))
        self._bags, self._bag_names = recipe.bags, bag_names(recipe)

    @property
    def feed_names(self) -> list[str]:
        of_keys = ["keys", "next_keys", "blend"] if self.knots else ["keys"]
        return of_keys * bool(self.recipe.key_count) + self._bag_names

    def plain(self, batch: pa.RecordBatch, positions: Sequence[int]) -> pa.RecordBatch:
        """Converts types that C++ lacks. `positions` has each of the recipe's columns, or -1."""
        kinds, converted = batch.schema.types, {}
        for column, at in zip(self.recipe.columns, positions, strict=True):
            if at < 0 or kinds[at] == _TEXT:
                continue
            cells = batch.column(at)
            if is_list(kinds[at]) and not column.takes_lists:
                advice = (
                    f"give one id, or to train, name it in --bags, as in {column.name + ':|'!r}"
                    if column.role == "id" and column.side not in ("user", "item")
                    else "it must hold one value a row"
                )
                raise InputError(f"the column {column.name!r} holds lists; {advice}")
            if (plain := encodable(cells, column.name, self._rule_for(column, cells))) is not cells:
                converted[at] = plain
        if converted:
            batch = batch_of([converted.get(at, cells) for at, cells in enumerate(batch.columns)])
        return batch

    def _rule_for(self, column: Column, cells: pa.Array) -> int:
        """Returns the rule by which to write the column's typed cells as text."""
        rule = self.recipe.key_rule
        if column.role not in ("id", "bag"):
            return min(max(rule, 1), 2)  # A duration or a period must stay a number.
        if rule >= 3 and pa.types.is_float16(cells.type):
            raise InputError(
                f"the column {column.name!r} holds float16, which is too coarse for ids and which "
                "each tool writes differently; name it in --numeric, or give it as text"
            )
        return rule

    def samples(self, read: ReadBatch) -> Samples:
        samples: Samples = {name: tensor.numpy() for name, tensor in read.tensors().items()}
        for i, column in enumerate(self._bags):
            offsets, keys, values = read.bag(i)
            samples[f"bag.{i}"] = as_lists(offsets, keys)
            if column.has_values:
                samples[f"bag.{i}.values"] = as_lists(offsets, values)
        return samples

    def buckets(self, numbers: Numbers) -> npt.NDArray[np.uint16]:
        return self.native.buckets(numbers.ravel()).reshape(numbers.shape)

    def bucketed(self, samples: Samples) -> Samples:
        if "buckets" in samples:
            return samples
        return samples | {"buckets": self.buckets(samples["numbers"])}

    def feeds(self, samples: Samples, rows: Integers) -> dict[str, Any]:
        """Returns the model's feeds for those rows of bucketed samples."""
        feeds = {name: samples[name].take(rows) for name in self._bag_names}
        of_keys = self.native.key_feeds(samples["ids"], samples["buckets"], rows)
        return feeds | {name: values.numpy() for name, values in of_keys}


def keys_of(texts: pa.Array, column: Column, recipe: Recipe, is_strict: bool = False) -> Integers:
    """Returns the key of each text as one id of that column.

    With `is_strict`, raises for a cell that `Reader` would refuse.
    """
    single = replace(column, role="id", separator=None, has_values=False)
    encoder = Encoder(replace(recipe, columns=[single]))
    read = encoder.native.read(batch_of([texts]), [0])
    for _, remark, row in read.remarks() if is_strict else ():
        if fault := fault_of(remark):
            raise InputError(
                f"the column {column.name!r} has {texts[row].as_py()!r}, which {fault}"
            )
    keys: Integers = encoder.samples(read)["ids"][:, 0]
    return keys


def as_arrow(values: npt.NDArray[Any]) -> pa.Array:
    """`pa.array` would import pandas, which takes as long as reading many megabytes."""
    kind, content = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(content)])


def as_lists(offsets: Integers, items: npt.NDArray[Any]) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(as_arrow(offsets), as_arrow(items))


def offsets_and_items(lists: pa.LargeListArray) -> tuple[Integers, npt.NDArray[Any]]:
    offsets = np.from_dlpack(lists.offsets)
    return offsets - offsets[0], lists.flatten().to_numpy()


def count_of(samples: Samples) -> int:
    return len(next(iter(samples.values())))


def taken(samples: Samples, rows: Integers) -> Samples:
    return {
        name: values.take(rows, axis=0) if isinstance(values, np.ndarray) else values.take(rows)
        for name, values in samples.items()
    }


def sliced(samples: Samples, begin: int, end: int | None = None) -> Samples:
    return {name: values[begin:end] for name, values in samples.items()}


def joined(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    return {
        name: (np.concatenate if isinstance(values, np.ndarray) else pa.concat_arrays)(
            [part[name] for part in parts]
        )
        for name, values in parts[0].items()
    }


def labels_of(samples: Samples, recipe: Recipe, targets: Sequence[Target]) -> Numbers:
    """Returns the labels as [rows, labels]. Two classes become 0 and 1."""
    by_label = samples["label"].reshape(-1, len(targets)).T
    return np.stack(list(map(_as_learnt, by_label, recipe.labels, targets)), axis=1)


def _as_learnt(labels: Numbers, column: Column, target: Target) -> Numbers:
    if target.classes is None:
        return labels
    known = (-1, 0, 1) if target.classes in ([0, 1], [-1, 1]) else target.classes
    if (is_unknown := np.logical_and.reduce([labels != label for label in known])).any():
        raise InputError(
            f"the label {column.name!r} has the classes {target.classes[0]:g} and "
            f"{target.classes[1]:g}, but also {labels[is_unknown][0]:g}"
        )
    return np.asarray(labels == target.classes[1], np.float64)


def weights_of(samples: Samples) -> Numbers:
    weights: Numbers = samples["weight"] if "weight" in samples else np.ones(count_of(samples))
    return weights
