"""The layers with which older Fluid scripts make a `PyReader` that is not iterable."""

from collections.abc import Sequence

from .. import _native, unique_name
from .._calls import suggests_keywords
from .._graph._program import Variable, all_or_nothing, default_main_program
from .._types import DTypeLike
from ._loaders import PyReader


@suggests_keywords
def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int | None]],
    dtypes: Sequence[DTypeLike],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """Returns a reader of new variables, which `read_file` gives."""
    block, prefix = default_main_program().global_block(), name or unique_name.generate("py_reader")
    declared = zip(shapes, dtypes, lod_levels or [0] * len(shapes), strict=True)
    with all_or_nothing():
        variables = [
            block.create_var(unique_name.generate(f"{prefix}.tmp"), *its, stop_gradient=True)
            for its in declared
        ]
        return PyReader(variables, capacity, iterable=False)


@suggests_keywords
def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """Returns a reader of those variables."""
    return PyReader(feed_list, capacity, iterable=False)


def read_file(reader: PyReader) -> Variable | list[Variable]:
    """Returns the variable that the reader feeds, or a list of them if there are several."""
    if not isinstance(reader, PyReader):
        raise TypeError(f"expected the result of py_reader, not {reader!r}")
    return reader._variables[0] if len(reader._variables) == 1 else list(reader._variables)


def double_buffer(
    reader: PyReader, place: _native.Place | None = None, name: str | None = None
) -> PyReader:
    """Returns the reader, which reads ahead already."""
    return reader
