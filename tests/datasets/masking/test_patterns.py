import numpy as np
import pytest
from scipy.stats import spearmanr

from clwfbench.datasets.masking import patterns


def test_patterns_have_their_shapes():
    values = np.ones((200, 24, 6))
    names = ("point", "block", "subsequence", "feature", "blackout")
    masks = {name: getattr(patterns, f"generate_{name}_mask")(values, 0.3, np.random.default_rng(0)) for name in names}
    assert (masks["feature"] == masks["feature"][:, :1]).all()
    assert (masks["blackout"] == masks["blackout"][..., :1]).all()
    persistence = {name: mask[:, 1:][mask[:, :-1]].mean() for name, mask in masks.items()}
    assert persistence["point"] == pytest.approx(0.3, abs=0.04)
    assert persistence["block"] > 0.8
    series = masks["subsequence"].transpose(0, 2, 1).reshape(-1, 24)
    runs = {"".join(map(str, row.astype(int))).strip("0") for row in series}
    assert runs == {"", "1" * 18}
    assert set(series[series.any(axis=1)].argmax(axis=1)) == set(range(7))


@pytest.mark.parametrize("ratio", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("length", [2, 3, 48])
def test_subsequences_reach_any_ratio_in_any_window(ratio, length):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((300, length, 4)) < 0.3, np.nan, 1.0)
    assert patterns.generate_subsequence_mask(values, ratio, rng)[~np.isnan(values)].mean() == pytest.approx(
        ratio, abs=0.005
    )


@pytest.mark.parametrize("ratio", [0.1, 0.7])
def test_mnar_odds_are_proportional_to_the_rank_within_each_feature(ratio):
    rng = np.random.default_rng(0)
    values = rng.random((10000, 20, 2)) * [1, 1000] + [0, 5]
    mask = patterns.generate_mnar_mask(values, ratio, rng)
    for feature in range(2):
        probability = mask[..., feature].ravel()[values[..., feature].ravel().argsort()].reshape(10, -1).mean(axis=1)
        assert probability.mean() == pytest.approx(ratio, abs=0.01)
        assert spearmanr(probability, range(10)).statistic > 0.95
        odds = probability / (1 - probability)
        assert odds[7] / odds[2] == pytest.approx(0.75 / 0.25, rel=0.1)
