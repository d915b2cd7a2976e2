"""The distribution of the training masks and of the scale augmentation, as docs/methods.md states it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from clwfbench.datasets.core.windows import MaskedWindows, TrainingData
from clwfbench.methods.preprocessing.scaling import Scaler
from clwfbench.methods.training.masking import BatchSampler, MaskingConfig

LENGTH = 40
FEATURE_COUNT = 25
ONES = TrainingData.from_array(np.ones((3, LENGTH, FEATURE_COUNT)))
IDENTITY = Scaler(np.zeros(FEATURE_COUNT), np.ones(FEATURE_COUNT))
# Pattern i masks the time step i in the first 10 features.
MASK_BANK = np.eye(LENGTH, dtype=bool)[..., None] & (np.arange(FEATURE_COUNT) < 10)


def draw_batch(data, config, scaler=IDENTITY):
    return BatchSampler(data, scaler, config).draw_batch(2000, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("config", "max_ratio"), [(MaskingConfig(), 0.8), (MaskingConfig(is_published=True), 1.0)])
def test_the_masked_fraction_of_a_window_is_uniform(config, max_ratio):
    target = draw_batch(ONES, config).target.float()
    assert stats.kstest(target.mean((1, 2)), stats.uniform(0, max_ratio).cdf).statistic < 0.035
    np.testing.assert_allclose(target.mean(0), max_ratio / 2, atol=0.05)


def test_half_of_the_published_masks_are_one_pattern_of_the_mask_bank():
    target = draw_batch(replace(ONES, donors=MASK_BANK), MaskingConfig(is_published=True)).target.numpy()
    pattern_counts = (target[:, None] == MASK_BANK).all((2, 3)).sum(0)
    assert pattern_counts.sum() / len(target) == pytest.approx(0.5, abs=0.03)
    assert stats.chisquare(pattern_counts).pvalue > 0.01


@pytest.mark.parametrize("pattern_count", [2, 5])
def test_70_percent_of_our_masks_are_unions_of_patterns_with_5_percent_of_random_cells(pattern_count):
    config = MaskingConfig(max_ratio=0, pattern_count=pattern_count)  # The other windows then have no target.
    target = draw_batch(replace(ONES, donors=MASK_BANK), config).target.numpy()
    historical = target[target.any((1, 2))]
    assert len(historical) / len(target) == pytest.approx(0.7, abs=0.03)
    # One of the patterns has its features permuted, so only the others cover the first 10 features.
    expected_step_count = LENGTH * (1 - (1 - 1 / LENGTH) ** (pattern_count - 1))
    assert historical[..., :10].all(2).sum(1).mean() == pytest.approx(expected_step_count, rel=0.03)
    unmasked_rate = 0.95 * (1 - 10 / FEATURE_COUNT / LENGTH) ** pattern_count
    assert 1 - historical.mean() == pytest.approx(unmasked_rate, abs=0.002)


def test_a_missing_cell_is_never_a_target_and_unmasked_cells_keep_their_values():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(ONES.rows.shape) < 0.3, np.nan, rng.normal(size=ONES.rows.shape))
    batch = draw_batch(replace(ONES, rows=values, donors=MASK_BANK), MaskingConfig())
    observed_mask = ~batch.given.isnan()
    assert torch.equal(batch.given[observed_mask], batch.truth[observed_mask])
    assert torch.equal(observed_mask | batch.target, ~batch.truth.isnan())


def test_scale_augmentation_is_log_normal_about_the_datas_zero_and_spares_negative_data():
    scaler = Scaler(np.full(FEATURE_COUNT, 3.0), np.full(FEATURE_COUNT, 2.0))
    config = MaskingConfig(augments_scale=True)
    log_factors = (3 + 2 * draw_batch(ONES, config, scaler).truth).log()
    assert log_factors.std(1).max() < 1e-5
    assert log_factors.mean((1, 2)).std().item() == pytest.approx(0.3, rel=0.05)
    assert log_factors[:, 0].std(1).mean().item() == pytest.approx(0.04, rel=0.05)
    assert (draw_batch(replace(ONES, rows=-ONES.rows), config, scaler).truth == -2).all()


@pytest.mark.parametrize(("target_ratio", "max_ratio", "pattern_count"), [(0.025, 0.4, 4), (0.5, 0.8, 6)])
def test_masks_adapt_to_the_validation_masks(target_ratio, max_ratio, pattern_count):
    truth = ONES.windows
    given = np.where((np.arange(LENGTH) < target_ratio * LENGTH)[:, None], np.nan, truth)
    validation = MaskedWindows.from_ground_truth(given, truth)
    config = MaskingConfig.from_validation(replace(ONES, donors=MASK_BANK), validation)
    assert MaskingConfig.from_state(config.state()) == MaskingConfig(max_ratio, pattern_count)
