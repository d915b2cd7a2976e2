"""protocol.md and references.bib: what was run, for the experiments section of a paper."""

import json
from collections.abc import Iterable

from clwfbench.datasets.core.labels import parse_pattern_label
from clwfbench.reports.analysis.grouping import Configuration, TaskResults, Trials, group_items
from clwfbench.reports.analysis.results import Results
from clwfbench.reports.analysis.selection import get_custom_metric_names
from clwfbench.reports.analysis.statistics import RESAMPLE_COUNT
from clwfbench.reports.analysis.sums import MAX_WINDOW_GROUPS
from clwfbench.reports.published.figures import PublishedSource
from clwfbench.reports.published.methods import find_deviations, format_bibliography, get_method_citations
from clwfbench.reports.tables.cells import BLANK, join_distinct
from clwfbench.reports.tables.formats import Cell, as_markdown
from clwfbench.reports.tables.layouts import assemble_table
from clwfbench.reports.text import escape_markdown, join_names

HASH_LENGTH = 12
FAIRNESS = (
    "Trial i has seed i. In each task and trial, all methods get the same splits and masks. A method sees neither test "
    "targets nor which missing cells are targets, and sees time stamps or coordinates only where this is stated below. "
    "Fitting, tuning and checkpoint selection get only training and validation data."
)
COMPARISONS = (
    "Tables give the mean ± the standard deviation over trials. A paired difference is over the trials that both "
    f"methods have. For MAE and CRPS, its 95% confidence interval is from {RESAMPLE_COUNT:,} bootstrap resamples of "
    f"the test windows (pooled into at most {MAX_WINDOW_GROUPS} groups of neighbors) and then of the trials. Its "
    "p-value is from a two-sided t-test with the variance over windows plus that over trials, each weighted by its "
    "own critical value. Other metrics, and rows without window sums, have a paired t-test over trials. p-values "
    "have Holm's correction over the methods on one task and metric"
)
RANKS = (
    "The leaderboard's intervals are from a bootstrap over data sets. The diagram of mean ranks uses Nemenyi's test "
    "at 5%, which treats tasks as independent"
)


