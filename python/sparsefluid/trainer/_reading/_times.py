"""Reads dates and times that have the year first."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ._samples import Numbers

_TIME = (
    r"^\s*(?P<year>\d{4})[-/\\ ](?P<month>\d\d?)[-/\\ ](?P<day>\d\d?)"
    r"(?:(?:T|\s+)(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?"
    r"\s*(?:(?i:Z|UTC|GMT)|(?P<zone>[A-Z][A-Za-z_]{2,}(?:/[-+\w]+)*))?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?(?::(?P<zone_second>\d\d))?)?"
    r"\s*$"
)
_SECONDS_IN_A_DAY = 86_400


def seconds_since_1970(text: pa.Array) -> Numbers:
    """Returns NaN for a cell that is no such time. A time without a zone is in UTC."""
    found = pc.extract_regex(text, _TIME)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(name: str) -> Numbers:
        digits = parts[name]
        return np.asarray(pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()))

    def clock(prefix: str) -> Numbers:
        hour, minute, second = (number(prefix + unit) for unit in ("hour", "minute", "second"))
        seconds = 3600 * hour + 60 * minute + second
        is_valid = (minute < 60) & (second < 60) & (seconds <= _SECONDS_IN_A_DAY)
        return np.where(is_valid, seconds, np.nan)

    def has(name: str, value: str) -> npt.NDArray[np.bool_]:
        return np.asarray(pc.equal(parts[name], value).fill_null(False))

    days = _days_since_1970(number("year"), number("month"), number("day"))
    local, offset = days * _SECONDS_IN_A_DAY + clock(""), clock("zone_")
    offset[has("sign", "-")] *= -1
    # In 2024-03-01-05, the last part is as likely an hour as an offset.
    offset[(offset != 0) & has("hour", "")] = np.nan
    for zone in filter(None, parts["zone"].unique().to_pylist()):
        rows = has("zone", zone)
        offset[rows] = np.where(offset[rows] == 0, _offsets_in(zone, local[rows]), np.nan)
    return np.asarray(local - offset)


def _days_since_1970(year: Numbers, month: Numbers, day: Numbers) -> Numbers:
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
    first, after = (it.astype("datetime64[D]").astype(np.int64) for it in (months, months + 1))
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    return np.where(is_valid, first + day - 1, np.nan)


def _offsets_in(zone: str, local: Numbers) -> Numbers:
    """Returns how many seconds those times are ahead of UTC, or NaN if there is no such zone."""
    whole = np.nan_to_num(local).astype(np.int64)
    try:
        times = pc.assume_timezone(
            pa.array(whole, pa.timestamp("s")), zone, ambiguous="latest", nonexistent="latest"
        )
    except pa.ArrowInvalid:
        return np.full(len(local), np.nan)
    return np.asarray(whole - np.asarray(times.cast(pa.int64())), np.float64)
