import subprocess
import sys

import pytest

from clwfbench.datasets import registry
from clwfbench.datasets.core.errors import DataError
from clwfbench.datasets.registry import UserPattern


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("pm25", None, []), [("file", None)]),
        (("pm25", None, [0.2, 0.2, 0.3]), [("point", 0.2), ("point", 0.3)]),
        ((None, None, []), [("point", 0.1)]),
        (("weather", "mnar", []), [("mnar", 0.1)]),
        (("weather", None, []), [("point", 0.125), ("point", 0.25), ("point", 0.375), ("point", 0.5)]),
        (("italy-air", "tsi-block", []), [("tsi-block", 0.5)]),
    ],
)
def test_defaults_complete_the_pattern_and_ratios(arguments, expected):
    assert registry.resolve_masks(*arguments) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ETTm1", None, []), "did you mean 'ettm1'"),
        (("", None, []), "unknown data set"),
        ((None, "blok", []), "did you mean 'block'"),
        ((None, "historical", []), "is named 'borrowed'"),
        ((None, "file", []), "for pm25 only"),
        (("pm25", "file", [0.1]), "takes no ratio"),
        (("pedestrian", "tsi-block", []), "for beijing-air, italy-air, etth1-tsi only"),
        (("pedestrian", "tsi-point", [0.3]), "only the ratios 0.1, 0.5, 0.9"),
        ((None, "point", [10]), "between 0 and 1"),
        ((None, UserPattern("point", print), []), "name of a built-in pattern"),
    ],
)
def test_an_invalid_dataset_pattern_or_ratio_is_named(arguments, message):
    with pytest.raises(DataError, match=message):
        registry.resolve_masks(*arguments)


def test_the_registry_imports_nothing_heavy():
    code = "import sys, clwfbench.datasets.registry; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == "set()"