class _ProtocolWriter:
    """Collects Markdown paragraphs, and the BibTeX keys that they cite."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.paragraphs: list[str] = []
        self.citations: list[str] = []

    def format_sentence(self, text: str, citations: Iterable[str] = ()) -> str:
        keys = list(dict.fromkeys(citations))
        self.citations += keys
        cited = f" [{'; '.join(f'@{key}' for key in keys)}]" if keys else ""
        return f"{escape_markdown(text.removesuffix('.'))}{cited}."

    def format_description(self, kind: str, name: str, default: str, citations: Iterable[str] = ()) -> str:
        description = self.results.descriptions.get((kind, name))
        if description is None:
            return self.format_sentence(default, citations)
        return self.format_sentence(description.text, [*description.citations, *citations])

    def add_list(self, items: Iterable[str]) -> None:
        self.paragraphs.append("\n".join(f"- {item}" for item in items))

    def describe_dataset(self, task: TaskResults) -> str:
        name = f"**{escape_markdown(task.dataset_label)}** (data hash {task.rows[0]['data_hash'][:HASH_LENGTH]}):"
        if task.public_dataset is None:
            return f"{name} the user's data."
        return f"{name} {self.format_description('dataset', task.public_dataset.name, 'A built-in data set')}"

    def get_window_length(self, task: TaskResults) -> int | None:
        stored = [self.results.windows[row["task"]] for row in task.rows if row["task"] in self.results.windows]
        if stored:
            return len(stored[0].read_ground_truth(0))
        return task.public_dataset.window_length if task.public_dataset else None

    def add_tasks(self) -> None:
        tasks = self.results.tasks
        self.paragraphs += ["## Data and tasks", FAIRNESS]
        self.add_list(
            self.describe_dataset(group[0]) for group in group_items(tasks, lambda task: task.dataset_label).values()
        )
        patterns = dict.fromkeys(name for task in tasks for name in parse_pattern_label(task.pattern) if name)
        default = "A mask of the user's"
        self.add_list(
            f"Pattern {escape_markdown(name)}: {self.format_description('pattern', name, default)}" for name in patterns
        )
        rows = []
        for task in tasks:
            by_trial = {row["trial"]: row for row in sorted(task.rows, key=lambda row: row["trial"])}.values()
            rows.append(
                [
                    Cell(task.label),
                    Cell(task.units) if task.units else BLANK,
                    join_distinct([self.get_window_length(task)]),
                    Cell(", ".join(str(row["trial"]) for row in by_trial)),
                    join_distinct(f"{row['targets']:,}" for row in by_trial),
                    join_distinct(row["mask_hash"][:HASH_LENGTH] for row in by_trial),
                ]
            )
        columns = ["Task", "Units", "Window length", "Seeds", "Targets", "Mask hash"]
        if table := assemble_table("tasks", "Tasks", columns, [rows], label_count=2):
            self.paragraphs.append(as_markdown(table).strip())

    def describe_hyperparameters(self, trials: Trials) -> list[str]:
        """Return the hyperparameters of each trial, since tuning may give trials different ones."""
        texts = []
        for row in trials.rows:
            values = self.results.get_hyperparameters(Trials([row]))
            listed = ", ".join(
                f"{name} = {json.dumps(value, ensure_ascii=False)}"
                for name, value in sorted(values.items())
                if value is not None
            )
            suffix = "" if row["key"] in self.results.evaluations else "; the others at this version's defaults"
            texts += [listed + suffix] if row["status"] == "ok" or not trials.finished else []
        return texts

    def add_method(self, configuration: Configuration) -> None:
        by_task = {task: task.planned[configuration] for task in self.results.tasks if configuration in task.planned}
        rows = [row for trials in by_task.values() for row in trials.rows]
        implementation = configuration.implementation
        self.paragraphs.append(f"### {escape_markdown(configuration.label)}")
        citations = get_method_citations(implementation)
        self.paragraphs.append(self.format_description("method", implementation, "The user's method", citations))
        usages = [(text, task) for task, trials in by_task.items() for text in self.describe_hyperparameters(trials)]
        groups = group_items(dict.fromkeys(usages), lambda pair: pair[0])
        items = [
            f"Hyperparameters{'' if len(groups) == 1 else ' on ' + '; '.join(task.label for _, task in pairs)}: {text}."
            for text, pairs in groups.items()
        ]
        columns = {"Implementation": "implementation", "Code version": "code_version", "Side information": "side"}
        columns |= {"Precision": "precision", "Device": "train_device"}
        for heading, column in columns.items():
            if (cell := join_distinct(row[column] for row in rows)) != BLANK:
                items.append(f"{heading}: {cell.text}.")
        finished_count = sum(len(trials.finished) for trials in by_task.values())
        items.append(f"Finished evaluations: {finished_count}, on {len(by_task)} of {len(self.results.tasks)} tasks.")
        deviations = dict.fromkeys(
            deviation.text
            for trials in by_task.values()
            for deviation in find_deviations(implementation, self.results.get_hyperparameters(trials))
        )
        self.add_list(map(escape_markdown, [*items, *(f"Difference from its paper: {text}" for text in deviations)]))

    def add_metrics(self) -> None:
        results = self.results
        built_in = [name for kind, name in results.descriptions if kind == "metric"]
        metrics = results.choose_metrics(*built_in, *get_custom_metric_names(results.rows))
        metrics = [
            name for name in metrics if any(row[name] is not None for task in results.tasks for row in task.rows)
        ]
        self.paragraphs += [
            "## Metrics and statistics",
            "Metrics are computed in float64, and pooled over all targets.",
        ]
        self.add_list(
            f"**{escape_markdown(results.get_metric_label(name))}**: "
            + self.format_description("metric", name, f"The column {name}")
            for name in metrics
        )
        self.paragraphs.append(self.format_sentence(COMPARISONS, ["holm1979multiple"]))
        if results.leaderboard:
            self.paragraphs.append(self.format_sentence(RANKS, ["demsar2006comparisons"]))

    def add_software(self) -> None:
        results = self.results
        self.paragraphs += ["## Software and commands", self.format_sentence("The harness is clwfbench", ["clwfbench"])]
        keys = {row["key"] for task in results.tasks for row in task.rows} & results.evaluations.keys()
        versions = sorted(
            {pair for key in keys for pair in results.evaluations[key].metadata.get("versions", {}).items()}
        )
        if versions:
            listed = join_names((f"{name} {version}" for name, version in versions), len(versions))
            self.paragraphs.append(self.format_sentence(f"The rows were made with {listed}"))
        if results.commands:
            self.paragraphs.append(
                "\n".join(f"    {line}" for command in results.commands for line in command.splitlines())
            )


def write_protocol(results: Results, sources: Iterable[PublishedSource]) -> tuple[str, str]:
    """Return the text of protocol.md and of references.bib, which has exactly the entries that the former cites.

    Args:
        results: The selected rows.
        sources: The sources of the published figures that the tables show.
    """
    writer = _ProtocolWriter(results)
    writer.paragraphs += [f"# Protocol of {escape_markdown(results.title)}", "Citations are keys of references.bib."]
    writer.add_tasks()
    writer.paragraphs.append("## Methods")
    for configuration in results.configurations:
        writer.add_method(configuration)
    writer.add_metrics()
    if sources := list(dict.fromkeys(sources)):
        writer.paragraphs += ["## Published figures", "These were copied from their sources, and not rerun."]
        writer.add_list(writer.format_sentence(source.description, [source.citation]) for source in sources)
    writer.add_software()
    return "\n\n".join(filter(None, writer.paragraphs)) + "\n", format_bibliography(writer.citations)
