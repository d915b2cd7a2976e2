"""`clwfbench list`."""

import json
import tomllib
from typing import Annotated, Any

import typer

from clwfbench.bench.cli.output import handle_errors
from clwfbench.bench.study.catalog import STUDIES
from clwfbench.datasets.registry import DATASETS, PATTERNS
from clwfbench.methods.registry import BUILT_IN, CUSTOM, FAMILIES, UNSUPPORTED_MODELS, find_method


def _print_sections(sections: dict[str, dict[str, str]]) -> None:
    """Print each section's names and their descriptions, which may have several lines, in two columns."""
    width = max((len(name) for items in sections.values() for name in items), default=0)
    for title, items in sections.items():
        typer.echo(title)
        for name, description in items.items():
            first_line, *more_lines = description.splitlines()
            typer.echo(f"  {name:<{width}}  {first_line}")
            for line in more_lines:
                typer.echo(f"  {'':<{width}}    {line}")


def _print_catalog() -> None:
    methods = *BUILT_IN.values(), *FAMILIES.values(), CUSTOM
    _print_sections(
        {
            "Studies": {name: tomllib.loads(path.read_text("utf-8"))["description"] for name, path in STUDIES.items()},
            "Data sets": {name: f"{spec.description}\n{spec.credit}" for name, spec in DATASETS.items()},
            "Patterns": {name: spec.description for name, spec in PATTERNS.items()},
            "Methods (`clwfbench list METHOD` shows the hyperparameters)": {
                spec.name: spec.description for spec in methods
            },
            "PyPOTS imputers that cannot be named": {
                f"pypots:{name}": reason.capitalize() for name, reason in UNSUPPORTED_MODELS.items()
            },
        }
    )


def _format_assignment(name: str, default: Any) -> str:
    return name if default is None else f"{name} = {json.dumps(default)}"


def _print_hyperparameters(method: str) -> None:
    spec = find_method(method)
    typer.echo(f"{spec.name}: {spec.description}")
    settings = spec.schema.describe_settings()
    sampling_keys = spec.schema.get_sampling_keys()
    sections: dict[str, dict[str, str]] = {}
    for setting in sorted(settings, key=lambda setting: setting.name in sampling_keys):
        title = "Sampling hyperparameters (no retraining)" if setting.name in sampling_keys else "Hyperparameters"
        description = setting.description + (f" [{setting.allowed_values}]" if setting.allowed_values else "")
        sections.setdefault(title, {})[_format_assignment(setting.name, setting.default)] = description
    _print_sections(sections or {"It has no hyperparameters.": {}})


def list_all(
    method: Annotated[str | None, typer.Argument(help="A method whose hyperparameters and defaults to list.")] = None,
) -> None:
    """List the studies, data sets, mask patterns and methods, or one method's hyperparameters."""
    if method is None:
        _print_catalog()
    else:
        with handle_errors():
            _print_hyperparameters(method)
