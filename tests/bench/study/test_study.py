import subprocess
import sys
import tomllib

import pytest
from support import ROOT, make_sensor_table, run_cli
from typer.testing import CliRunner

from clwfbench.bench import run
from clwfbench.bench.cli import app
from clwfbench.bench.study import catalog, plan, sweeps
from clwfbench.bench.study.loading import load_study
from clwfbench.bench.study.overrides import build_variants, parse_overrides
from clwfbench.bench.study.schema import StudyError
from clwfbench.bench.study.tasks import build_study_tasks
from clwfbench.datasets.core.errors import UserError
from clwfbench.datasets.registry import DATASETS
from clwfbench.methods.registry import BUILT_IN

DATA = '[[data]]\nname = "synthetic"\n'


def load_settings(name, *overrides):
    return {variant.label: variant.settings for variant in build_variants(load_study(name), parse_overrides(overrides))}


@pytest.mark.parametrize("name", catalog.STUDIES)
def test_built_in_studies_are_valid(name):
    assert list(load_settings(name)) == load_study(name).methods


def test_the_paper_study_has_the_published_recipes():
    settings = load_settings("paper")
    clwf = settings["clwf"]
    csdi = settings["csdi"]
    assert (clwf.network, clwf.steps, clwf.samples, clwf.batch) == ("paper", 15, 50, 64)
    assert (clwf.sigma_0, clwf.sigma_gamma, clwf.sigma_p, clwf.potential) == (0.1, 0.001, 0.1, "vae")
    assert (csdi.count_updates(4842), csdi.steps, load_study("paper").trials) == (60_600, 50, 5)


def test_a_setting_for_one_method_wins_over_one_for_all():
    settings = load_settings("paper", "clwf.steps=3", "steps=20", "updates=9")
    assert (settings["clwf"].steps, settings["csdi"].steps, settings["csdi"].count_updates(4842)) == (3, 20, 9)


def test_a_network_for_all_leaves_out_the_methods_that_lack_it():
    settings = load_settings("tables", "network=paper")
    assert [settings[name].network for name in ("clwf", "clwf-plus", "encoder")] == ["paper", "compact", "compact"]


def test_a_method_and_the_sweep_can_be_confined_to_some_data(tmp_path):
    make_sensor_table().to_csv(tmp_path / "mine.csv", index=False)
    text = f'methods = ["mean", "csdi"]\n{DATA}[[data]]\nfile = "mine.csv"\n[only]\nmean = ["mine"]\n'
    (tmp_path / "s.toml").write_text(text + '[sweep]\ndata = ["synthetic"]\nsteps = [2]')
    study = load_study(tmp_path / "s.toml")
    planned = plan.plan_evaluations(build_study_tasks(study, None), build_variants(study, {}), study, "cpu")
    assert [(e.task.dataset.name, e.variant.label, e.role) for e in planned] == [
        ("synthetic", "csdi", "main"),
        ("synthetic", "csdi", "sweep"),
        ("mine", "mean", "main"),
        ("mine", "csdi", "main"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'methods = ["mean"]\ntrails = 2\n{DATA}', "did you mean 'trials'"),
        (f'methods = ["clfw"]\n{DATA}', "did you mean 'clwf'"),
        (f'methods = ["clwf"]\n{DATA}[settings]\nupdate = 2', "did you mean 'updates'"),
        (f'methods = ["csdi"]\n{DATA}[method.csdi]\not = false', "csdi has no setting 'ot'"),
        (f'methods = ["csdi"]\n{DATA}[method.cdsi]\nsteps = 2', "did you mean 'csdi'"),
        (f'methods = ["csdi"]\n{DATA}[settings]\nsteps = 51', "steps.*50"),
        (f'methods = ["csdi"]\n{DATA}[sweep]\nsteps = [99]', "sweep of csdi"),
        (f'methods = ["mean"]\n{DATA}ratios = [10]', "ratios"),
        (f'methods = ["nowhere:Class"]\n{DATA}', "cannot load the method nowhere:Class"),
        ('methods = ["mean"]\n[[data]]\nname = "pm2.5"', "did you mean 'pm25'"),
        (f'methods = ["mean"]\n{DATA}[only]\nmean = ["pm25"]', "'pm25' is not among the study's data"),
        (f'methods = ["mean"]\n{DATA}[only]\nmeen = ["synthetic"]', "did you mean 'mean'"),
        (f'methods = ["mean"]\n{DATA}[settings]\nupdates = 2', "none of the methods has the setting 'updates'"),
        (f'methods = ["csdi"]\n{DATA}[settings]\nsampler = "ode"', "none of the methods takes sampler = 'ode'"),
        (f'methods = ["csdi"]\n{DATA}[settings]\nnetwork = "papr"', "did you mean 'paper'"),
        (f'methods = ["mean"]\n{DATA}[method."my:Class"]\nsteps = 2', "'my:Class', which is not among"),
        (f'methods = ["mean"]\n{DATA}[sweep]\nsteps = [2]', "none of the methods has the setting 'steps'"),
        (f'methods = ["csdi"]\n{DATA}[sweep]\nstep = [2]', "did you mean 'steps'"),
        (f'methods = ["csdi"]\n{DATA}[sweep]\nwidth = 8', "width.*list"),
        (f'methods = ["csdi"]\n{DATA}[sweep]\nmethods = ["csdi"]', "has no values"),
        (f'methods = ["csbi"]\n{DATA}[sweep]\nsteps = [2]', "reaches no method"),
        (f'methods = ["csdi", "mean"]\n{DATA}[sweep]\nmethods = ["csdi", "mean"]\nsteps = [2]', "names mean"),
        (f'methods = ["pypots:Saits"]\n{DATA}', "did you mean 'SAITS'"),
        (f'methods = ["pypots:SAITS"]\n{DATA}[method."pypots:SAITS"]\nlayers = 1', "did you mean 'n_layers'"),
        (f'methods = ["pypots:SAITS"]\n{DATA}[method."pypots:SAITS"]\nn_layers = "a"', "SAITS does not work with"),
        (f'methods = ["gpvae"]\n{DATA}[method.gpvae]\nkernel = "round"', "GPVAE does not work with"),
        (f'methods = ["mean"]\nscores = ["mae"]\n{DATA}', "module:function"),
        (f'methods = ["mean"]\nmetrics = ["a:b"]\n{DATA}', "did you mean 'scores'"),
        (f'methods = ["mean"]\n{DATA}[report]\nrefrence = "mean"', "report.refrence"),
        (f"methods = [5]\n{DATA}", "each must be a name or a class, got 5"),
        ("methods = [", "not valid TOML"),
    ],
)
def test_a_bad_study_is_rejected_by_cause_and_leaves_nothing(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text, "utf-8-sig")
    with pytest.raises(UserError, match=message):
        run(tmp_path / "s.toml", tmp_path / "out", device="cpu")
    assert not (tmp_path / "out").exists()


