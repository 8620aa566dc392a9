"""The times that --valid-after reads."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from sparsefluid.trainer._reading._times import seconds_since_1970

MARCH = datetime.datetime(2024, 3, 1, tzinfo=datetime.timezone.utc).timestamp()
HOURS_AFTER = {
    "2024/03/31": 30 * 24,
    "2024-3-1": 0,
    "2024 03 01": 0,
    "2024-02-29": -24,
    "2024-03-01 UTC": 0,
    "2024-03-01 1:30": 1.5,
    " 2024-03-01  10:00:00 ": 10,
    "2024-03-01 10:00 UTC": 10,
    "2024-03-01 10:00:00 gmt": 10,
    "2024-03-01T10:00:04.5Z": 10 + 4.5 / 3600,
    "2024-03-01 24:00:00": 24,
    "2024-03-01 10:00:00+01": 9,
    "2024-03-01 10:00:00 +0100": 9,
    "2024-03-01 10:00-05:30": 15.5,
    "2024-03-01 10:00:00 UTC+1": 9,
    "2024-03-01 10:00:00 Europe/Berlin": 9,
    "2024-03-31 10:00:00 Europe/Berlin": 30 * 24 + 8,
}
NO_TIMES = [
    *("2023-02-29", "2024-13-01", "2024-03-00", "24-03-01", "2024-03", "soon", "", None),
    *("2024-03-01 24:01", "2024-03-01 10:60", "2024-03-01 10:00 PM", "2024-03-01 1:00 Mars/Base"),
    "2024-03-01-05",
]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()], ids=str)
def test_each_spelling_gives_its_instant_or_nan(kind):
    found = seconds_since_1970(pa.array([*HOURS_AFTER, *NO_TIMES], kind))
    expected = [*HOURS_AFTER.values(), *[np.nan] * len(NO_TIMES)]
    np.testing.assert_allclose((found - MARCH) / 3600, expected)
    assert len(seconds_since_1970(pa.array([], kind))) == 0


def test_the_command_holds_out_the_same_rows_for_any_spelling(train):
    def log(day):
        return "day,u,y\n" + "".join(f"{day(1 + n % 9)},u{n % 7},{n % 2}\n" for n in range(90))

    options = "--label=y", "--epochs=1"
    clean = train(log("2024-03-0{}".format), *options, "--valid-after=day=2024-03-07")
    assert train(log("2024/3/{} 0:00 UTC".format), *options, "--valid-after=day=2024-3-7") == clean
