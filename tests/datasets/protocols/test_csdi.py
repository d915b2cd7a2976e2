"""PM2.5 and PhysioNet under CSDI's protocol.

The expected values come from an independent implementation of the data loaders in ermongroup/CSDI. The 130,694 targets
of fold 1 at the ratio 0.5 are also the count of CSBI's authors.
"""

import shutil

import numpy as np
import pytest
from support import make_method

from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.masking import tasks
from clwfbench.datasets.protocols import csdi
from clwfbench.datasets.sources import physionet, pm25

# For each fold: the numbers of training, validation and test stays, and the ids of the first test stays.
PHYSIONET_FOLDS = [
    ((2797, 401, 799), [133039, 139758, 134108]),
    ((2797, 401, 799), [140468, 140884, 141702]),
    ((2797, 400, 800), [136581, 142673, 139453]),
    ((2797, 401, 799), [138127, 135811, 134718]),
    ((2797, 400, 800), [132814, 133188, 136203]),
]
# By fold and ratio: target count, start of the target mask's SHA-256, and MAE and RMSE of linear interpolation.
PHYSIONET_TASKS = {
    (0, 0.1): (25718, "250e89af46dff08c", [0.3714, 0.6477]),
    (0, 0.5): (130214, "f4dfb74be5726a35", [0.4191, 0.7793]),
    (1, 0.5): (130694, "37a2a63b4efc94a1", [0.4133, 0.7374]),
    (2, 0.9): (235150, "bde0b5327437ff02", [0.5489, 0.9019]),
    (3, 0.1): (25826, "b064267cf6f40e68", [0.3677, 0.7198]),
    (4, 0.5): (130866, "f132c2bbc77113ff", [0.4106, 0.7373]),
}


def compute_errors(method_name, task):
    method = make_method(method_name)
    method.fit(*task.fit_inputs)
    errors = (method.sample(task.test.given, 1, 0)[0] - task.test.truth) / task.dataset.metric_scale
    return [np.abs(errors[task.test.target]).mean(), np.sqrt(np.mean(errors[task.test.target] ** 2))]


def test_pm25_has_the_expected_counts_hash_and_errors(data_dir):
    task = tasks.build_builtin_task("pm25", "file", None, 0, data_dir)
    assert (len(task.dataset.train.starts), task.validation.target.sum()) == (4842, 2937)
    assert (len(task.test.truth), task.test.target.sum()) == (82, 20434)
    assert task.mask_hash == "b01d8e95a85aa224d2f39c2edf71cc18ec7d70683fa012686f60d138d9c4d737"
    assert compute_errors("mean", task) == pytest.approx([53.6897, 67.6498], rel=1e-3)
    assert compute_errors("linear", task) == pytest.approx([15.3095, 27.7157], rel=1e-3)


@pytest.mark.parametrize("window_length", [None, 60])
def test_the_pm25_mask_bank_avoids_the_months_that_the_test_masks_copy(data_dir, window_length):
    truth = pm25.read_tables(data_dir / "pm25")[0]
    allowed_rows = {row.tobytes() for row in truth[truth.index.month.isin([2, 5, 8, 11])].isna().to_numpy()}
    mask_bank = tasks.build_builtin_task("pm25", "file", None, 0, data_dir, window_length).mask_bank
    assert {row.tobytes() for row in mask_bank[:, 0]} <= allowed_rows


def test_pm25_has_coordinates_if_the_directory_has_them(data_dir, tmp_path):
    task = tasks.build_builtin_task("pm25", "file", None, 0, data_dir)
    assert task.fit_inputs[0].coordinates[[0, 1]].tolist() == [[40.090679, 116.173553], [40.00395, 116.20531]]
    shutil.copytree(data_dir / "pm25", tmp_path / "pm25", ignore=shutil.ignore_patterns(pm25.COORDINATES_FILE))
    without = tasks.build_builtin_task("pm25", "file", None, 0, tmp_path)
    assert without.fit_inputs[0].coordinates is None
    assert (without.training_hash, without.test_hash) == (task.training_hash, task.test_hash)
    assert without.covariate_hash != task.covariate_hash


def test_the_folds_have_the_expected_sizes_and_test_each_stay_once():
    folds = [csdi.get_fold_indices(fold, 3997) for fold in range(5)]
    assert [tuple(map(len, indices)) for indices in folds] == [sizes for sizes, _ in PHYSIONET_FOLDS]
    assert all(sorted(np.concatenate(indices)) == list(range(3997)) for indices in folds)
    assert sorted(np.concatenate([indices[2] for indices in folds])) == list(range(3997))
    with pytest.raises(DataError, match="at most 5 trials"):
        csdi.get_fold_indices(5, 3997)


def test_the_folds_start_with_the_expected_stays(data_dir):
    ids = physionet.parse_records(data_dir / "physionet")[0]
    first_ids = [ids[csdi.get_fold_indices(fold, len(ids))[2][:3]].tolist() for fold in range(5)]
    assert first_ids == [expected for _, expected in PHYSIONET_FOLDS]


@pytest.mark.parametrize(("fold", "ratio"), PHYSIONET_TASKS)
def test_physionet_has_the_expected_targets_and_errors(data_dir, fold, ratio):
    task = tasks.build_builtin_task("physionet", "point", ratio, fold, data_dir)
    target_count, mask_hash, errors = PHYSIONET_TASKS[fold, ratio]
    assert (task.test.target.sum(), task.mask_hash[:16]) == (target_count, mask_hash)
    assert compute_errors("linear", task) == pytest.approx(errors, rel=1e-3)


def test_one_physionet_model_serves_every_ratio(data_dir):
    first, second = (tasks.build_builtin_task("physionet", "point", ratio, 0, data_dir) for ratio in (0.1, 0.5))
    assert first.training_hash == second.training_hash
