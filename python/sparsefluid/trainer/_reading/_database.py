"""DuckDB, as the trainer sets it up."""

import re
from collections.abc import Iterator

import duckdb
import pyarrow as pa


def connect() -> duckdb.DuckDBPyConnection:
    """Its buffers are for each thread, so the number of those is bounded to bound memory."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    connection.execute("SET arrow_large_buffer_size = true")  # The form that keys are made from.
    connection.execute("SET threads = least(4, current_setting('threads'))")
    return connection


def stream(query: str, values: dict[str, object], rows: int) -> Iterator[pa.RecordBatch]:
    """Each `$name` is one of `values`. As parameters, they would make DuckDB hold all the rows."""
    with connect() as connection:
        for name, value in values.items():
            connection.execute(f'SET VARIABLE "{name}" = ?', [value])
        query = re.sub(r"\$(\w+)", r"getvariable('\1')", query)
        yield from connection.sql(query).to_arrow_reader(rows)


def in_one_line(error: Exception) -> str:
    """DuckDB's account of a bad line, without its advice on options that this command lacks."""
    message = str(error)
    if "not utf-8 encoded" in message.lower() or "invalid unicode" in message.lower():
        return (
            "it is not UTF-8; name its encoding, as in --encoding latin-1, "
            "or if it is compressed, end its name in .gz or .zst"
        )
    account = re.split(r"Possible (?:fixes|Solution)|\n\s*file = ", message)[0]
    account = re.sub(r"^.*?Error: (CSV Error on Line: )?", lambda m: "line " * bool(m[1]), account)
    lines = [line.strip()[:200] for line in account.splitlines() if line.strip()]
    return "; ".join(lines[:2] + lines[2:][-1:])  # An open quote drags in the rest of the file.
