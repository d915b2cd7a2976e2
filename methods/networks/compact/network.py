"""The `compact` network: encode a window once, then run a small head for each step and sample.

With x1 ~ N(μ, s²) from the encoder and a state x = a·x1 + σ·ε, let D = a²s² + σ², cos = a·s/√D and sin = σ/√D.
The whitened state r = (x − a·μ)/√D and the head's correction c give

    x1 = μ + s·(cos·r + sin·c),      ε = sin·r − cos·c.

At c = 0 these are the exact Gaussian posterior means, and sin·s is the posterior standard deviation.

In cell units, x1 is a value's residual over the encoder's scale, so μ = 0 and s = 1 in every cell. A path's noise
levels then mean the same in all cells, whatever their scales.
"""

import torch
from torch import Tensor

from clwfbench.methods.conditioning import Conditioning
from clwfbench.methods.networks.base import Batch, Blueprint, Level, Network, compute_masked_mean, normal
from clwfbench.methods.networks.compact.encoder import Encoder
from clwfbench.methods.networks.compact.head import CompactContext, Head
from clwfbench.methods.networks.compact.prior_encoder import PriorEncoder
from clwfbench.methods.networks.normalization import apply_asinh

METHOD_LOSS_WEIGHT = 0.1  # Beside the encoder's own loss.
MAX_Z_SCORE = 10.0  # The head trains on ground truth that is clipped here, or recording errors would dominate its loss.
# In cell units, x1 = TAIL_ONSET·asinh(residual / TAIL_ONSET), which brings heavy tails near a Gaussian's.
TAIL_ONSET = 2.0  # In the encoder's scales.
MAX_TRAINING_X1 = 5.0  # 12 scales.
MAX_SAMPLED_X1 = 8.0  # 55 scales. A solver that overshoots would be amplified exponentially.


class CompactNetwork(Network):
    """The default network. Its encoder has its own losses, and its head starts as an exact Gaussian denoiser."""

    dispersion_factor: Tensor  # In cell units: on the scale, when sampling. The trainer fits it.
    pools_features = True
    noise_draw_count = 2
    max_cpu_chunk_cells = 2**17
    max_gpu_chunk_cells = 2**25
    context_size_in_samples = 12

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.encoder = PriorEncoder(blueprint) if blueprint.has_kriging_prior else Encoder(blueprint)
        self.head = Head(blueprint.length, blueprint.features, blueprint.width)
        self.register_buffer("dispersion_factor", torch.ones(()), persistent=blueprint.cell_units)

    def use_compiler(self) -> None:
        self.encoder.compiled = [torch.compile(layer.forward, dynamic=False) for layer in self.encoder.trunk]

    def initialize_from_data(self, windows: Tensor) -> None:
        self.encoder.initialize_from_data(windows)

    def encode(self, given: Tensor) -> CompactContext:
        return self.encode_conditioning(Conditioning(given))

    def encode_conditioning(self, conditioning: Conditioning) -> CompactContext:
        given = conditioning.given
        embeddings, location, scale = self.encoder(conditioning, self.with_mixed_precision(given))
        return CompactContext(self.head, embeddings, location, scale, given.isnan().float(), conditioning)

    def _get_gaussian(self, context: CompactContext) -> tuple[Tensor, Tensor]:
        """Return μ and s, in the units of the states."""
        if self.uses_cell_units:
            return context.missing.new_zeros(()), context.missing.new_ones(())
        return context.mean, context.std

    def _compute_coefficients(self, std: Tensor, level: Level) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return cos, sin, 1/√D, and the derivative of the output by the correction c."""
        signal_std = level.signal * std
        inverse_std = (signal_std.square() + level.noise.square()).rsqrt()
        cos = signal_std * inverse_std
        sin = level.noise * inverse_std
        return cos, sin, inverse_std, level.of_data * std * sin - level.of_noise * cos

    def forward(self, context: CompactContext, state: Tensor, level: Level) -> Tensor:
        mean, std = self._get_gaussian(context)
        cos, sin, inverse_std, correction_gain = self._compute_coefficients(std, level)
        whitening = inverse_std * context.missing
        r = torch.addcmul(-level.signal * mean * whitening, state, whitening)
        slope = level.of_data * std * cos + level.of_noise * sin
        gaussian_output = torch.addcmul(level.of_data * mean, slope, r)
        correction = self.head(context, r, cos.expand_as(context.missing), sin.expand_as(context.missing))
        return torch.addcmul(gaussian_output, correction_gain, correction)

    def compute_residuals(self, context: CompactContext, truth: Tensor) -> Tensor:
        """Return (truth − location) / scale, without gradients."""
        return (truth - context.mean) / context.scale.detach()

    def complete(self, context: CompactContext, truth: Tensor, generator: torch.Generator) -> Tensor:
        if self.uses_cell_units:
            x1 = TAIL_ONSET * apply_asinh(self.compute_residuals(context, truth) / TAIL_ONSET)
            x1 = x1.clamp(-MAX_TRAINING_X1, MAX_TRAINING_X1).expand(self.noise_draw_count, -1, -1, -1)
            return x1.where(context.missing.bool() & ~truth.isnan(), normal(x1, generator))
        z_scores = ((truth - context.mean) / context.std).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
        z_scores = z_scores.expand(self.noise_draw_count, -1, -1, -1)
        return context.mean + context.std * torch.where(truth.isnan(), normal(z_scores, generator), z_scores)

    def convert_to_standard_units(self, context: CompactContext, x1: Tensor) -> Tensor:
        if not self.uses_cell_units:
            return x1
        residuals = (x1.clamp(-MAX_SAMPLED_X1, MAX_SAMPLED_X1) / TAIL_ONSET).sinh()
        return torch.addcmul(context.mean, TAIL_ONSET * self.dispersion_factor * context.scale.detach(), residuals)

    def compute_encoder_loss(self, context: CompactContext, batch: Batch) -> Tensor:
        """Return the L1 loss of the location plus the Laplace negative log-likelihood of the scale."""
        error = (batch.truth.nan_to_num() - context.location).abs()
        negative_log_likelihood = (error.detach() / context.scale).clamp(max=30) + context.scale.log()
        return compute_masked_mean(error / self.encoder.typical_error + 0.1 * negative_log_likelihood, batch.target)

    def loss(self, context: CompactContext, batch: Batch, state: Tensor, level: Level, wanted: Tensor) -> Tensor:
        _, std = self._get_gaussian(context)
        variance = self._compute_coefficients(std, level)[3].square() + level.unexplained
        error = (self(context, state, level) - wanted).square() / variance.clamp(min=1e-12)
        return self.compute_encoder_loss(context, batch) + METHOD_LOSS_WEIGHT * compute_masked_mean(error, batch.target)