LARGE_GRID = "\n".join(f"{key} = {list(range(1, 31))}" for key in ("updates", "batch", "blocks", "steps"))


@pytest.mark.parametrize(
    ("method", "text", "message"),
    [
        ("mine", "[method.mine]\nuse = 5", "method.mine.use must be the name of a method, got 5"),
        ("csdi", f"[settings]\nupdates = {10**20}", f"got updates = {10**20}"),
        ("own_methods:Offset", f"[settings]\nsteps = {10**20}", f"steps must be at most 1,000,000,000, got {10**20}"),
        ("csdi", f"[sweep]\nupdates = [1, {10**20}]", f"updates must be at most 1,000,000,000, got {10**20}"),
        ("csdi", f"[sweep]\n{LARGE_GRID}", "[sweep] has 810,000 points for csdi"),
    ],
)
def test_a_study_past_the_limits_exits_with_status_2_before_any_data_is_read(tmp_path, method, text, message):
    (tmp_path / "s.toml").write_text(f'methods = ["{method}"]\n[[data]]\nfile = "absent.npz"\n{text}')
    result = CliRunner().invoke(app, ["run", str(tmp_path / "s.toml"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 2
    assert message in result.output


def test_a_dict_is_the_same_study_as_its_file():
    values = tomllib.loads(catalog.STUDIES["tables"].read_text("utf-8"))
    assert load_study(values | {"name": "tables"}, methods=["csdi"]) == load_study("tables", methods=["csdi"])


def test_what_a_file_says_of_methods_that_a_run_leaves_out_is_no_error():
    study = load_study("tables", methods=["csbi", "mean"])
    assert [variant.label for variant in build_variants(study, {})] == ["csbi", "mean"]
    with pytest.raises(StudyError, match="--set: none of the methods has the setting 'ot'"):
        build_variants(study, {"ot": False})


def test_a_sweep_logs_the_methods_that_it_leaves_out():
    study = load_study("steps", methods=["csdi", "csbi"])
    messages = []
    assert list(sweeps.expand_sweep(study, build_variants(study, {}), messages.append)) == ["csdi"]
    assert "leaves out csbi" in messages[0]


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run_cli("--version").stdout == f"clwfbench {project['version']}\n"
    assert f"\nversion: {project['version']}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_command_line_reports_an_error_without_a_traceback():
    process = run_cli("run", "dmeo")
    assert (process.returncode, process.stderr) == (
        2,
        "error: there is no study or file 'dmeo'; did you mean 'demo'?\n",
    )


def test_list_names_everything_and_imports_nothing_heavy():
    command = [sys.executable, "-P", "-X", "importtime", "-m", "clwfbench.bench.cli", "list"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in process.stdout for name in (*catalog.STUDIES, *DATASETS, *BUILT_IN))
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not imported & {"numpy", "pandas", "torch", "mlflow"}


def test_the_ablations_differ_from_their_baselines_in_one_thing():
    values = {variant.label: variant.values for variant in build_variants(load_study("ablations"), {})}
    shared = ("network", "guide", "width", "blocks", "updates", "batch", "rate", "optimiser", "schedule")
    assert (
        len({tuple(values[label][key] for key in shared) for label in ("clwf-plus", "clwf-guided", "csdi-guided")}) == 1
    )
    assert values["clwf-64-no-ot"] == values["clwf-64"] | {"ot": False, "batch": 64}
    bridge = values["csbi"]
    assert values["csbi-warm-up"]["updates"] == bridge["updates"] - bridge["stages"] * (bridge["updates"] // 40)
