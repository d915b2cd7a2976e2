"""The options of `impute`, which are validated before any table is read."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from clwfbench.bench.execution.devices import check_device
from clwfbench.bench.imputation.context import reject_system_exit
from clwfbench.bench.imputation.fitting import ImputerSpec
from clwfbench.bench.imputation.model_file import ModelFile
from clwfbench.bench.imputation.outputs import check_output_paths
from clwfbench.bench.study.overrides import build_single_variant
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.tables.writers import output
from clwfbench.methods.ensemble.members import AUTO, MemberPolicy
from clwfbench.methods.variants import Variant

PLOT_EXTENSIONS = (".png", ".pdf", ".svg")
BINARY_EXTENSIONS = (".parquet", ".npy")  # Formats whose values are not rounded.
MAX_DRAWS = 1000
INDICATOR_SUFFIX = "filled"


class ImputationRequest(BaseModel):
    """The parameters of `api.impute` but the table options, and the output path `out`."""

    model_config = ConfigDict(extra="forbid")

    method: str | type | None = None
    settings: dict[str, Any] = Field({})
    quantiles: list[float] = Field([])
    draws: Annotated[int, Field(ge=0, le=MAX_DRAWS)] = 0
    flags: bool = False
    kinds: dict[str, str] = Field({})
    longest_gap: int | str | None = None
    causal: bool = False
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0
    threads: PositiveInt | None = None
    device: str = "auto"
    out: Path | None = None
    plot: Path | None = None
    model: Path | None = None
    save_model: Path | None = None
    overwrite: bool = False

    @property
    def quantile_levels(self) -> dict[str, float]:
        """The quantile levels by the suffix of their columns' names."""
        return {f"q{level:g}": level for level in sorted(self.quantiles)}

    @property
    def needs_residual_model(self) -> bool:
        """Whether any output shows uncertainty."""
        return bool(self.quantiles or self.draws or self.plot)

    @property
    def is_rounded(self) -> bool:
        """Whether the output is text or a spreadsheet, in which surplus digits would be noise."""
        return bool(self.out and output.get_format_extension(self.out) not in BINARY_EXTENSIONS)

    @property
    def draw_paths(self) -> list[Path]:
        """The file of each draw."""
        if not self.out:
            return []
        extension = self.out.name[self.out.name.lower().rindex(output.get_format_extension(self.out)) :]
        stem = self.out.name.removesuffix(extension)
        return [self.out.with_name(f"{stem}_draw{index + 1}{extension}") for index in range(self.draws)]

    @property
    def output_paths(self) -> list[Path]:
        """All files that are written."""
        return [path for path in (self.out, *self.draw_paths, self.plot, self.save_model) if path]

    def resolve_imputer(self) -> ImputerSpec:
        """Load the saved model, or validate the method's settings."""
        with reject_system_exit():  # This imports a user's module.
            if self.model:
                return ModelFile.from_file(self.model, self.method, self.settings)
            if self.method is None or self.method == AUTO:
                return MemberPolicy.from_settings(self.settings)
            return build_single_variant(self.method, self.settings)

    def check_options(self, spec: ImputerSpec, input_path: Path | None) -> None:
        """Raise a UserError for an invalid option, or for an output that would replace a file."""
        check_device(self.device)
        if not all(0 < level < 1 for level in self.quantiles):
            raise UserError(f"quantiles must lie between 0 and 1, got {self.quantiles}")
        if self.plot and self.plot.suffix.lower() not in PLOT_EXTENSIONS:
            raise UserError(f"plot must end in one of {', '.join(PLOT_EXTENSIONS)}, got {self.plot}")
        if self.save_model and isinstance(spec, Variant) and not spec.method_class.storable:
            raise UserError(f"{spec.label} has no state() and restore(state), and so cannot be saved")
        check_output_paths(self.output_paths, [path for path in (input_path, self.model) if path], self.overwrite)
