"""Rows that can be read only once, and the digests by which they are known if they come again."""

import contextlib
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .._errors import InputError, Stopped
from .._reading._reader import Encoded
from .._reading._samples import Encoder, Samples, count_of, joined, sliced
from .._reading._sources import Source
from ._loading import Loader
from ._store import Piece, Store
from ._vocabulary import IdFinder

_MOST_CELLS_TO_KEEP = 1 << 22
_LEAST_STRIDE = 1024
_MOST_MARKS = 4096

# It returns the first row that cannot be learnt, and why.
Check: TypeAlias = Callable[[Samples], tuple[int, InputError] | None]


@dataclass(frozen=True)
class Part:
    """Some consecutive rows of a chunk."""

    chunk: Encoded
    begin: int
    end: int

    @property
    def rows(self) -> int:
        return self.end - self.begin

    @property
    def samples(self) -> Samples:
        return sliced(self.chunk.samples, self.begin, self.end)

    def split(self, rows: int) -> tuple["Part", "Part"]:
        """Returns up to that many rows, and the rest."""
        middle = min(self.begin + rows, self.end)
        return Part(self.chunk, self.begin, middle), Part(self.chunk, middle, self.end)

    def new_ids(self, finder: IdFinder, encoder: Encoder) -> Samples:
        """The finder counts whole chunks, so a part of one is encoded again by itself."""
        chunk = self.chunk
        if self.rows < count_of(chunk.samples):
            cells = chunk.cells.slice(self.begin, self.rows)
            chunk = replace(chunk, cells=cells, read=encoder.native.read(cells, chunk.positions))
        return finder.new_in(chunk)


