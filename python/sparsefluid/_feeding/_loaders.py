"""Loaders, which turn a reader's items into feeds on another thread."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import _native
from .._calls import suggests_keywords
from .._graph._program import Variable
from .._runtime._compiled import Places, count_of
from .._runtime._data_feeder import DataFeeder, batch_tensor
from .._runtime._read_ahead import ReadAhead
from .._types import positive
from ._datasets import Batch, Dataset, require_dataset
from ._readers import Reader, batch, groups_of, require_readers


class GeneratorLoader:
    """The loader that `DataLoader.from_generator` returns. Give it a reader with a `set_` method.

    Only the number of `places` matters: a step takes a batch for each.
    """

    def __init__(
        self,
        feed_list: Sequence[Variable] | None,
        capacity: int | None,
        iterable: bool,
        return_list: bool,
        drop_last: bool,
    ) -> None:
        is_list = isinstance(feed_list, list | tuple)
        if not is_list or not feed_list or not all(isinstance(v, Variable) for v in feed_list):
            raise TypeError(f"feed_list must be a list of variables, not {feed_list!r}")
        self._variables, self._capacity = list(feed_list), positive(capacity, "capacity")
        self._return_list, self._drop_last = return_list, drop_last
        self._convert: Callable[[Any], Batch] = self._tensors_of
        self._reader: Reader | None = None
        self._place_count = 1
        self.iterable = iterable
        self.queue: ReadAhead[Batch] | None = None
        """After `start`, its `size()` is the number of batches that are ready."""
        if not iterable:
            feed_list[0].block.program._loaders.append(self)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Places | None = None
    ) -> "GeneratorLoader":
        """Takes a reader of samples, each with a field for each variable."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(
        self, reader: Reader, places: Places | None = None
    ) -> "GeneratorLoader":
        """Takes a reader of lists of samples, such as `batch` returns."""
        self.set_batch_generator(reader, places)
        self._convert = DataFeeder(self._variables, _native.CPUPlace()).feed
        return self

    def set_batch_generator(
        self, reader: Reader, places: Places | None = None
    ) -> "GeneratorLoader":
        """Takes a reader of batches, each with an array or another feed for each variable."""
        require_readers(reader)
        self._place_count = 1 if places is None else count_of(places)
        self._reader, self._convert = reader, self._tensors_of
        return self

    def __iter__(self) -> Iterator[list[Any]]:
        """Yields a list for each step, with a feed for each place. `Executor.run` takes that."""
        if not self.iterable:
            raise _native.Error("the loader is not iterable; call start, and run without a feed")
        with self._read_ahead() as batches:
            for step in groups_of(self._place_count, batches, self._drop_last):
                yield [list(feed.values()) for feed in step] if self._return_list else step

    def __call__(self) -> Iterator[list[Any]]:
        return iter(self)

    def start(self) -> None:
        """Starts a pass. Each run then takes a batch, and at the end raises `core.EOFException`."""
        if self.iterable:
            raise _native.Error("an iterable loader needs no start; loop over it")
        self.reset()
        self.queue = self._read_ahead()

    def reset(self) -> None:
        """Ends the pass."""
        if self.queue is not None:
            self.queue.stop()
        self.queue = None

    def _next_batches(self, count: int) -> list[Batch]:
        """Returns a started loader's batches for one step, or none at the end."""
        if self.queue is None:
            raise _native.Error(
                f'the loader of "{self._variables[0].name}" has not started; call its start()'
            )
        batches = list(itertools.islice(self.queue, count))
        return [] if len(batches) < count and self._drop_last else batches

    def _read_ahead(self) -> ReadAhead[Batch]:
        if self._reader is None:
            raise _native.Error("the loader has no reader; call set_sample_generator or the like")
        return ReadAhead(map(self._convert, self._reader()), self._capacity)

    def _tensors_of(self, fields: Any) -> Batch:
        variables = self._variables
        if isinstance(fields, Mapping) and fields.keys() == {v.name for v in variables}:
            fields = [fields[variable.name] for variable in variables]
        if not isinstance(fields, list | tuple) or len(fields) != len(variables):
            names = ", ".join(variable.name for variable in variables)
            raise _native.Error(
                f"a batch must be a list or a tuple with a value for each of {names}"
            )
        return {v.name: batch_tensor(v, field) for v, field in zip(variables, fields, strict=True)}


class DatasetLoader:
    """The loader that `DataLoader.from_dataset` returns. It yields as an iterable loader does."""

    def __init__(self, dataset: Dataset, places: Places, drop_last: bool) -> None:
        self._dataset, self._place_count = require_dataset(dataset), count_of(places)
        self._drop_last = drop_last

    def __iter__(self) -> Iterator[list[Batch]]:
        with contextlib.closing(self._dataset._batches(drop_last=self._drop_last)) as batches:
            yield from groups_of(self._place_count, batches, self._drop_last)

    def __call__(self) -> Iterator[list[Batch]]:
        return iter(self)


class DataLoader:
    """Makes loaders, which prepare the next batches while a step runs."""

    @staticmethod
    @suggests_keywords
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """Returns a loader that keeps up to `capacity` batches ready for those variables.

        Loop over an iterable one, and feed what it yields. Any other feeds the variables' program,
        and its later clones, from `start()` on. `return_list` yields lists of tensors in place of
        dicts. `drop_last` drops a last step that lacks a batch for some place.
        """
        return GeneratorLoader(feed_list, capacity, iterable, return_list, drop_last)

    @staticmethod
    @suggests_keywords
    def from_dataset(dataset: Dataset, places: Places, drop_last: bool = True) -> DatasetLoader:
        """Returns an iterable loader. `drop_last` drops a last step that has too few samples."""
        return DatasetLoader(dataset, places, drop_last)


class PyReader(GeneratorLoader):
    """`DataLoader.from_generator`, under Fluid's older names."""

    @suggests_keywords
    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
    ) -> None:
        super().__init__(feed_list, capacity, iterable, return_list, drop_last=True)

    def decorate_sample_generator(
        self,
        sample_generator: Reader,
        batch_size: int,
        drop_last: bool = True,
        places: Places | None = None,
    ) -> None:
        self.set_sample_generator(sample_generator, batch_size, drop_last, places)

    decorate_sample_list_generator = GeneratorLoader.set_sample_list_generator
    decorate_paddle_reader = GeneratorLoader.set_sample_list_generator
    decorate_batch_generator = GeneratorLoader.set_batch_generator
    decorate_tensor_provider = GeneratorLoader.set_batch_generator
