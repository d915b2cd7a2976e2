"""The options of a report. Study files import this module, so it imports nothing heavy."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

COLUMN_WIDTH = 3.3  # In inches: one column of a two-column paper.


class ReportOptions(BaseModel):
    """What a report shows: the `[report]` section of a study, and the options of `clwfbench report`.

    Attributes:
        methods: The methods to show, in this order. Empty means all.
        datasets: The data sets to show, in this order. Empty means all.
        metrics: The metrics to show, in this order. The first error metric ranks the methods.
        labels: Display text by the name of a method, data set or metric. The prefix `latex:` marks LaTeX source.
        reference: The method that every other method is compared with.
        window: The index of the test window to plot.
        features: The features to plot side by side.
        plot_width: The width of every plot, in inches.
        all_versions: Whether to show rows of a method's older code versions too.
        upload_figures: Whether a remote tracking server may receive plots that show the values of private data.

    Example:
        >>> ReportOptions(methods=["mine", "csdi"], reference="mine", labels={"mine": "Ours"}).methods
        ('mine', 'csdi')
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    methods: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    reference: str | None = None
    window: int | None = Field(None, ge=0)
    features: tuple[str, ...] = ()
    plot_width: float | None = Field(None, ge=2, le=20)
    all_versions: bool = False
    upload_figures: bool = False

    def format_arguments(self) -> list[str]:
        """Return the arguments of `clwfbench report` that set these options."""
        arguments = []
        for name, value in self.model_dump(exclude_defaults=True, exclude={"upload_figures"}).items():
            flag = f"--{name.replace('_', '-')}"
            if name == "labels":
                arguments += [f"--label={key}={text}" for key, text in value.items()]
            elif name == "features":
                arguments += [f"--feature={feature}" for feature in value]
            elif isinstance(value, bool):
                arguments.append(flag)
            else:
                arguments.append(f"{flag}={','.join(value) if isinstance(value, tuple) else value}")
        return arguments

    @field_validator("methods", "datasets", "metrics", "features")
    @classmethod
    def _reject_duplicates(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name!r} is listed twice")
        return names

    @field_validator("labels")
    @classmethod
    def _reject_blank_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        for name, text in labels.items():
            if not text.removeprefix("latex:").strip():
                raise ValueError(f"the label of {name!r} is empty")
        return labels
