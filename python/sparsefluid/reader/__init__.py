"""Fluid's readers and loaders, which `io` has too.

A reader is a function that returns an iterable over one pass of the data. The functions here make
a reader from others.
"""

from .._feeding._loaders import DataLoader, PyReader
from .._feeding._readers import (
    ComposeNotAligned,
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    multiprocess_reader,
    shuffle,
    xmap_readers,
)

__all__ = [
    "ComposeNotAligned",
    "DataLoader",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]
