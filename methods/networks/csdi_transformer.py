"""The `paper` network: the two-axis Transformer of CSDI (Tashiro et al. 2021), channels last."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clwfbench.methods.networks.base import Blueprint, Level, Network, cast_to_autocast_dtype
from clwfbench.methods.networks.kernels import apply_linear, compute_attention
from clwfbench.methods.networks.kernels.cpu import DropoutMaskPool, compute_cpu_attention

CHANNELS = 64
HEAD_COUNT = 8
BLOCK_COUNT = 4
EMBEDDING_SIZE = 128
FEATURE_EMBEDDING_SIZE = 16
DROPOUT = 0.1
COMPILED_CHUNK_CELLS = 2**19  # Compiled inference runs on chunks of one shape, with at most this many cells.
MAX_COMPILED_SHAPES = 64  # In one process. Further shapes run eagerly, by default from the ninth.

# A layer's dropout masks on a CPU: of the attention weights, and of three activations.
DropoutMasks = list[Tensor] | None


def _build_kaiming_linear(input_count: int, output_count: int) -> nn.Linear:
    layer = nn.Linear(input_count, output_count)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class TransformerLayer(nn.Module):
    """A post-norm Transformer layer over the middle axis of (sequences, positions, channels)."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(CHANNELS, 3 * CHANNELS)
        self.out = nn.Linear(CHANNELS, CHANNELS)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)
        self.up = nn.Linear(CHANNELS, CHANNELS)
        self.down = nn.Linear(CHANNELS, CHANNELS)
        self.norm1 = nn.LayerNorm(CHANNELS)
        self.norm2 = nn.LayerNorm(CHANNELS)

    def forward(self, x: Tensor, masks: DropoutMasks) -> Tensor:
        def apply_dropout(value: Tensor, mask_index: int) -> Tensor:
            return F.dropout(value, DROPOUT, self.training) if masks is None else value * masks[mask_index]

        qkv = apply_linear(self.qkv, x)
        if x.is_cpu:
            heads = compute_cpu_attention(qkv, CHANNELS // HEAD_COUNT, masks[0] if masks else None)
        else:
            heads = compute_attention(qkv, CHANNELS // HEAD_COUNT, DROPOUT * self.training)
        x = cast_to_autocast_dtype(self.norm1(x + apply_dropout(apply_linear(self.out, heads), 1)))
        hidden = apply_dropout(F.gelu(apply_linear(self.up, x)), 2)
        return cast_to_autocast_dtype(self.norm2(x + apply_dropout(apply_linear(self.down, hidden), 3)))


class ResidualBlock(nn.Module):
    """The network applies `step` and `side` for all blocks at once, and passes their projections to `forward`."""

    def __init__(self) -> None:
        super().__init__()
        self.step = nn.Linear(EMBEDDING_SIZE, CHANNELS)
        self.along_time = TransformerLayer()
        self.along_features = TransformerLayer()
        self.side = _build_kaiming_linear(EMBEDDING_SIZE + FEATURE_EMBEDDING_SIZE + 1, 2 * CHANNELS)
        self.middle = _build_kaiming_linear(CHANNELS, 2 * CHANNELS)
        self.out = _build_kaiming_linear(CHANNELS, 2 * CHANNELS)

    def forward(
        self, x: Tensor, step: Tensor, side_table: Tensor, observed_mask: Tensor, masks: list[DropoutMasks]
    ) -> tuple[Tensor, Tensor]:
        """Return the next `x` (samples, windows, time, features, channels), and the skip connection."""
        window_length, feature_count = x.shape[2:4]
        y = (x + step).transpose(2, 3)
        y = self.along_time(y.contiguous().view(-1, window_length, CHANNELS), masks[0]).view(y.shape).transpose(2, 3)
        y = self.along_features(y.contiguous().view(-1, feature_count, CHANNELS), masks[1]).view(x.shape)
        side = torch.where(observed_mask[..., None], side_table[1], side_table[0])
        gate, value = (apply_linear(self.middle, y) + side).chunk(2, -1)
        residual, skip = apply_linear(self.out, gate.sigmoid() * value.tanh()).chunk(2, -1)
        return (x + residual) / math.sqrt(2), skip


@dataclass(frozen=True)
class TransformerContext:
    values: Tensor  # (windows, time, features), zero where missing.
    observed_mask: Tensor
    side_tables: Tensor  # The projected side information: (blocks, missing or observed, time, features, channels).


class CsdiTransformer(Network):
    uses_published_masks = has_transformer_auxiliaries = True
    validation_sample_count = 4
    max_cpu_chunk_cells = 2**12
    max_gpu_chunk_cells = 2 * COMPILED_CHUNK_CELLS
    frequencies: Tensor
    time_embedding: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        # CSDI's frequencies run up to 10,000 and alias between integer steps, so continuous time gets their inverses.
        exponents = torch.arange(EMBEDDING_SIZE // 2) / (EMBEDDING_SIZE // 2 - 1) * 4.0
        frequencies = 10.0 ** (exponents if blueprint.whole_steps else -exponents)
        self.register_buffer("frequencies", frequencies, persistent=False)
        wavelengths = 10000.0 ** (torch.arange(0, EMBEDDING_SIZE, 2) / EMBEDDING_SIZE)
        phase = torch.arange(blueprint.length)[:, None] / wavelengths
        self.register_buffer("time_embedding", torch.stack([phase.sin(), phase.cos()], -1).flatten(1), persistent=False)
        self.features = nn.Embedding(blueprint.features, FEATURE_EMBEDDING_SIZE)
        self.step = nn.Sequential(
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE), nn.SiLU(), nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE), nn.SiLU()
        )
        self.entry = _build_kaiming_linear(2, CHANNELS)
        self.blocks: Any = nn.ModuleList(ResidualBlock() for _ in range(BLOCK_COUNT))
        self.merge = _build_kaiming_linear(CHANNELS, CHANNELS)
        self.exit = nn.Linear(CHANNELS, 1)
        nn.init.zeros_(self.exit.weight)
        self.mask_pool = DropoutMaskPool(DROPOUT)
        self.compiled_stages: list[Callable[..., Any]] = []

    def estimate_bytes_per_cell(self, length: int, features: int) -> int:
        """Attention holds two copies of a weight for each head and each other position."""
        return 4 * (2 * HEAD_COUNT * max(length, features) + 24 * CHANNELS)

    @property
    def stages(self) -> list[Callable[..., Any]]:
        return [self._embed_inputs, *(block.forward for block in self.blocks), self._project_output]

    def use_compiler(self) -> None:
        """Compile stage by stage: the blocks then share one compilation."""
        torch._dynamo.config.recompile_limit = MAX_COMPILED_SHAPES
        self.compiled_stages = [torch.compile(stage, dynamic=False) for stage in self.stages]

    def encode(self, given: Tensor) -> TransformerContext:
        weight = torch.cat([block.side.weight for block in self.blocks])
        bias = torch.cat([block.side.bias for block in self.blocks])
        time_weight, feature_weight, mask_weight = weight.split([EMBEDDING_SIZE, FEATURE_EMBEDDING_SIZE, 1], 1)
        if_missing = F.linear(self.time_embedding, time_weight, bias)[:, None] + self.features.weight @ feature_weight.T
        tables = torch.stack([if_missing, if_missing + mask_weight[:, 0]]).unflatten(-1, (BLOCK_COUNT, -1))
        with self.with_mixed_precision(given):
            tables = cast_to_autocast_dtype(tables).movedim(-2, 0).contiguous()
        return TransformerContext(given.nan_to_num(), ~given.isnan(), tables)

    def forward(self, context: TransformerContext, state: Tensor, level: Level) -> Tensor:
        inputs = context.values, context.observed_mask, state, level.step
        if self.compiled_stages and self.training:
            return self._run_stages(self.compiled_stages, context.side_tables, *inputs)
        if self.compiled_stages and state.is_cuda and not torch.is_grad_enabled():
            return self._run_in_fixed_chunks(context.side_tables, *inputs)
        return self._run_stages(self.stages, context.side_tables, *inputs)

    def _run_in_fixed_chunks(
        self, side_tables: Tensor, values: Tensor, observed_mask: Tensor, state: Tensor, step: Tensor
    ) -> Tensor:
        """Treat each sample as a window, and pad the last chunk, so that one compilation serves every call."""
        window_count = state.shape[:2].numel()
        chunk_size = max(1, COMPILED_CHUNK_CELLS // state.shape[2:].numel())
        columns = []
        for tensor in values, observed_mask, state, step:
            windows = tensor.expand(*state.shape[:2], *tensor.shape[-2:]).flatten(0, 1)
            columns.append(F.pad(windows, (0, 0, 0, 0, 0, -window_count % chunk_size)).contiguous().split(chunk_size))
        outputs = [
            self._run_stages(self.compiled_stages, side_tables, chunk_values, chunk_mask, chunk_state[None], chunk_step)
            for chunk_values, chunk_mask, chunk_state, chunk_step in zip(*columns, strict=True)
        ]
        return torch.cat(outputs, 1)[0, :window_count].view(state.shape)

    def _run_stages(
        self,
        stages: list[Callable[..., Any]],
        side_tables: Tensor,
        values: Tensor,
        observed_mask: Tensor,
        state: Tensor,
        step: Tensor,
    ) -> Tensor:
        embed_inputs, *blocks, project_output = stages
        x, block_steps = embed_inputs(values, observed_mask, state, step)
        skips = []
        with self.with_mixed_precision(state):
            for block, block_step, side_table in zip(blocks, block_steps, side_tables, strict=True):
                x, skip = block(x, block_step, side_table, observed_mask, self._draw_dropout_masks(x))
                skips.append(skip)
        return project_output(skips)

    def _embed_inputs(
        self, values: Tensor, observed_mask: Tensor, state: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the tokens, and each block's projection of the step embedding."""
        phase = step[..., None] * self.frequencies
        embedding = self.step(torch.cat([phase.sin(), phase.cos()], -1))
        x = F.relu(self.entry(torch.stack([values.expand_as(state), state * ~observed_mask], -1)))
        weight = torch.cat([block.step.weight for block in self.blocks])
        bias = torch.cat([block.step.bias for block in self.blocks])
        with self.with_mixed_precision(state):
            block_steps = F.linear(embedding, weight, bias).unflatten(-1, (BLOCK_COUNT, -1)).movedim(-2, 0)
            return cast_to_autocast_dtype(x), block_steps.contiguous()

    def _project_output(self, skips: list[Tensor]) -> Tensor:
        with self.with_mixed_precision(skips[0]):
            merged = F.relu(apply_linear(self.merge, sum(skips[1:], skips[0]) / math.sqrt(BLOCK_COUNT)))
        return self.exit(merged.float()).squeeze(-1)

    def _draw_dropout_masks(self, x: Tensor) -> list[DropoutMasks]:
        """Return the masks of the layer along time, and of the layer along features."""
        if not (self.training and x.is_cpu):
            return [None, None]
        masks: list[DropoutMasks] = []
        for position_count in x.shape[2:4]:
            sequence_count = x.shape[:4].numel() // position_count
            weight_shape = sequence_count, HEAD_COUNT, position_count, position_count
            activation_shape = sequence_count, position_count, CHANNELS
            masks.append(self.mask_pool.draw_masks([weight_shape, *3 * [activation_shape]], x.dtype))
        return masks
