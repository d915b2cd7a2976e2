import pytest

from clwfbench.bench.evaluation import draw_samples, evaluate_samples, fit_method
from clwfbench.datasets.masking import tasks
from clwfbench.methods.variants import build_variant

TASK = tasks.build_builtin_task("synthetic", "block", 0.25, 0)


def compute_mae(name, **settings):
    method = fit_method(build_variant(name, **settings), *TASK.fit_inputs).method
    return evaluate_samples(draw_samples(method, name, TASK.test, 1, 0), TASK.test, TASK.dataset).metrics["mae"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "pypots:SAITS",
            {
                "updates": 250,
                "n_layers": 1,
                "d_model": 32,
                "d_ffn": 32,
                "d_k": 8,
                "d_v": 8,
                "dropout": 0.0,
                "rate": 0.01,
            },
        ),
        ("trees", {"examples": 20_000, "rounds": 60}),
    ],
)
def test_a_learned_baseline_beats_linear_interpolation_on_long_gaps(name, settings):
    assert compute_mae(name, **settings) < 0.8 * compute_mae("linear")
