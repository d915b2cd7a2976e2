"""Interpolation against pandas, and the choice of calendar periods."""

import numpy as np
import pandas as pd
import pytest
import torch

from clwfbench.methods.networks.normalization import interpolate_with_neighbours
from clwfbench.methods.preprocessing.interpolation import carry_forward, interpolate_linearly
from clwfbench.methods.preprocessing.time_features import select_periods


@pytest.mark.parametrize("length", [1, 2, 9])
def test_linear_interpolation_and_locf_equal_those_of_pandas(length):
    rng = np.random.default_rng(length)
    values = np.where(rng.random((length, 200)) < rng.random(200), np.nan, rng.normal(size=(length, 200)))
    expected = pd.DataFrame(values).interpolate(limit_direction="both")
    tensor = torch.tensor(values)[None]
    np.testing.assert_allclose(interpolate_linearly(values[None])[0], expected)
    np.testing.assert_allclose(
        interpolate_with_neighbours(tensor.nan_to_num(), ~tensor.isnan())[0][0], expected.fillna(0)
    )
    np.testing.assert_array_equal(carry_forward(values[None])[0], pd.DataFrame(values).ffill().bfill())


@pytest.mark.parametrize(
    ("unit", "row_count", "periods"),
    [("h", 60, []), ("h", 100, [1]), ("h", 600, [1, 7]), ("D", 100, [7]), ("W", 200, [365.2425]), ("s", 5000, [])],
)
def test_only_periods_that_the_rows_repeat_and_resolve_are_selected(unit, row_count, periods):
    times = np.datetime64("2024-01-01T00:00:00") + np.arange(row_count) * np.timedelta64(1, unit)
    times[1] = np.datetime64("NaT")
    assert list(select_periods(times)) == periods
