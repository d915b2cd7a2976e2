"""How reports present each metric."""

from dataclasses import dataclass

NOMINAL_COVERAGE = 0.9


@dataclass(frozen=True)
class MetricDisplay:
    """A metric's heading, whether lower values rank higher, and whether it is in the units of the task."""

    label: str
    is_ranked: bool = True
    has_units: bool = True


METRIC_DISPLAYS = {
    "mae": MetricDisplay("MAE"),
    "rmse": MetricDisplay("RMSE"),
    "mse": MetricDisplay("MSE", has_units=False),
    "mae_of_mean": MetricDisplay("MAE of the mean"),
    "rmse_of_mean": MetricDisplay("RMSE of the mean"),
    "mae_single": MetricDisplay("Single-sample MAE"),
    "rmse_single": MetricDisplay("Single-sample RMSE"),
    "crps": MetricDisplay("CRPS"),
    "crps_fair": MetricDisplay("Fair CRPS"),
    "crps_quantile": MetricDisplay("Quantile CRPS", has_units=False),
    "coverage_90": MetricDisplay("90% coverage", is_ranked=False, has_units=False),
    "width_90": MetricDisplay("90% width", is_ranked=False),
    "energy": MetricDisplay("Energy"),
    "variogram": MetricDisplay("Variogram"),
    "validation_mae": MetricDisplay("Validation MAE"),
    "validation_crps": MetricDisplay("Validation CRPS"),
}


def get_metric_display(metric: str) -> MetricDisplay:
    """Return the presentation of `metric`. A user's metric is not ranked, since its direction is unknown."""
    return METRIC_DISPLAYS.get(metric) or MetricDisplay(metric, is_ranked=False, has_units=False)


def compute_ideal_coverage(sample_count: float) -> float:
    """Return the expected coverage of the 5% to 95% quantiles of `sample_count` independent exact samples.

    Example:
        >>> round(compute_ideal_coverage(50), 3)
        0.865
    """
    return NOMINAL_COVERAGE * (sample_count - 1) / (sample_count + 1)
