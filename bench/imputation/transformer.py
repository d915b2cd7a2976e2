"""`impute` as a scikit-learn transformer."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from clwfbench.bench.execution.display import Display
from clwfbench.bench.imputation.history import History
from clwfbench.bench.imputation.model_file import ModelFile
from clwfbench.bench.imputation.pipeline import ImputationPipeline, open_pipeline
from clwfbench.bench.imputation.request import ImputationRequest
from clwfbench.bench.study.schema import validate_config
from clwfbench.datasets.tables.writers import output
from clwfbench.methods.user_code.snapshot import snapshot_user_code


class SeriesImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Imputes rows that are in the order of time, or that have a time column or index.

    By default no imputed value depends on a later row, in `transform` or in `fit`: the fitted rows serve only as the
    past of the rows that follow them. The one exception is a cell with no earlier value in its column. It gets the
    column's first fitted value, since the next step of a pipeline needs a number.

    Args:
        method: A method's name, or a class.
        causal: If False, `transform` uses the rows on both sides of a gap, as `impute` does with a saved model.
        kinds: As in `impute`, like `longest_gap`, `seed`, `settings`, `device` and `threads`.
        options: The table options, as in `{"missing": [-200]}`. Every empty cell counts as missing unless they name
            structurally empty columns.

    Example:
        >>> SeriesImputer("locf").fit_transform([[1.5], [2.5], [np.nan], [9.5]]).ravel()
        array([1.5, 2.5, 2.5, 9.5])
    """

    def __init__(
        self,
        method: str | type = "auto",
        *,
        causal: bool = True,
        kinds: Mapping[str, str] | None = None,
        longest_gap: int | str | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.method = method
        self.causal = causal
        self.kinds = kinds
        self.longest_gap = longest_gap
        self.seed = seed
        self.settings = settings
        self.options = options
        self.device = device
        self.threads = threads

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _to_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        values = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")
        return pd.DataFrame(values, columns=self.get_feature_names_out())

    def _open_pipeline(self, model: ModelFile | None) -> AbstractContextManager[ImputationPipeline]:
        values = {
            name: getattr(self, name) for name in ("method", "causal", "longest_gap", "seed", "device", "threads")
        }
        values |= {"settings": dict(self.settings or {}), "kinds": dict(self.kinds or {})}
        request = validate_config(ImputationRequest, values, "parameters")
        options = dict(self.options or {})
        if not options.keys() & {"structural", "table_schema"}:
            options.setdefault("not_structural", ["*"])
        return open_pipeline(request, options, Display(quiet=True), model=model)

    @snapshot_user_code()
    def fit(self, X: Any, y: Any = None) -> "SeriesImputer":
        """Train the method on `X`, a DataFrame or a (rows, columns) array. `y` is ignored."""
        with self._open_pipeline(None) as pipeline:
            table = pipeline.read_table(self._to_frame(X, reset=True))
            source = pipeline.build_task(table)
            self.model_ = pipeline.build_model_file(source, pipeline.fit_table(source))
        self.history_ = History.from_table(table) if self.causal else None
        self.medians_ = {profile.name: profile.median for profile in source.task.profiles}
        return self

    def _get_default_values(self, is_after_history: bool) -> dict[str, float]:
        """Return, by column name, the value of a cell for which the transformed rows give no estimate."""
        if self.history_ is None:
            return self.medians_
        table = self.history_.table
        times = table.step_indices if table.times is None else table.times
        fitted = pd.DataFrame(table.grid[np.argsort(times, kind="stable")], columns=table.features)
        return (fitted.ffill().iloc[-1] if is_after_history else fitted.bfill().iloc[0]).to_dict()

    def transform(self, X: Any) -> pd.DataFrame | np.ndarray:
        """Return a copy of `X`, which has the columns of `fit`, with its missing values imputed."""
        check_is_fitted(self)
        result = frame = self._to_frame(X, reset=False)
        labels = [label for label in frame.columns if str(label).strip() in self.medians_]
        is_after_history = True
        if frame[labels].notna().any(axis=None):
            with self._open_pipeline(self.model_) as pipeline:
                extended = table = pipeline.read_table(frame)
                if self.history_:
                    extended, is_after_history = self.history_.prepend_rows(table)
                if not is_after_history:  # The fitted model has seen the future of these rows.
                    pipeline = replace(pipeline, spec=pipeline.request.resolve_imputer())
                values = pipeline.impute_cells(pipeline.build_task(extended)).values
            result = output.build_output_frame(frame, table, output.ImputedValues(values))
        if self.longest_gap is None:
            defaults = self._get_default_values(is_after_history)
            result = result.fillna({label: defaults[str(label).strip()] for label in labels})
        return result if isinstance(X, pd.DataFrame) else result.to_numpy()
