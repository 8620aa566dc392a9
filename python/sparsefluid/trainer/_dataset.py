"""Turns a table of text into labels and keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid

from ._errors import InputError
from ._files import Source

Rows = npt.NDArray[np.int64]
_LARGEST_LABEL = 1e100  # Its square must still be a number.


@dataclass(frozen=True)
class Dataset:
    label_name: str
    id_names: list[str]
    is_binary: bool
    labels: npt.NDArray[np.float64]  # 0 or 1 if binary.
    keys: npt.NDArray[np.int64]  # [rows, id columns]
    present: npt.NDArray[np.bool_]  # Whether each cell has an id.

    def __len__(self) -> int:
        return len(self.labels)

    def bags(self, rows: Rows) -> tuple[Rows, Rows]:
        """The keys of these rows, as a (values, offsets) feed."""
        present = self.present[rows]
        return self.keys[rows][present], np.concatenate([[0], np.cumsum(present.sum(axis=1))])


def load(source: Source, label: str, ids: Sequence[str] | None) -> Dataset:
    """Without `ids`, every other column that has a name is an id."""
    target = _find_column(source, label)
    if ids is None:
        columns = [i for i, name in enumerate(source.names) if i != target and name]
    else:
        columns = list(dict.fromkeys(_find_column(source, name) for name in ids))
    if target in columns:
        raise InputError(f"the label {source.names[target]!r} cannot also be an id")
    if not columns:
        raise InputError("there is no column of ids to learn from")

    columns.sort(key=lambda column: _namespace(source, column))  # So their order changes nothing.
    _tidy(source)
    labels = _read_labels(source, target)
    classes = set(np.unique(labels))
    if len(classes) == 1:
        raise InputError(f"the label {source.names[target]!r} is {labels[0]:g} in every row")
    is_binary = classes in ({0, 1}, {-1, 1})
    keys, present = zip(*(_read_keys(source, column) for column in columns), strict=True)
    return Dataset(
        source.names[target],
        [source.names[column] for column in columns],
        is_binary,
        (labels > 0).astype(np.float64) if is_binary else labels,
        np.stack(keys, axis=1),
        np.stack(present, axis=1),
    )


def _find_column(source: Source, wanted: str) -> int:
    """By name, then by name in any letter case, then by number from 0."""
    wanted = wanted.strip()
    for same in (wanted.__eq__, lambda name: name.casefold() == wanted.casefold()):
        found = [i for i, name in enumerate(source.names) if same(name)]
        if len(found) > 1:
            raise InputError(f"{wanted!r} could be any of the columns {found}; give its number")
        if found:
            return found[0]
    if wanted.isdecimal() and int(wanted) < len(source.names):
        return int(wanted)
    raise InputError(f"there is no column {wanted!r}; the columns are {source.names}")


def _tidy(source: Source) -> None:
    """Makes `rows`, without padding or blank lines, and with text that looks alike made equal."""
    names = [f"c{i}" for i in range(len(source.names))]
    trimmed = ", ".join(
        f"nullif(trim(nfc_normalize(replace({name}, '\xa0', ' ')), ' \t'), '') AS {name}"
        for name in names
    )
    source.connection.execute(
        f"""CREATE TABLE rows AS FROM (SELECT {trimmed} FROM cells)
            WHERE coalesce({", ".join(names)}) IS NOT NULL; DROP TABLE cells"""
    )


def _read_labels(source: Source, column: int) -> npt.NDArray[np.float64]:
    name = source.names[column]
    table = source.connection.sql(
        rf"""SELECT c{column} AS text,
               CASE lower(text) WHEN 'true' THEN 1 WHEN 'false' THEN 0
                 ELSE coalesce(TRY_CAST(replace(text, ',', '.') AS DOUBLE), 'nan') END AS number,
               coalesce(lower(text) IN ('true', 'false'), false) AS is_word,
               coalesce(contains(text, ','), false) AS has_comma,
               coalesce(regexp_full_match(text, '[-+]?[1-9]\d{{0,2}},\d{{3}}'), false) AS may_group
             FROM rows"""
    ).to_arrow_table()
    if len(table) == 0:
        raise InputError("the file has no rows of data")
    labels = np.asarray(table["number"], np.float64)
    if not np.isfinite(labels).all():
        row = int(np.argmin(np.isfinite(labels)))
        text = table["text"][row].as_py()
        problem = "is missing" if text is None else f"is {text!r}, not a number, true or false"
        raise InputError(f"the label {name!r} in data row {row + 1} {problem}")
    if np.abs(labels).max() > _LARGEST_LABEL:
        raise InputError(f"the label {name!r} exceeds the limit of {_LARGEST_LABEL:g}")
    if np.any(table["is_word"]) and not np.isin(labels, (0, 1)).all():
        row = int(np.argmin(np.isin(labels, (0, 1))))
        raise InputError(
            f"the label {name!r} is true or false, but {labels[row]:g} in data row {row + 1}"
        )
    may_group = np.asarray(table["may_group"])
    if may_group.any() and np.array_equal(may_group, table["has_comma"]):
        row = int(np.argmax(may_group))
        raise InputError(
            f"the label {name!r} in data row {row + 1} is {table['text'][row].as_py()!r}, whose "
            "comma could mark decimals or thousands; use a decimal point and no grouping"
        )
    return labels


def _read_keys(source: Source, column: int) -> tuple[Rows, npt.NDArray[np.bool_]]:
    """Ids stay text, so 007 is not 7. But 260.0 is 260: pandas writes that beside a missing id."""
    ids = source.connection.sql(
        rf"SELECT regexp_replace(c{column}, '^(-?\d+)\.0$', '\1') FROM rows"
    ).to_arrow_table()[0]
    keys = fluid.hash_keys(_namespace(source, column), ids.fill_null(""))
    return keys, np.asarray(ids.is_valid())


def _namespace(source: Source, column: int) -> str:
    *earlier, name = (name.casefold() for name in source.names[: column + 1])
    return f"{name}#{earlier.count(name)}" if name in earlier else name
