"""Calendar features: the phase of each time stamp within its day, week and year."""

import numpy as np

MONDAY = np.datetime64("1970-01-05")
PERIODS = np.array([1, 7, 365.2425])  # In days.
MIN_CYCLES = 3  # Of a period in the training rows. With fewer, its phase would only identify the rows.


def _convert_to_days(times: np.ndarray) -> np.ndarray:
    return (times - MONDAY) / np.timedelta64(1, "D")


def select_periods(times: np.ndarray | None) -> np.ndarray:
    """Return those of PERIODS that `times` cover at least MIN_CYCLES times, with at least two stamps in each cycle."""
    days = np.empty(0) if times is None else np.unique(_convert_to_days(times[~np.isnat(times)]))
    if len(days) < 2:
        return PERIODS[:0]
    step = np.median(np.diff(days))
    return PERIODS[(2 * step <= PERIODS) & (len(days) * step >= MIN_CYCLES * PERIODS)]


def compute_fourier_features(
    times: np.ndarray | None, shape: tuple[int, ...], periods: np.ndarray, harmonic_count: int
) -> np.ndarray:
    """Return sines and cosines of `times`, an array of `shape` or None, as (*shape, 2 × periods × harmonic_count).

    They are zero, their mean, where the time is unknown.
    """
    days = np.full(shape, np.nan) if times is None else _convert_to_days(times)
    angles = 2 * np.pi * days[..., None] * np.outer(1 / periods, np.arange(1, harmonic_count + 1)).ravel()
    return np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], -1))