@dataclass
class Trail:
    """Digests of the rows that were learnt from one input, from its start up to several places."""

    rows: int = 0
    digest: int = 0  # Covers all the rows.
    first: int = 0  # Covers the first row, so that another input need not wait for a mark.
    stride: int = _LEAST_STRIDE
    marks: list[int] = field(default_factory=list)  # Each covers `stride` more rows than the last.

    def add(self, digests: npt.NDArray[np.uint64]) -> None:
        """Extends the trail by rows that have those digests."""
        if self.rows == 0:
            self.first = zlib.crc32(digests[:1].data)
        while len(digests) > 0:
            count = min(len(digests), self.stride - self.rows % self.stride)
            self.digest, digests = zlib.crc32(digests[:count].data, self.digest), digests[count:]
            self.rows += count
            if self.rows % self.stride == 0:
                self.marks.append(self.digest)
            if len(self.marks) == _MOST_MARKS:
                self.stride, self.marks = 2 * self.stride, self.marks[1::2]

    def next_mark(self, rows: int) -> int:
        """Returns the first number of rows beyond those for which the trail has a digest."""
        return min(self.rows, (rows // self.stride + 1) * self.stride)

    def digest_at(self, mark: int) -> int:
        return self.digest if mark == self.rows else self.marks[mark // self.stride - 1]

    def up_to(self, mark: int) -> "Trail":
        marks = self.marks[: mark // self.stride]
        return replace(self, rows=mark, digest=self.digest_at(mark), marks=marks)


class Stream:
    """Nothing that a stream gives depends on when its bytes arrive.

    A signal or an error ends it without raising, since its rows cannot be read again. `cut_by` then
    says which. Each wait for input happens within the context that `waiting` returns.
    """

    def __init__(self, loader: Loader, sources: Sequence[Source]) -> None:
        self._loader, self._reader = loader, loader.reader(sources)
        self.encoder = self._reader.encoder
        self.cut_by: Stopped | Exception | None = None
        self.waiting: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self._chunks, self._unused = self._samples(), deque[Part]()
        self._check: Check = lambda samples: None

    def check(self, check: Check) -> None:
        """Makes the first faulty row end the stream, whether it has been read already or not."""
        self._check, parts, self._unused = check, self._unused, deque()
        for part in parts:
            if self._add(part) < part.rows:
                break

    def first(self, rows: int) -> tuple[Store, bool]:
        """Returns up to that many rows, which stay in the stream, and whether more follow."""
        rows = min(rows, _MOST_CELLS_TO_KEEP // len(self._loader.recipe.columns))
        parts, store = self._peek(rows + 1), Store.in_memory()
        if parts:
            first = sliced(joined([part.samples for part in parts]), 0, rows)
            store.pieces.append(Piece(count_of(first), store.write(first)))
        return store, sum(part.rows for part in parts) > rows

    def ids(self) -> Store:
        """Returns the text of the ids in the rows that have been read and not yet taken."""
        finder, store = IdFinder(self.encoder), Store.in_memory()
        for part in self._unused:
            store.pieces.append(Piece(0, store.write(part.new_ids(finder, self.encoder))))
        finder.finish(store)
        return store

    def cells_in_hand(self) -> list[pa.RecordBatch]:
        """Returns the cells of the rows that have been read and not yet taken, by namespace."""
        found, columns = [], self._loader.recipe.columns
        for part in self._unused:
            places = zip(columns, part.chunk.positions, strict=True)
            cells = part.chunk.cells.slice(part.begin, part.rows)
            found.append(pa.record_batch({c.namespace: cells[at] for c, at in places if at >= 0}))
        return found

    def put_back(self, saved: Sequence[pa.RecordBatch]) -> tuple[int, int]:
        """Puts an earlier run's `cells_in_hand` first, in place of any rows that repeat them.

        Returns how many rows it put back, and how many it skipped.
        """
        parts, trail = list(map(self._part_of, saved)), Trail()
        for part in parts:
            trail.add(part.samples["digest"])
        skipped = self.skip([trail])
        self._unused.extendleft(reversed(parts))
        return trail.rows, skipped[1] if skipped else 0

    def begins_with(self, trail: Trail) -> bool:
        """Takes no row, so it holds as many as the trail covers."""
        return _digest_of(self._peek(trail.rows)) == trail.digest

    def skip(self, trails: Sequence[Trail]) -> tuple[Trail, int] | None:
        """Drops the rows that are known to be the start of a trail, as far as any trail's go.

        Returns that trail and the number of rows, or None if it dropped none.
        """
        first = _digest_of(self._peek(1)) if trails else None
        alive = [trail for trail in trails if trail.first == first]
        rows, digest, unproven, found = 0, 0, list[Part](), None
        while alive:
            mark = min(trail.next_mark(rows) for trail in alive)
            unproven += (parts := self._take(mark - rows))
            if sum(part.rows for part in parts) < mark - rows:
                break
            digest = _digest_of(parts, digest)
            due = [trail for trail in alive if trail.next_mark(rows) == mark]
            matching = [trail for trail in due if trail.digest_at(mark) == digest]
            if matching:
                found, unproven = (min(matching, key=lambda it: it.rows), mark), []
            alive = [trail for trail in alive if trail.next_mark(rows) > mark]
            alive += [trail for trail in matching if trail.rows > mark]
            rows = mark
        if not (alive and self.cut_by):  # Otherwise a replay was cut short before its next mark.
            self._unused.extendleft(reversed(unproven))
        return found

    def batches(self, size: int) -> Iterator[list[Part]]:
        """Only the last batch may be short."""
        return iter(lambda: self._take(size), [])

    def _part_of(self, cells: pa.RecordBatch) -> Part:
        columns = self._loader.recipe.columns
        positions = [cells.schema.get_field_index(column.namespace) for column in columns]
        read = self.encoder.native.read(cells, positions)
        samples = self.encoder.samples(read) | {"digest": read.digests()}
        chunk = Encoded(self._reader.sources[0], cells, positions, read, samples)
        return Part(chunk, 0, len(cells))

    def _peek(self, rows: int) -> list[Part]:
        """Leaves the rows in hand while it waits for more, so that they can be saved."""
        count = sum(part.rows for part in self._unused)
        while count < rows and (more := self._fetch()):
            count += more
        parts = self._take(rows)
        self._unused.extendleft(reversed(parts))
        return parts

    def _take(self, rows: int) -> list[Part]:
        """Returns fewer rows only at the end."""
        parts = []
        while rows > 0 and (self._unused or self._fetch()):
            head, rest = self._unused.popleft().split(rows)
            if rest.rows > 0:
                self._unused.appendleft(rest)
            parts.append(head)
            rows -= head.rows
        return parts

    def _fetch(self) -> int:
        """Waits for a chunk, and returns its number of rows, or 0 once the stream has ended."""
        arrived: list[Encoded | None] = []  # A chunk counts though the wait then raises.
        try:
            if self.cut_by is None:
                with self.waiting():
                    arrived.append(next(self._chunks, None))
        except (Stopped, Exception) as cause:
            self.cut_by = cause
        return sum(self._add(Part(chunk, 0, count_of(chunk.samples))) for chunk in arrived if chunk)

    def _add(self, part: Part) -> int:
        """Keeps the rows before any fault, and returns their number."""
        if fault := self._check(part.samples):
            row, error = fault
            self.cut_by = InputError(f"in {part.chunk.place(part.begin + row)}, {error}")
            part, _ = part.split(row)
        if part.rows > 0:
            self._unused.append(part)
        return part.rows

    def _samples(self) -> Iterator[Encoded]:
        reader = self._reader
        for chunk in reader.chunks():
            reader.findings.teach(self._loader.recipe)
            chunk.samples["digest"] = chunk.read.digests()
            yield chunk
        reader.finish(self._loader.is_trained, may_be_empty=True)


def _digest_of(parts: Sequence[Part], digest: int = 0) -> int:
    for part in parts:
        digest = zlib.crc32(part.samples["digest"], digest)
    return digest
