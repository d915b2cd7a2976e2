import numpy as np
import pytest

from clwfbench.datasets.core.errors import DataError
from clwfbench.methods.ensemble.arrays import CellTable
from clwfbench.methods.ensemble.constraints import ColumnConstraints, declare_constraints, infer_constraints
from clwfbench.methods.ensemble.grid import SeriesGrid

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=400)
STEPS = np.arange(400)
COUNTER = np.abs(NOISE).cumsum()


def describe_constraints(values, declared=None):
    grid = SeriesGrid(values[:, None], np.array([len(values)]), np.arange(len(values)))
    constraints = infer_constraints(grid, values)
    return str(declare_constraints(constraints, declared, grid, values, "x") if declared else constraints)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (NOISE, "real"),
        (-np.exp(NOISE), "..0"),
        (NOISE.clip(-1.25, 0.5), "-1.25..0.5"),
        ((30 * NOISE).round(), "whole"),
        (np.sign(NOISE) / 2, "states"),
        (60 + 5 * NOISE, "0.."),
        (100 - 12 * np.abs(NOISE), "0..100"),
        (100 - COUNTER, "falling"),
        (COUNTER % 200, "rising,0.."),  # A counter that was reset.
        (np.full(400, 2.5), "constant"),
        (20 * NOISE % 360, "angle"),
        ((20 * NOISE) % 360 - 180, "angle"),
        (0.3 * NOISE % (2 * np.pi), "angle"),
        ((300 + 0.5 * STEPS + NOISE / 9) % 360, "angle"),  # It crosses north once.
        (np.round(NOISE.cumsum()) % 16 * 22.5, "angle"),  # The points of a compass.
        (RNG.uniform(0, 360, 400), "0.."),
        (np.where(STEPS % 7 < 5, 320, 30) + 8 * NOISE, "0.."),  # Sales on weekdays and weekends.
        ((355 * np.sin(STEPS / 4) + NOISE).clip(min=0), "0.."),
        (np.where(STEPS % 9 < 4, 0, 355 + NOISE), "0.."),
    ],
)
def test_constraints_are_inferred_from_values(values, expected):
    assert describe_constraints(values) == expected


def test_each_constraint_can_be_overridden_alone():
    values = np.abs(9 * NOISE).round().cumsum()
    expected = {None: "whole,rising,0..", "real": "real", "not-whole": "rising,0..", "not-rising,..": "whole"}
    assert {declared: describe_constraints(values, declared) for declared in expected} == expected


@pytest.mark.parametrize(
    ("values", "declared", "message"),
    [
        (np.r_[STEPS, 7.5], "whole", r"such as 7.5 \(1 in all\)"),
        (np.r_[STEPS, -3.0], "0..", "such as -3"),
        (STEPS, "..100", "such as 101"),
        (NOISE, "rising", "changes within a series"),
        (COUNTER, "falling", "changes within a series"),
        (np.array([5.0, 6, 7, 6.5, 8]), "rising", "from 7 to 6.5"),
        (COUNTER, "constant", "changes within a series"),
    ],
)
def test_a_declaration_that_the_values_contradict_is_an_error(values, declared, message):
    with pytest.raises(DataError, match=f"'x' is declared {declared}, but .*{message}"):
        describe_constraints(values, declared)


def test_a_counter_with_frequent_resets_can_be_declared_increasing():
    assert describe_constraints(STEPS % 24 * 1.5, "rising") == "rising,0.."


def test_a_counter_stays_between_the_ends_of_a_gap_unless_it_was_reset_there():
    cells = CellTable(
        row=np.array([1, 2, 3, 7]),
        gap=np.array([1, 1, 1, 7]),
        value_before=np.array([10, 10, 10, 90]),
        value_after=np.array([20, 20, 20, 5]),
        at_lower_bound=np.zeros(4, bool),
    )
    values = ColumnConstraints(direction=1).apply_constraints(np.array([16.0, 14, 25, 93]), cells)
    assert values.tolist() == [15, 15, 20, 93]
