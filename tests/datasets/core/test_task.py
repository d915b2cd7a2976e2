from dataclasses import replace

import numpy as np

from clwfbench.datasets.core import labels
from clwfbench.datasets.core.windows import MaskedWindows, Windows
from clwfbench.datasets.masking import tasks


def test_a_method_that_modifies_its_inputs_corrupts_no_later_task():
    expected_hash = tasks.build_builtin_task("synthetic", "borrowed", 0.2, 0).training_hash
    train, validation = tasks.build_builtin_task("synthetic", "borrowed", 0.2, 0).fit_inputs
    for array in train.rows, train.donors, validation.truth:
        array[:] = 0
    assert tasks.build_builtin_task("synthetic", "borrowed", 0.2, 0).training_hash == expected_hash


def test_given_and_target_cells_partition_the_observed_ones():
    truth = np.array([[[1.0, np.nan, 3], [4, 5, np.nan]]])
    split = MaskedWindows.from_mask(Windows.from_array(truth), np.array([[[True, True, False], [False, True, False]]]))
    np.testing.assert_array_equal(split.given, [[[np.nan, np.nan, 3], [4, np.nan, np.nan]]])
    assert split.target.tolist() == [[[True, False, False], [False, True, False]]]


def test_a_covariate_is_hashed_apart_from_the_training_data_and_can_be_withheld():
    task = tasks.build_builtin_task("synthetic", "point", 0.2, 0)
    first, second = (replace(task, dataset=replace(task.dataset, adjacency=weight * np.eye(8))) for weight in (1, 2))
    assert len({task.covariate_hash, first.covariate_hash, second.covariate_hash}) == 3
    assert first.training_hash == task.training_hash
    train = first.fit_inputs[0]
    assert list(train.covariates) == ["law", "adjacency"]
    assert list(train.select_covariates(["times", "adjacency"]).covariates) == ["adjacency"]


def test_labels_are_parsed_into_what_they_were_formatted_from():
    assert labels.parse_dataset_label(labels.format_dataset_label("etth1-tsi", 192)) == ("etth1-tsi", 192)
    assert labels.parse_pattern_label(labels.format_pattern_label("m:f(q=1)", "point")) == ("m:f(q=1)", "point")
    assert (labels.parse_dataset_label("pm25"), labels.parse_pattern_label("file")) == (("pm25", None), ("file", None))
