import numpy as np
import pytest
from report_support import get_tables, get_texts, make_results, make_row, make_windowed_results
from scipy import stats

from clwfbench.reports.clwf_paper.ablations import find_rao_blackwell_pairs, find_transport_pairs


def test_a_claim_at_few_steps_has_scipys_paired_interval():
    scores = {"clwf": [7.0, 7.3, 7.1], "csdi": [7.9, 8.0, 8.1]}
    rows = [
        make_row(method, trial, value, steps=steps, role=role, mae_single=-value)
        for method, values in scores.items()
        for trial, value in enumerate(values)
        for steps, role in ((1, "sweep"), (4, "sweep"), (15, "main"))
    ]
    _, steps, single = get_tables(make_results(rows))["claims"].rows
    assert (steps[3].text, steps[-1].text, single[-1].text) == ("CRPS, both at 4 steps", "holds", "reversed")
    expected = stats.ttest_rel(*scores.values()).confidence_interval()
    assert (steps[-2].numbers["low"], steps[-2].numbers["high"]) == pytest.approx(tuple(expected))


def test_a_verdict_from_one_trial_says_so_and_needs_an_interval():
    results = make_windowed_results({"clwf": np.ones((1, 20)), "csdi": np.full((1, 20), 2.0)})
    assert get_texts(get_tables(results)["claims"])[0][-1] == "holds in one trial"
    table = get_tables(make_results([make_row("clwf", 0, 1), make_row("csdi", 0, 2)]))["claims"]
    assert get_texts(table)[0][-2:] == ["−1.00", "no interval"]


def test_a_component_is_tested_only_where_it_was_on_and_against_its_own_variant():
    rows = [make_row(name, 0, 9, steps=15, nfe=15) for name in ("clwf", "clwf-base")]
    assert find_rao_blackwell_pairs(make_results(rows).tasks[0]) == []
    rows += [make_row("clwf-rb", 0, 9, steps=15, nfe=30), make_row("clwf-64", 0, 9, settings='{"batch": 64}')]
    rows += [make_row(name, 0, 9, settings='{"batch": 64, "ot": false}') for name in ("clwf-64-no-ot", "clwf-no-ot")]
    (task,) = make_results(rows).tasks
    pairs = [tuple(map(str, pair)) for pair in find_rao_blackwell_pairs(task) + find_transport_pairs(task)]
    assert pairs == [("clwf-rb", "clwf-base"), ("clwf-64", "clwf-64-no-ot")]
