"""Rows that can be read only once: the first ones in a store, and all of them in batches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from .._errors import InputError, Stopped
from .._reading._samples import Samples, count_of, joined, sliced
from .._reading._sources import Source
from ._loading import Loader
from ._store import Piece, Store
from ._vocabulary import IdFinder

_MOST_CELLS_TO_KEEP = 1 << 22


class Stream:
    """Nothing that it gives depends on when the bytes arrive.

    Once it has a row, a signal ends it, since it may have no end. So does bad input beyond the
    first rows, since it cannot be read again. `cut_by` then says which.
    """

    def __init__(self, loader: Loader, sources: Sequence[Source], first_rows: int) -> None:
        self._loader, self._reader = loader, loader.reader(sources)
        self._finder = IdFinder(self._reader.encoder) if loader.keeps_ids else None
        self._ids, self.first = Store(), Store()  # The text of new ids, and the first rows.
        self.cut_by: Stopped | InputError | None = None
        self._rest, self._read = self._until_cut(), list[Samples]()
        first_rows, count = min(first_rows, _MOST_CELLS_TO_KEEP // len(loader.recipe.columns)), 0
        while count <= first_rows and (samples := next(self._rest, None)):
            self._read.append(samples)
            count += count_of(samples)
        if self.cut_by and (count == 0 or isinstance(self.cut_by, InputError)):
            raise self.cut_by
        self.has_more = count > first_rows
        first = sliced(joined(self._read), 0, first_rows)
        self.first.pieces.append(Piece(count_of(first), self.first.write(first)))

    def batches(self, size: int, on_read: Callable[[Samples], None]) -> Iterator[Samples]:
        """From the first row on. Only the last may be short."""
        waiting: list[Samples] = []
        for samples in chain(self._read, self._rest):
            on_read(samples)
            rows = joined([*waiting, samples])
            end = count_of(rows) // size * size
            yield from (sliced(rows, at, at + size) for at in range(0, end, size))
            waiting = [sliced(rows, end)]
        yield from filter(count_of, waiting)

    def ids(self) -> Store:
        """Call it once, at the end."""
        if self._finder:
            self._finder.finish(self._ids)
        return self._ids

    def _until_cut(self) -> Iterator[Samples]:
        try:
            yield from self._samples()
        except (Stopped, InputError) as cause:
            self.cut_by = cause

    def _samples(self) -> Iterator[Samples]:
        reader, recipe = self._reader, self._loader.recipe
        for chunk in reader.chunks():
            reader.findings.teach(recipe)
            if self._finder and len((new := self._finder.new_in(chunk))["new.keys"]) > 0:
                self._ids.pieces.append(Piece(0, self._ids.write(new)))
            yield chunk.samples | {"digest": chunk.read.digests()}
        reader.finish(self._loader.is_trained)
