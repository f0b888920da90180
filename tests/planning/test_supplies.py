"""A source or weights that cannot be had leave out their own experiments, and no others."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sfp.core.errors import UserError
from sfp.planning.plan import Plan
from sfp.planning.targets import targets_of
from tests import miniatures
from tests.dags import ask, launch_of

STUDY = """
experiments:
  here: &here {dataset: fcmnist_5k, methods: [ERM], seeds: [0], train: {steps: 2}}
  photos: {<<: *here, dataset: pacs, holdout: [sketch]}
figures:
  digits: {kind: bars, experiments: [here]}
  sketches: {kind: bars, experiments: [photos]}
"""


@pytest.fixture
def project(project, monkeypatch):
    project.add_study("s", STUDY)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return project


@pytest.fixture
def served(project, tmp_path, monkeypatch):
    """An empty folder on a loopback server, from which alone the project may download PACS."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/PACS.zip"
        project.edit({"download": True, "sources": {"pacs": address}})
        yield folder
        server.shutdown()


def datasets_in(files):
    return {path.split("/")[2].split("-")[0] for path in files if path.startswith("results/data/")}


def test_a_failed_download_leaves_out_its_experiment_until_a_launch_gets_it(
    project, served, capsys
):
    launch = launch_of(project.plan, is_launch=True)
    files = ask(launch, "s")
    said = capsys.readouterr().err
    assert said.index("GPU-hours") < said.index("pacs cannot be had") < said.index("HTTP 404")
    assert len(datasets_in(files)) == 1
    assert "results/s/figures/sketches.png" in files
    (frozen,) = project.results.glob("jobs/plan-*.json")
    assert Plan.thaw(frozen).trained("s") == ["here"]

    miniatures.save(miniatures.pacs(), served / "PACS.zip")
    launch = launch_of(project.plan, is_launch=True)
    assert len(datasets_in(ask(launch, "s"))) == 2
    assert not launch.plan.unavailable


def test_a_figure_fetches_only_its_own_source(project, capsys):
    ask(launch_of(project.plan, is_launch=True), "s.digits")
    assert "pacs" not in capsys.readouterr().err


def test_a_figure_is_drawn_with_nothing_but_an_experiment_is_refused(project, capsys):
    launch = launch_of(project.plan, is_launch=True)
    assert "results/s/figures/sketches.png" in ask(launch, "s.sketches")
    assert "Put PACS.zip" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"nothing of s\.photos can run:\s+pacs"):
        ask(launch, "s.photos")


@pytest.mark.parametrize("target", ["s", "s.data", "s.rehearsal"])
def test_a_study_of_which_nothing_can_run_is_refused(project, target):
    project.edit({"studies": {"s": {"experiments": {"here": {"left_out": "not today"}}}}})
    with pytest.raises(UserError, match=r"can run:\s+not today\s+pacs"):
        ask(launch_of(project.plan, is_launch=True), target)


def test_weights_that_cannot_be_had_leave_out_their_experiment(project):
    model = {"name": "resnet18", "pretrained": "resnet18.unknown"}
    tuned = {"dataset": "fcmnist_5k", "methods": ["ERM"], "model": model, "train": {"steps": 2}}
    project.add_study("s", STUDY.replace("figures:", f"  tuned: {tuned}\nfigures:"))
    launch = launch_of(project.plan, is_launch=True)
    files = ask(launch, "s")
    assert launch.plan.unavailable == {"pacs", "resnet18.unknown"}
    assert len([path for path in files if path.endswith(".train")]) == 1


def test_results_are_not_replaced_by_a_gap_when_their_source_has_gone(project):
    runs = project.results / "s/experiments/photos/runs.csv"
    runs.parent.mkdir(parents=True)
    jobs = launch_of(project.plan, is_launch=True).jobs
    runs.write_text("method,status\nERM,missing\n")
    assert jobs.collect_inputs("s", "photos") == ["results/s/checks/photos"]
    runs.write_text("method,status\nERM,done\n")
    with pytest.raises(UserError, match=r"s\.photos has results, but pacs"):
        jobs.collect_inputs("s", "photos")


def test_a_misspelt_data_dir_is_an_error_and_no_gap(project):
    project.edit({"data_dir": "nowhere"})
    with pytest.raises(UserError, match="nowhere does not exist"):
        ask(launch_of(project.plan, is_launch=True), "s")


def test_a_dry_run_fetches_nothing_and_names_what_a_launch_will_lack(project, capsys):
    assert len(datasets_in(ask(launch_of(project.plan), "s"))) == 2
    assert "download is false, and data_dir lacks pacs" in capsys.readouterr().err
    assert not project.results.exists()


def test_without_a_gpu_the_paper_is_not_started_unless_it_is_named(project):
    launch = launch_of(project.plan, is_launch=True)
    with pytest.raises(UserError, match=r"(?s)snakemake paper_cpu.*Nothing was started"):
        launch.ask_for_default(targets_of(launch.plan.config)["paper"])
    assert not project.results.exists()
