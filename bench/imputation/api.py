"""`impute`: impute the missing values of a DataFrame, and report the error on simulated gaps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd

from clwfbench.bench.execution.display import Display
from clwfbench.bench.imputation.pipeline import impute_table
from clwfbench.bench.imputation.request import ImputationRequest
from clwfbench.bench.study.schema import validate_config
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.tables.writers import output
from clwfbench.methods.user_code.snapshot import snapshot_user_code


@overload
def impute(
    frame: pd.DataFrame, method: str | type | None = None, *, draws: Literal[None] = None, **options: Any
) -> pd.DataFrame: ...
@overload
def impute(
    frame: pd.DataFrame, method: str | type | None = None, *, draws: int, **options: Any
) -> list[pd.DataFrame]: ...
@snapshot_user_code()
def impute(
    frame: pd.DataFrame,
    method: str | type | None = None,
    *,
    quantiles: Sequence[float] = (),
    draws: int | None = None,
    flags: bool = False,
    kinds: Mapping[str, str] | None = None,
    longest_gap: int | str | None = None,
    causal: bool = False,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    plot: str | Path | None = None,
    model: str | Path | None = None,
    save_model: str | Path | None = None,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Return a copy of `frame` with its missing values imputed.

    Args:
        frame: A table with one row for each time step, or in another layout that docs/reading.md describes.
        method: A method's name, or a class. The default is `auto`, or the method of `model`.
        quantiles: Each level adds a column `NAME_qLEVEL` for each imputed column.
        draws: The number of tables for multiple imputation. It excludes `quantiles`.
        flags: Whether to add an indicator column `NAME_filled`, which is 1 in imputed cells.
        kinds: Constraints by column name, such as `{"rain": "whole,0.."}`. They override the inferred ones.
        longest_gap: Longer gaps stay empty. A number of steps, or a duration such as `"6h"`.
        causal: Whether each value is imputed only from rows up to its own time.
        seed: Determines the simulated gaps, the training and the draws.
        settings: The method's hyperparameters.
        plot: A .png, .pdf or .svg file to plot the result in.
        model: A file from `save_model`, which replaces training.
        save_model: A file to save the trained model in.
        device: "auto", "cpu" or "cuda".
        threads: The number of threads. The default is one for each core.
        overwrite: Whether `plot` and `save_model` may replace existing files.
        quiet: Whether to print nothing.
        **options: The table options of the command line, as in `missing=[-200]`.

    Returns:
        A frame with the index, order and other columns of `frame`; with `draws`, a list of them. `attrs["held_out"]`
        and `attrs["columns"]` have the errors on simulated gaps, and `attrs["constraints"]` the constraints across
        columns.

    Raises:
        UserError: An option is invalid, or the table is ambiguous.

    Example:
        >>> impute(pd.DataFrame({"x": [1.0, 2.5, None, 5.5]}), "linear", quiet=True)["x"].tolist()
        [1.0, 2.5, 4.0, 5.5]
    """
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"frame must be a pandas DataFrame, got {type(frame).__name__}")
    if draws == 0:
        raise UserError("draws must be >= 1 or None, got 0")
    if draws is not None and len(quantiles):
        raise UserError(f"draws={draws} returns tables without quantiles; request quantiles in another call")
    values = {
        "method": method,
        "settings": dict(settings or {}),
        "quantiles": list(quantiles),
        "draws": draws or 0,
        "flags": flags,
        "kinds": {str(name): words for name, words in (kinds or {}).items()},
        "longest_gap": longest_gap,
        "causal": causal,
        "seed": seed,
        "threads": threads,
        "device": device,
        "plot": plot,
        "model": model,
        "save_model": save_model,
        "overwrite": overwrite,
    }
    with Display(quiet) as display:
        request = validate_config(ImputationRequest, values, "options")
        table, imputations, summary = impute_table(frame, request, options, display)
        for line in summary.format_lines():
            display.log(line)
    results = [output.build_output_frame(frame, table, imputation) for imputation in imputations]
    for result in results:
        result.attrs |= {
            "held_out": summary.holdout_errors,
            "columns": summary.columns,
            "constraints": summary.constraints,
        }
    return results if draws else results[0]
