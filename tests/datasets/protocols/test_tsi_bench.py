"""TSI-Bench's masks and errors."""

import numpy as np
import pytest

from clwfbench.bench.evaluation import draw_samples, evaluate_samples, fit_method
from clwfbench.bench.study.loading import load_study
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.datasets.core.windows import hash_arrays
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.protocols import tsi_bench
from clwfbench.methods.variants import build_variant

# Target count, start of the target mask's SHA-256, and MAE and MSE of linear interpolation. They come from an
# independent implementation of the recipe in WenjieDu/Awesome_Imputation. Its errors equal those that the authors
# logged to four decimals, except under the block masks of etth1-tsi and italy-air.
EXPECTED = {
    ("beijing-air", "block", 0.5): (475931, "99e0486522cc8793", 0.27593, 0.40023),
    ("beijing-air", "point", 0.1): (94550, "c2e77d5cac9912ba", 0.11176, 0.11395),
    ("beijing-air", "point", 0.5): (473849, "996beb3a1d2707e3", 0.15235, 0.21036),
    ("beijing-air", "point", 0.9): (853029, "cf2507fefbf5f15e", 0.36378, 0.60648),
    ("beijing-air", "subsequence", 0.5): (472973, "60ce7beaf78ff58e", 0.3509, 0.57759),
    ("etth1-tsi", "block", 0.5): (11828, "b9041156edb8c29b", 0.53119, 0.74119),
    ("etth1-tsi", "point", 0.1): (2401, "5b7f30d6b4f00d1a", 0.19744, 0.10655),
    ("etth1-tsi", "point", 0.5): (11920, "465415ee75fbf993", 0.26678, 0.17803),
    ("etth1-tsi", "point", 0.9): (21551, "da2e3a2b5988c94a", 0.61642, 1.01447),
    ("etth1-tsi", "subsequence", 0.5): (11952, "53b646e09c96795f", 0.72235, 1.32207),
    ("italy-air", "block", 0.5): (12079, "c06d109ebff7cb6c", 0.36463, 0.4527),
    ("italy-air", "point", 0.1): (2387, "2eba074e2b3e65c8", 0.13489, 0.10623),
    ("italy-air", "point", 0.5): (12002, "61d525927a3562eb", 0.21367, 0.25219),
    ("italy-air", "point", 0.9): (21606, "600bb9fac678abf6", 0.48107, 0.74952),
    ("italy-air", "subsequence", 0.5): (12016, "b6d09219636067fd", 0.32894, 0.40665),
    ("pedestrian", "point", 0.1): (5811, "00dc0e056f0b84ba", 0.16677, 0.08244),
    ("pedestrian", "point", 0.5): (29142, "a93733ca5354119f", 0.24749, 0.2787),
    ("pedestrian", "point", 0.9): (52533, "59fb4984d8db92ff", 0.51669, 0.79736),
    ("pedestrian", "subsequence", 0.5): (29268, "d46ba4a3ea2c1312", 0.55153, 0.79187),
}


@pytest.mark.parametrize(("name", "pattern", "ratio"), [key for key in EXPECTED if key[0] != "beijing-air"])
def test_the_stream_gives_the_expected_masks_of_complete_datasets_without_the_data(name, pattern, ratio):
    test_mask = tsi_bench.replay_stream(pattern, ratio).masks[name][2]
    assert (test_mask.sum(), hash_arrays(test_mask.astype(np.uint8))[:16]) == EXPECTED[name, pattern, ratio][:2]


def test_the_study_has_the_expected_targets_and_errors(data_dir):
    remaining = dict(EXPECTED)
    for task in build_study_tasks(load_study("tsi-bench", trials=1), data_dir):
        expected = remaining.pop((task.dataset.name, task.pattern.removeprefix("tsi-"), task.ratio))
        method = fit_method(build_variant("linear"), *task.fit_inputs).method
        metrics = evaluate_samples(draw_samples(method, "linear", task.test, 1, 0), task.test, task.dataset).metrics
        assert (task.test.target.sum(), task.mask_hash[:16]) == expected[:2]
        assert (metrics["mae"], metrics["mse"]) == pytest.approx(expected[2:], abs=6e-6)
    assert not remaining


@pytest.mark.parametrize("name", ["beijing-air", "italy-air", "etth1-tsi", "pedestrian"])
def test_training_data_is_masked_and_trials_share_the_masks(data_dir, name):
    first, second = (tasks.build_builtin_task(name, "tsi-subsequence", 0.5, trial, data_dir) for trial in (0, 1))
    train, validation = first.fit_inputs
    assert np.isnan(train.rows).mean() == pytest.approx(0.5, abs=0.01)
    assert validation.target.mean() == pytest.approx(0.5, abs=0.02)
    assert (first.test_hash, train.rows.tobytes()) == (second.test_hash, second.dataset.train.rows.tobytes())
    assert set(np.unique(train.donors.sum(axis=1))) == {0, first.test.artificial_mask.sum(axis=1).max()}
