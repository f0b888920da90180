"""The real Snakemake on the quick study, shortened."""

import shutil

import pandas as pd
import pytest
import yaml

from tests.projects import Project
from tests.test_docs import blocks

SHORT = {
    "seeds": [0, 1],
    "methods": ["ERM", "MRM", "SFP"],
    "train": {"steps": 20, "batch_size": 32, "evaluations": 2},
    "search": None,  # test_search.py has that
    "sweep": None,
    "settings": None,
}


def experiment(**changes):
    return {"studies": {"quick": {"experiments": {"fcmnist": changes}}}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("quick") / "my project")
    project.edit(experiment(**SHORT) | {"default_study": "quick"})
    project.output = project.run("bash", "-ec", blocks("reproduce.md", "sh")[0])
    return project


@pytest.fixture
def again(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "copy"))


def test_one_command_gives_figures_tables_and_a_summary(finished):
    out = finished.results / "quick"
    for name in ("samples", "accuracy", "domains", "saliency", "sensitivity"):
        assert all(
            (out / "figures" / f"{name}.{kind}").stat().st_size for kind in ("pdf", "png", "csv")
        )
    assert all((out / "tables" / f"results.{kind}").exists() for kind in ("tex", "md", "csv"))
    assert (
        "31% channels" in finished.output and "Figures: results/quick/figures/" in finished.output
    )
    assert "8 of 8 runs to train" in finished.output and len(finished.output.splitlines()) < 70
    assert len(list(finished.results.glob("jobs/train/*.train"))) == 1
    assert "No tuning in this experiment" in finished.output
    assert finished.sfp("status").startswith("quick: 8 done, 0 diverged, 0 running")


def test_the_summary_and_figures_agree_with_the_stored_predictions(finished):
    out = finished.results / "quick"
    runs = pd.read_csv(out / "runs.csv").query("method == 'SFP'")
    tests = [
        pd.read_csv(finished.results / "runs" / run / "predictions.csv").query("split == 'test'")
        for run in runs["run"]
    ]
    wanted = sum(100 * (test["label"] == test["predicted"]).mean() for test in tests) / 2
    for file, rows in (
        ("summary.csv", "metric == 'accuracy'"),
        ("figures/accuracy.csv", "x == x.max()"),
        ("figures/domains.csv", "split == 'test'"),
        ("tables/results.csv", "seeds == 2"),
    ):
        assert pd.read_csv(out / file).query(f"method == 'SFP' and {rows}")[
            "mean"
        ].item() == pytest.approx(wanted)


@pytest.mark.slow
def test_running_again_does_nothing(again):
    assert "Nothing to be done" in again.snakemake("quick")


@pytest.mark.slow
def test_a_new_seed_trains_only_itself(again):
    again.edit(experiment(seeds=[0, 1, 7]))
    assert again.planned("quick")[1] == [
        "dense-erm-s7",
        "mask_search-erm-s7",
        "mrm-erm-s7",
        "sfp_cut-erm-s7",
    ]


@pytest.mark.slow
def test_a_changed_eta_retrains_only_sfp(again):
    again.edit({"methods": {"SFP": {"structure": {"eta": 0.5}}}})
    assert again.planned("quick")[1] == ["sfp_cut-erm-s0", "sfp_cut-erm-s1"]


@pytest.mark.slow
def test_mrm_reuses_the_erm_run(again):
    again.edit(experiment(methods=["MRM"], settings={"MRM": {"structure": {"alpha": 1e-3}}}))
    again.edit({"studies": {"quick": {"figures": {"saliency": {"methods": ["MRM"]}}}}})
    assert again.planned("quick")[1] == [
        "mask_search-erm-s0",
        "mask_search-erm-s1",
        "mrm-erm-s0",
        "mrm-erm-s1",
    ]


@pytest.mark.slow
def test_a_change_of_style_or_resources_trains_nothing(again):
    again.edit(
        {"style": {"font_size": 9}, "compute": {"threads": 2}, "cluster": {"partition": "p"}}
    )
    assert again.planned("quick") == (
        {"figure": 5, "table": 1, "summary": 1, "report": 1, "quick": 1},
        [],
    )


@pytest.mark.slow
def test_a_deleted_run_is_trained_again(again):
    shutil.rmtree(next((again.results / "runs").glob("sfp_cut-erm-s1-*")))
    shutil.rmtree(next((again.results / "runs").glob("mask_search-erm-s0-*")))
    assert again.planned("quick")[1] == ["mask_search-erm-s0", "mrm-erm-s0", "sfp_cut-erm-s1"]


@pytest.mark.slow
def test_fewer_seeds_update_the_summary(again):
    again.edit(experiment(seeds=[0]))
    again.snakemake("results/quick/summary.csv")
    summary = pd.read_csv(again.results / "quick" / "summary.csv").query("metric == 'accuracy'")
    assert set(summary["seeds"]) == {1} and summary["ci_low"].isna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"dataset": "fcmnist_5"},
            "fcmnist.dataset: unknown dataset 'fcmnist_5'; did you mean 'fcmnist_5k'?",
        ),
        ({"seed": [0]}, "unknown key 'seed'; did you mean 'seeds'?"),
    ],
)
@pytest.mark.slow
def test_a_mistake_fails_in_one_message_even_beside_old_figures(again, changes, message):
    (again.folder / "mistake.yaml").write_text(yaml.safe_dump(experiment(**changes)))
    for target in ("quick", "results/quick/figures/accuracy.pdf"):
        output = again.snakemake(target, "--configfile", "mistake.yaml", ok=False)
        assert message in output.splitlines()[-1] and "Traceback" not in output


@pytest.mark.slow
def test_the_partial_target_trains_nothing_and_marks_what_is_missing(again):
    again.edit(experiment(methods=["ERM", "SFP", "DRO"]))
    before = sorted((again.results / "runs").iterdir())
    again.snakemake("quick.partial")
    assert sorted((again.results / "runs").iterdir()) == before
    out = again.results / "quick" / "partial"
    assert "| DRO | missing |" in (out / "tables" / "results.md").read_text()
    assert "Runs not finished: DRO 2" in (out / "report.html").read_text()
    assert set(pd.read_csv(out / "figures" / "accuracy.csv")["method"]) == {"ERM", "SFP"}


@pytest.mark.slow
def test_reference_results_redraw_without_data_or_runs(again, project):
    again.snakemake("quick.reference")
    shutil.copytree(again.results / "reference", project.results / "reference")
    project.snakemake("redraw")
    for name in (
        "summary.csv",
        "figures/saliency.csv",
        "figures/accuracy.png",
        "tables/results.tex",
    ):
        redrawn = project.results / "redrawn" / "quick" / name
        assert redrawn.read_bytes() == (again.results / "quick" / name).read_bytes()
    assert not (project.results / "data").exists()
