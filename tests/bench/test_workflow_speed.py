"""The benchmark of repeated runs calls the same thing through both interfaces, on valid generated results."""

from support import invoke_cli

from clwfbench import bench
from clwfbench.bench.publishing.loading import load_results
from clwfbench.bench.speed.workflow import Invocation, generate_results


def test_the_command_and_the_python_call_are_equivalent(tmp_path, small_study, in_process):
    options = {
        "out": str(tmp_path),
        "methods": ["own_methods:Noisy", "mean"],
        "settings": {"samples": 2},
        "report": False,
    }
    invocation = Invocation("run", small_study, options)
    words = invocation.build_command("command")
    assert invoke_cli(*words[words.index("run") :]).exit_code == 0
    call = invocation.build_command("python")[-1].partition("; ")[2]
    assert list(eval(call, {"bench": bench}).jobs["cached"]) == [1, 1]


def test_generated_results_have_every_method_on_every_task(tmp_path, in_process):
    generate_results(tmp_path, 3, 2)
    rows = load_results([tmp_path])[0]
    assert rows.groupby("method")["ratio"].nunique().to_dict() == {"kriging": 2, "method-1": 2, "method-2": 2}
    assert rows["mae"].nunique() == 6
