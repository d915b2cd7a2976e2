import pytest
from report_support import make_results, make_row

from clwfbench.reports.plots.context import PlotContext
from clwfbench.reports.plots.sweeps import plot_seconds, plot_steps


def draw_plot(function, rows, **options):
    results = make_results(rows, metrics=["mae"], **options)
    return function(PlotContext(results), results.tasks[0])


def make_sweep(trial, scale, **columns):
    return [
        make_row("clwf", trial, 9, role="sweep", steps=n, nfe=n, sample_seconds=scale * n, **columns) for n in (1, 4)
    ]


def test_the_seconds_axis_has_only_comparable_times_from_one_device():
    shared = make_sweep(0, 100, shared_device=True, threads=2, sample_cpu_seconds=7)
    plot = draw_plot(plot_seconds, [*shared, *make_sweep(1, 2), *make_sweep(2, 4), *make_sweep(3, 50, device="gpu")])
    (axes,) = plot.figure.axes
    assert axes.lines[0].get_xdata().tolist() == [3, 12]
    assert [text.get_text() for text in axes.texts] == ["1", "4"]
    assert "on cpu. They leave out jobs" in plot.caption
    assert draw_plot(plot_seconds, shared) is None
    assert "Seconds are left out" in draw_plot(plot_steps, shared).caption
    plot = draw_plot(plot_seconds, [row | {"threads": 1} for row in shared])
    assert plot.figure.axes[0].lines[0].get_xdata().tolist() == [7, 7] and "CPU time" in plot.caption


@pytest.mark.parametrize(("worst", "other", "top"), [(70, 11, 20), (70, 30, 33), (15, 11, None)])
def test_a_very_poor_step_count_does_not_flatten_the_curves(worst, other, top):
    errors = {("csdi", 1): worst, ("csdi", 4): 10, ("clwf", 1): other, ("clwf", 4): other}
    plot = draw_plot(
        plot_steps, [make_row(name, 0, error, role="sweep", steps=n, nfe=n) for (name, n), error in errors.items()]
    )
    upper = plot.figure.axes[0].get_ylim()[1]
    assert upper == pytest.approx(top) if top else upper >= worst
    assert ("above the axes" in plot.caption) == bool(top)


def test_a_plot_has_the_users_label_and_at_column_width_one_cost_axis():
    figure = draw_plot(plot_steps, make_sweep(0, 1), labels={"clwf": "_Ours $x$"}, plot_width=3.3).figure
    assert (figure.get_figwidth(), len(figure.axes)) == (3.3, 1)
    assert figure.legends[0].texts[0].get_text().strip() == "_Ours $x$"
