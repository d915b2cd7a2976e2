"""`clwfbench run`, and `clwfbench tune`, which runs a hyperparameter search first."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from clwfbench.bench.cli import flags
from clwfbench.bench.cli.output import exit_with_error, handle_errors, print_summary
from clwfbench.bench.cli.table_flags import with_table_flags

if TYPE_CHECKING:
    import pandas as pd

TIME_LIMIT_STATUS = 75  # EX_TEMPFAIL of sysexits.h: try again later.
# Parameters that are not listed here are options for reading a table.
OPTION_GROUPS = {
    "What to run": ("methods", "datasets", "trials", "seeds", "shard", "settings", "score"),
    "Data and masks": ("data_dir", "pattern", "train_pattern", "ratio", "mask", "window"),
    "Tuning": ("tune_trials", "tune_seconds"),
    "Execution": ("device", "threads", "jobs", "ray", "time_limit", "reuse", "force", "dry_run", "debug"),
    "Output": ("out", "keep_samples", "report", "track", "help"),
}


class RunCommand(TyperCommand):
    """Groups the options in `--help`, and accepts `--ray` without an address."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["clwfbench", ctx.info_name, *args])
        words = [
            "--ray=local" if word == "--ray" and next_word not in ("auto", "local") and ":" not in next_word else word
            for word, next_word in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, words)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {parameter.name: parameter.get_help_record(ctx) for parameter in self.get_params(ctx)}
        sections = {
            title: [records.pop(name) for name in names]
            for title, names in ({"Arguments": ("study",)} | OPTION_GROUPS).items()
        }
        for title, section in (sections | {"Reading your own table": list(records.values())}).items():
            with formatter.section(title):
                formatter.write_dl([record for record in section if record])


def _parse_seeds(text: str | None) -> list[int] | None:
    items = flags.split_list(text)
    try:
        return None if items is None else [int(item) for item in items]
    except ValueError:
        exit_with_error(f"--seeds must be integers separated by commas, got {text!r}", 2)


def _print_jobs(jobs: "pd.DataFrame") -> None:
    if len(jobs):
        typer.echo(jobs.to_string(index=False))
    pending_counts = jobs["evaluations"] - jobs["cached"]
    typer.echo(
        f"{(pending_counts > 0).sum()} of {len(jobs)} jobs to run, "
        f"with {pending_counts.sum()} of {jobs['evaluations'].sum()} evaluations."
    )


def _is_interactive() -> bool:
    return sys.stdin.isatty()


@contextlib.contextmanager
def _handle_job_errors(is_enabled: bool) -> Iterator[None]:
    """Open the post-mortem debugger for an exception of a job, if there is a terminal."""
    try:
        yield
    except (Exception, SystemExit) as error:
        import bdb
        import pdb
        import traceback

        from clwfbench.bench.execution.job import run_job

        is_from_job = any(frame.f_code is run_job.__code__ for frame, _ in traceback.walk_tb(error.__traceback__))
        if not (is_enabled and is_from_job):
            raise
        traceback.print_exc()
        if _is_interactive() and not isinstance(error, bdb.BdbQuit):  # That is raised by quitting at a breakpoint.
            pdb.post_mortem(error.__traceback__)
        raise typer.Exit(1) from None


@with_table_flags
def run(
    context: typer.Context,
    study: flags.Study,
    out: Annotated[Path | None, Option("--out", "-o", help="The result directory. [default: runs/STUDY]")] = None,
    methods: Annotated[str | None, Option(metavar="A,B", help="Run these in place of the study's methods.")] = None,
    datasets: Annotated[str | None, Option(metavar="A,B", help="Run only these of the study's data sets.")] = None,
    trials: flags.Trials = None,
    seeds: Annotated[str | None, Option(metavar="2,3", help="Run only the trials with these seeds.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run the I-th of N subsets of the jobs, from 1.")] = None,
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    data_dir: flags.DataDir = None,
    pattern: flags.Pattern = None,
    train_pattern: flags.TrainPattern = None,
    ratio: flags.Ratios = None,
    mask: flags.Mask = None,
    score: Annotated[list[str] | None, Option(metavar="MODULE:FUNCTION", help="A custom metric. Repeatable.")] = None,
    keep_samples: Annotated[bool | None, Option(help="Store all samples in the result directory.")] = None,
    tune_trials: Annotated[int | None, Option(metavar="N", help="Candidates for each method. [tune: 20]")] = None,
    tune_seconds: Annotated[float | None, Option(metavar="S", help="The search time for each method.")] = None,
    reuse: Annotated[list[Path] | None, Option(metavar="DIR", help="Copy matching checkpoints from DIR.")] = None,
    threads: Annotated[
        int | None, Option(metavar="N", help="Threads for each job. [default: cores / jobs; 1 on Ray]")
    ] = None,
    jobs: Annotated[int, Option(metavar="N", help="Concurrent jobs on this machine, or on each GPU of Ray.")] = 1,
    ray: Annotated[str | None, Option(metavar="[ADDRESS]", help="Run jobs on Ray; locally by default.")] = None,
    time_limit: Annotated[
        str | None, Option(metavar="25m", help="Then save checkpoints and exit with status 75. A rerun resumes.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Delete the cached results and models, and train again.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs and what is cached, and run nothing.")] = False,
    debug: Annotated[bool, Option("--debug", help="Run jobs in this process, for debuggers and profilers.")] = False,
    report: flags.Report = True,
    track: flags.Track = True,
    **table: Any,
) -> None:
    """Run or resume a study, and write its report."""
    resume_advice = "the same command" + (" without --force" if force else "")
    with handle_errors(f"interrupted; {resume_advice} resumes"), _handle_job_errors(debug):
        from clwfbench import bench
        from clwfbench.bench.study.overrides import parse_overrides

        budget = flags.drop_unset_options(trials=tune_trials, seconds=tune_seconds)
        result = bench.run(
            study,
            out,
            methods=flags.split_list(methods),
            datasets=flags.split_list(datasets),
            trials=trials,
            seeds=_parse_seeds(seeds),
            shard=shard,
            settings=parse_overrides(settings or []),
            data=flags.drop_unset_options(
                pattern=pattern, train_pattern=train_pattern, ratios=ratio, mask=mask, **table
            ),
            scores=score,
            keep_samples=keep_samples,
            tune=budget if budget or context.info_name == "tune" else None,
            device=device,
            data_dir=data_dir,
            reuse=reuse or (),
            threads=threads,
            jobs=jobs,
            ray=ray,
            time_limit=time_limit,
            force=force,
            dry_run=dry_run,
            debug=debug,
            report=report,
            track=track,
            command=context.meta["command"],
        )
        if dry_run:
            _print_jobs(result.jobs)
            return
        if result.report:
            print_summary(result.report)
        elif not result.timed_out:
            typer.echo(f"The rows are in {result.folder / 'results.csv'}")
    if result.timed_out:
        typer.echo(f"Stopped at the time limit of {time_limit}; {resume_advice} resumes.", err=True)
        raise typer.Exit(TIME_LIMIT_STATUS)
    if failure_count := len(result.failures):
        exit_with_error(f"{failure_count} of {len(result.rows)} evaluations failed; {resume_advice} retries them", 1)
