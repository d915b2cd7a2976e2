"""Sizes, budgets and constraints of PyPOTS's models, which mostly have no defaults."""

from typing import Any, NamedTuple

from clwfbench.methods.settings import DEFAULT_UPDATES

# By argument name, for any model that requires it. With these a model runs; they are not tuned.
GENERIC_ARGUMENTS: dict[str, Any] = {
    **{"n_layers": 2, "d_model": 128, "n_heads": 4, "d_k": 32, "d_v": 32, "d_ffn": 128, "d_hidden": 64},
    **{"dropout": 0.1, "attn_dropout": 0.0, "n_encoder_layers": 1, "n_decoder_layers": 1, "rnn_hidden_size": 128},
    **{"top_k": 3, "moving_avg_window_size": 5, "window_size": [2], "multiscale": [1, 2], "factor": 3, "seg_len": 6},
    **{"win_size": 2, "n_kernels": 3, "patch_size": 6, "patch_stride": 3, "n_levels": 2, "kernel_size": 3},
    **{"bucket_size": 2, "n_hashes": 2, "causal": False, "d_projector_hidden": [64], "n_projector_hidden_layers": 1},
    **{"inner_size": 3, "n_stacks": 1, "n_groups": 1, "n_seg_steps": 6, "d_dynamic": 64, "n_hidden_layers": 2},
    **{"n_blocks": 2, "d_feature_encode": 32, "d_temporal_decoder_hidden": 64},
    **{"downsampling_ratio": 2, "ffn_ratio": 2, "num_blocks": [1], "large_size": [5], "small_size": [3], "dims": [32]},
    **{"imputation_weight": 0.3, "consistency_weight": 0.1, "removal_percent": 0.1, "increase_factor": 0.1},
    **{"step_channels": 64, "lags": [1, 2], "K": 8, "lambda_f": 1.0, "lambda_x": 1.0, "lambda_w": 1.0, "alpha": 1.0},
    **{"eta": 1.0, "d_block_hidden": 64, "n_residual_layers": 2, "d_residual_hidden": 32, "d_embedding": 32},
    **{"n_embeddings": 128},
}

MODEL_ARGUMENTS: dict[str, dict[str, Any]] = {
    "SAITS": {"dropout": 0.1},
    "ImputeFormer": {
        **{"n_layers": 2, "d_input_embed": 16, "d_learnable_embed": 48, "d_proj": 8, "d_ffn": 128},
        **{"n_temporal_heads": 4},
    },
    "HELIX": {"d_model": 64, "n_heads": 4, "n_layers": 2, "d_feature_embed": 8, "dropout": 0.0},
    "DLinear": {"d_model": 128},
    "FEDformer": {"n_heads": 8},
    "TimeMixerPP": {"d_model": 16, "d_ffn": 16, "n_heads": 1, "downsampling_layers": 1, "top_k": 2},
    # The authors' sizes.
    "CSDI": {
        **{"n_layers": 4, "n_heads": 8, "n_channels": 64, "d_time_embedding": 128, "d_feature_embedding": 16},
        **{"d_diffusion_embedding": 128},
    },
    "GPVAE": {
        **{"latent_size": 35, "encoder_sizes": (128, 128), "decoder_sizes": (256, 256), "window_size": 24},
        **{"sigma": 1.005},
    },
}
# At these sizes, a window's length must be a multiple of this. Windows are padded with missing values.
LENGTH_MULTIPLES = {"Reformer": 4, "SCINet": 4, "RevIN_SCINet": 4, "TOTEM": 4, "Koopa": 6, "SegRNN": 6, "TimeMixer": 8}
LENGTH_MULTIPLES |= {"MICN": 12, "TimeMixerPP": 12}


class TrainingRecipe(NamedTuple):
    """A model's default training. `epochs` and `max_updates` apply only under PyPOTS's trainer."""

    batch_size: int
    learning_rate: float
    epochs: int = 30
    max_updates: int | None = DEFAULT_UPDATES


SHARED_TRAINER_RECIPES = {"ImputeFormer": TrainingRecipe(8, 3e-3), "HELIX": TrainingRecipe(8, 3e-3)}
NATIVE_TRAINER_RECIPES = {
    "SAITS": TrainingRecipe(32, 3e-3),
    "BRITS": TrainingRecipe(32, 6e-3),
    "ImputeFormer": TrainingRecipe(8, 3e-3, 4),
    "CSDI": TrainingRecipe(16, 1e-3, 200, None),
    "GPVAE": TrainingRecipe(64, 1e-3, 40),
}
MIXED_PRECISION: tuple[str, ...] = ("SAITS", "ImputeFormer", "iTransformer")  # These use bfloat16 where it is fast.

WITHOUT_NETWORK = ("LOCF", "Mean", "Median", "Lerp", "TRMF")
# These have a training procedure or inputs of their own.
NATIVE_TRAINER_ONLY = (*WITHOUT_NETWORK, "CSDI", "GPVAE", "USGAN", "GRUD", "CSAI", "TOTEM", "TSLANet")

LEARNING_RATE_RANGE = {"low": 3e-4, "high": 2e-2, "log": True}
SIZE_SEARCH_SPACES: dict[str, dict[str, Any]] = {
    "SAITS": {"n_layers": [1, 2, 3], "d_ffn": [128, 256], "dropout": [0.0, 0.1, 0.2]},
    "ImputeFormer": {"n_layers": [1, 2, 3], "d_proj": [4, 8, 16]},
    "HELIX": {"d_model": [32, 64, 128], "n_layers": [1, 2, 3], "d_feature_embed": [4, 8, 16], "dropout": [0.0, 0.1]},
    "BRITS": {"rnn_hidden_size": [64, 128, 256]},
    "iTransformer": {"n_layers": [1, 2, 3], "d_ffn": [128, 256], "dropout": [0.0, 0.1, 0.2]},
    "TimesNet": {"n_layers": [1, 2], "top_k": [1, 3]},
}


def get_recipe(model_name: str, uses_our_trainer: bool) -> TrainingRecipe:
    """Return the model's default training under either trainer."""
    if uses_our_trainer:
        return SHARED_TRAINER_RECIPES.get(model_name, TrainingRecipe(16, 3e-3))
    return NATIVE_TRAINER_RECIPES.get(model_name, TrainingRecipe(32, 1e-3))


def get_shape_arguments(feature_count: int) -> dict[str, Any]:
    """Return the arguments that depend on the data: MICN takes no kernel that is longer than `feature_count`."""
    return {"conv_kernel": [size for size in (4, 6) if size <= feature_count] or [2]}


def get_search_space(model_name: str) -> dict[str, Any]:
    """Return the model's default search space for tuning."""
    return (
        {} if model_name in WITHOUT_NETWORK else {"rate": LEARNING_RATE_RANGE} | SIZE_SEARCH_SPACES.get(model_name, {})
    )
