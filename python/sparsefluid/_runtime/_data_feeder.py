"""Builds feeds from Python's lists."""

import math
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._graph._op_desc import name_of
from .._graph._program import Program, Variable, default_main_program
from .._types import Array, as_int64, from_python, joined_lists
from ..core import LoDTensor
from ._feeds import native_feed


@suggests_keywords
def create_lod_tensor(
    data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: _native.Place
) -> LoDTensor:
    """A copy of `data` on `place`, with sequences of these lengths (not offsets).

    `data` is an array, a LoDTensor, or a list with one list of numbers for each sequence, which
    becomes [total, 1] of int64 or float32.
    """
    lengths = [as_int64(level, "each level of lengths") for level in recursive_seq_lens]
    if isinstance(data, list):
        found, given = list(map(len, data)), [level.tolist() for level in lengths]
        if given[-1:] != [found]:
            raise _native.Error(f"the sequences have lengths {found}, but the LoD says {given}")
        items = joined_lists(data)
        kinds = set(map(type, items))
        if not kinds <= {int, float}:
            kinds = set(map(type, np.asarray(items, object).flat))
        is_float = any(issubclass(kind, float | np.floating) for kind in kinds)
        data = from_python(items, np.dtype(np.float32 if is_float else np.int64))
        data = data[:, None] if data.ndim == 1 else data
    tensor = LoDTensor()
    tensor.set(data, place)
    tensor.set_recursive_sequence_lengths(lengths)
    if lengths and lengths[-1].sum() != tensor.shape()[0]:
        raise _native.Error(
            f"the LoD's lengths add up to {lengths[-1].sum()}, "
            f"but the data has {tensor.shape()[0]} rows"
        )
    return tensor


class DataFeeder:
    """Turns a batch of samples into the `feed` of `Executor.run`."""

    @suggests_keywords
    def __init__(
        self,
        feed_list: Sequence[Variable | str],
        place: _native.Place,
        program: Program | None = None,
    ) -> None:
        block = (program or default_main_program()).global_block()
        self._variables = [
            v if isinstance(v, Variable) else block.var(name_of(v)) for v in feed_list
        ]
        self._place = place

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        """Each sample has one field for each variable, nested as deep as its `lod_level`."""
        samples = list(iterable)
        are_plain = set(map(type, samples)) <= {tuple, list}
        if not are_plain or set(map(len, samples)) != {len(self._variables)}:
            self._require_fields(samples)
        return {
            variable.name: self._tensor(variable, [sample[field] for sample in samples])
            for field, variable in enumerate(self._variables)
        }

    def _require_fields(self, samples: list[Any]) -> None:
        for position, sample in enumerate(samples):
            if not isinstance(sample, Sized):
                raise _native.Error(f"sample {position} must be a tuple of fields, not {sample!r}")
            if len(sample) != len(self._variables):
                raise _native.Error(
                    f"sample {position} has {len(sample)} fields, "
                    f"but the feeder has {len(self._variables)} variables"
                )

    def _tensor(self, variable: Variable, rows: list[Any]) -> LoDTensor:
        try:
            lengths: list[Any] = []
            for _ in range(variable.lod_level):
                lengths.append(np.fromiter(map(len, rows), np.int64, len(rows)))
                rows = joined_lists(rows)
            values = _converted(rows, variable.dtype)
            row_shape = variable.shape[1:]
            if -1 not in row_shape and values.size == len(rows) * math.prod(row_shape):
                values = values.reshape(len(rows), *row_shape)
            elif values.ndim > 1 and values.shape[2:] == row_shape:  # A sample has several rows.
                values = np.concatenate(values)
        except (TypeError, ValueError) as error:
            raise _native.Error(f"the samples do not fit {variable}: {error}") from None
        return create_lod_tensor(values, lengths, self._place)


def batch_tensor(variable: Variable, batch: Any) -> LoDTensor:
    """Returns a copy of a feed, whose maker may reuse it. An array gets the variable's dtype."""
    if isinstance(batch, np.ndarray | list):
        try:
            batch = _converted(batch, variable.dtype)
        except (TypeError, ValueError) as error:
            raise _native.Error(f"the batch does not fit {variable}: {error}") from None
    fed, tensor = native_feed(variable.block.program, variable.name, batch), LoDTensor()
    tensor._variable.set_values(fed.values().copy_to(fed.values().place))
    tensor.set_lod(fed.offsets())
    return tensor


def _converted(rows: Any, dtype: np.dtype[Any]) -> Array:
    """Also takes numbers as text, and integers as floats, as Fluid's readers often yield them."""
    try:
        return from_python(rows, dtype)
    except TypeError:
        given = np.asarray(rows)
    if given.dtype.kind == "f":
        is_exact = (given == np.trunc(given)) & (
            abs(given) < 2 ** (np.finfo(given.dtype).nmant + 1)
        )
        if not is_exact.all():
            raise ValueError(f"the float {given[~is_exact][0]} is not exactly an integer")
        return given.astype(np.int64)
    parse = float if dtype.kind == "f" else int
    return from_python([parse(item) for item in given.astype(str).flat], dtype).reshape(given.shape)
