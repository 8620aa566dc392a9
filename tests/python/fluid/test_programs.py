"""Fluid programs give the values that Paddle 1.8.5 gave, under the same parameter names."""

import json

import numpy as np
import pytest

import sparsefluid as fluid

from .running import FAMILIES, FOLDER, programs_of, results_of


@pytest.mark.parametrize(
    ("family", "name"), [(family, name) for family in FAMILIES for name in programs_of(family)]
)
def test_a_program_gives_paddles_values(family, name, place):
    recorded = json.loads((FOLDER / f"values/{family}.json").read_text())[name]
    results = results_of(programs_of(family)[name], fluid, place)

    assert sorted(results) == sorted(recorded)
    for variable, expected in recorded.items():
        values, expected_values = results[variable].pop("values"), expected.pop("values")
        assert results[variable] == expected, variable
        tolerance = 1e-4 if expected["dtype"].startswith("float") else 0
        np.testing.assert_allclose(
            values, expected_values, tolerance, tolerance / 10, err_msg=variable
        )
