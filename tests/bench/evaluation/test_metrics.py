import numpy as np
import properscoring
import pytest
from scipy import stats
from sklearn.metrics import mean_pinball_loss

from clwfbench.bench.evaluation import metrics

# Of `scores_case.npz` in the reference directory: from properscoring, and from the scorer in ermongroup/CSDI.
REFERENCE_METRICS = {"mae": 8.866246714, "rmse": 12.898058386, "crps": 6.928901516, "crps_quantile": 0.116054071}


def compute_values(samples, truth, target_mask):
    return metrics.compute_metrics(samples[:, target_mask], truth[target_mask], target_mask).metrics


def test_the_reference_case(reference):
    case = np.load(reference / "scores_case.npz")
    values = compute_values(case["samples"], case["truth"], case["target"])
    assert {name: values[name] for name in REFERENCE_METRICS} == pytest.approx(REFERENCE_METRICS, rel=1e-6)


@pytest.mark.parametrize("count", [1, 2, 7, 30])
def test_metrics_equal_their_definitions(count, monkeypatch):
    monkeypatch.setattr(metrics, "CHUNK_SIZE", 64)
    rng = np.random.default_rng(count)
    samples = rng.gamma(2, size=(count, 4, 6, 3))
    truth = rng.gamma(2, size=(4, 6, 3))
    target_mask = rng.random((4, 6, 3)) < 0.6
    values = compute_values(samples, truth, target_mask)
    x = samples[:, target_mask]
    y = truth[target_mask]
    assert values["crps"] == pytest.approx(properscoring.crps_ensemble(y, x.T).mean())
    for suffix, estimate in ("", np.median(x, 0)), ("_of_mean", x.mean(0)), ("_single", x[0]):
        assert values[f"mae{suffix}"] == pytest.approx(np.abs(estimate - y).mean())
        assert values[f"rmse{suffix}"] == pytest.approx(np.sqrt(np.mean((estimate - y) ** 2)))
    assert values["mse"] == pytest.approx(values["rmse"] ** 2)
    losses = [mean_pinball_loss(y, np.quantile(x, level, axis=0), alpha=level) for level in np.arange(1, 20) / 20]
    assert values["crps_quantile"] == pytest.approx(2 * np.mean(losses) / np.abs(y).mean())
    energies = []
    for index in range(4):
        a = samples[:, index][:, target_mask[index]]
        b = truth[index][target_mask[index]]
        energies.append(np.linalg.norm(a - b, axis=1).mean() - np.linalg.norm(a - a[:, None], axis=2).mean() / 2)
    assert values["energy"] == pytest.approx(np.mean(energies))
    low, high = np.quantile(x, [0.05, 0.95], axis=0)
    expected = (((low <= y) & (y <= high)).mean(), (high - low).mean()) if count > 1 else (np.nan, np.nan)
    assert (values["coverage_90"], values["width_90"]) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("count", [5, 100])
def test_the_fair_crps_does_not_depend_on_the_sample_count(count):
    rng = np.random.default_rng(0)
    shape = (20, 50, 20)
    values = compute_values(rng.normal(size=(count, *shape)), rng.normal(size=shape), np.ones(shape, bool))
    assert values["crps_fair"] == pytest.approx(1 / np.sqrt(np.pi), abs=0.01)
    assert values["crps"] == pytest.approx((1 + 1 / count) / np.sqrt(np.pi), abs=0.01)


def test_joint_scores_prefer_coherent_paths():
    rng = np.random.default_rng(0)
    paths = rng.normal(size=(41, 200, 12, 1)).cumsum(2)
    target = np.ones((200, 12, 1), bool)
    coherent, shuffled = (
        compute_values(samples, paths[0], target) for samples in (paths[1:], rng.permuted(paths[1:], axis=0))
    )
    assert coherent["crps"] == pytest.approx(shuffled["crps"])
    assert coherent["energy"] < shuffled["energy"]
    assert coherent["variogram"] == pytest.approx(
        stats.norm.expect(abs) - stats.norm.expect(lambda z: abs(z) ** 0.5) ** 2, rel=0.1
    )
    assert shuffled["variogram"] > 3 * coherent["variogram"]


def test_a_nan_sample_is_rejected():
    with pytest.raises(ValueError, match="finite"):
        compute_values(np.full((2, 1, 1, 1), np.nan), np.ones((1, 1, 1)), np.ones((1, 1, 1), bool))
