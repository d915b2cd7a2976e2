"""`export`: write a study's tasks as plain files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clwfbench.bench.results.export import write_task
from clwfbench.bench.study.loading import StudySource, load_study
from clwfbench.bench.study.schema import validate_config
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.methods.settings import SamplingConfig
from clwfbench.methods.user_code.snapshot import snapshot_user_code


@snapshot_user_code()
def export(
    study: StudySource,
    out: str | Path,
    *,
    trials: int | None = None,
    data: Mapping[str, Any] | None = None,
    samples: int = 50,
    data_dir: str | Path | None = None,
) -> list[Path]:
    """Write a study's tasks for another program.

    Args:
        study, trials, data, data_dir: As for `run`.
        out: It gets a subdirectory for each task.
        samples: The sample count for which task.json lists the calls of `sample` and their seeds.

    Returns:
        The directory of each task.

    Example:
        >>> export("demo", "tasks", trials=2)  # doctest: +SKIP
    """
    validate_config(SamplingConfig, {"samples": samples}, "export")
    tasks = build_study_tasks(load_study(study, data, trials=trials), Path(data_dir) if data_dir else None)
    return [write_task(task, Path(out), samples) for task in tasks]
