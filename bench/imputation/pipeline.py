"""The stages of `impute`: read a table, fit an imputer, impute, and write the outputs."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from clwfbench.bench.execution.display import Display
from clwfbench.bench.execution.worker import count_available_threads
from clwfbench.bench.imputation.causal import ImputedBlock, impute_causally
from clwfbench.bench.imputation.context import ExecutionContext, open_context
from clwfbench.bench.imputation.fitting import ImputerSpec, TableFit, fit_imputer
from clwfbench.bench.imputation.model_file import ModelFile
from clwfbench.bench.imputation.outputs import stage_outputs
from clwfbench.bench.imputation.request import INDICATOR_SUFFIX, ImputationRequest
from clwfbench.bench.imputation.result import ImputationResult
from clwfbench.bench.imputation.summary import ImputationSummary, compute_holdout_errors, score_test_cells
from clwfbench.bench.imputation.task import TableTask
from clwfbench.bench.imputation.windowed import FittedModel
from clwfbench.bench.study.schema import validate_config
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.core.files import write_atomically
from clwfbench.datasets.tables.options import TableOptions
from clwfbench.datasets.tables.summary import describe_schema
from clwfbench.datasets.tables.table import GriddedTable, load_table
from clwfbench.datasets.tables.writers import output
from clwfbench.methods.ensemble.imputation import Imputation
from clwfbench.methods.ensemble.members import MemberPolicy
from clwfbench.methods.variants import Variant

DEFAULT_TEST_FRACTION = 0.1


@dataclass(frozen=True)
class ImputationPipeline:
    """The stages, with their validated options."""

    request: ImputationRequest
    spec: ImputerSpec
    options: TableOptions
    context: ExecutionContext

    def read_table(self, source: pd.DataFrame | Path) -> GriddedTable:
        """Read the table, check it against the outputs and a saved model, and log its schema."""
        request = self.request
        model = self.spec if isinstance(self.spec, ModelFile) else None
        if model and self.options.window not in (None, model.window_length):
            raise UserError(f"window must be the model's {model.window_length} steps, got {self.options.window}")
        table = load_table(source, self.options, model.features if model else ())
        suffixes = [*request.quantile_levels, *[INDICATOR_SUFFIX] * request.flags]
        output.check_output(table, output.get_format_extension(request.out) if request.out else "", suffixes)
        for line in describe_schema(table):
            self.context.display.log(line)
        if model:
            model.check_table(table)
        return table

    def build_task(self, table: GriddedTable) -> TableTask:
        """Profile the columns of `table`, and select the cells to impute."""
        model = self.spec if isinstance(self.spec, ModelFile) else None
        kinds = (model.kinds if model else {}) | self.request.kinds
        features = model.features if model else None
        return TableTask.from_table(table, features, kinds, self.request.longest_gap, self.request.causal)

    def fit_table(self, source: TableTask) -> TableFit:
        """Fit the imputer on all rows."""
        return fit_imputer(source.task, self.spec, self.options, self.context, self.request.needs_residual_model)

    def impute_cells(self, source: TableTask) -> ImputationResult:
        """Fit the imputer, and estimate the requested cells."""
        request = self.request
        task = source.task
        if request.causal:
            flags = (request.needs_residual_model, request.is_rounded)
            return ImputationResult(source, *impute_causally(task, self.spec, self.options, self.context, *flags))
        fit = self.fit_table(source)
        fitted = fit.fitted
        report_progress = self.context.create_progress_callback("imputing")
        cells = fitted.predict_grid(task.grid, task.impute_mask, self.context.thread_count, report_progress)
        imputation = Imputation(
            task.profiles,
            cells,
            fitted.residual_model,
            fitted.row_constraints,
            task.observed,
            rounded=request.is_rounded,
        )
        return ImputationResult(source, [ImputedBlock(fitted.imputer, imputation)], fit)

    def build_model_file(self, source: TableTask, fit: TableFit) -> ModelFile:
        """Collect what `fit` has trained."""
        spec = self.spec
        if isinstance(spec, ModelFile):
            return replace(spec, kinds=spec.kinds | self.request.kinds)
        models = {name: member.fitted_model for name, member in fit.members.items()}
        if isinstance(spec, Variant) and not models:
            models = {spec.label: FittedModel(spec, {})}
        table = source.table
        circular_names = [profile.name for profile in source.task.profiles if profile.constraints.circle]
        kinds = {name: "angle" for name in circular_names if name not in table.periods} | self.request.kinds
        errors = compute_holdout_errors(score_test_cells(fit, {}), fit.holdout.profiles)
        constraints = [item for item in fit.fitted.row_constraints if max(item.columns) < len(table.features)]
        has_trees = isinstance(spec, MemberPolicy) and spec.is_training(source.task.grid)
        return ModelFile(
            spec.label,
            models,
            kinds,
            constraints,
            table.features,
            fit.window_length,
            table.step_seconds,
            errors,
            has_trees,
        )


@contextlib.contextmanager
def open_pipeline(
    request: ImputationRequest,
    table_options: Mapping[str, Any],
    display: Display,
    input_path: Path | None = None,
    model: ModelFile | None = None,
) -> Iterator[ImputationPipeline]:
    """Validate all options, and limit the threads. `model` replaces the request's method."""
    spec = model or request.resolve_imputer()
    options = validate_config(TableOptions, {"held_out": DEFAULT_TEST_FRACTION, **table_options}, "options")
    request.check_options(spec, input_path)
    with open_context(request.device, request.threads or count_available_threads(), request.seed, display) as context:
        yield ImputationPipeline(request, spec, options, context)


def impute_table(
    source: pd.DataFrame | Path, request: ImputationRequest, table_options: Mapping[str, Any], display: Display
) -> tuple[GriddedTable, list[output.ImputedValues], ImputationSummary]:
    """Run all stages, and write the files that `request` names.

    Returns:
        The table; its imputed values, or each draw if draws are requested and not written; and the summary.
    """
    with open_pipeline(request, table_options, display, source if isinstance(source, Path) else None) as pipeline:
        table = pipeline.read_table(source)
        result = pipeline.impute_cells(pipeline.build_task(table))
        indicator = INDICATOR_SUFFIX if request.flags else None
        quantiles = result.compute_quantiles(list(request.quantile_levels.values()))
        values = output.ImputedValues(
            result.values, dict(zip(request.quantile_levels, quantiles, strict=True)), indicator
        )
        draws = (output.ImputedValues(result.draw_values(request.seed, i), {}, indicator) for i in range(request.draws))
        summary = ImputationSummary.from_result(result, pipeline.spec.label)
        with stage_outputs(request.output_paths) as staged:
            if request.save_model:
                fit = pipeline.fit_table(result.source) if request.causal or not result.fit else result.fit
                write_atomically(staged[request.save_model], pipeline.build_model_file(result.source, fit).encode())
            if request.out:
                output.write_table(table, values, staged[request.out])
                for draw, path in zip(draws, request.draw_paths, strict=True):
                    output.write_table(table, draw, staged[path])
            if request.plot:
                from clwfbench.bench.imputation.plot import render_plot

                write_atomically(staged[request.plot], render_plot(result, request.plot.suffix.lower()[1:]))
        return table, list(draws) or [values], summary
