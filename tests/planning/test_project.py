"""How a project's files become one config."""

import json
import shutil

import pytest

from sfp import UserError
from sfp.core.files import digest
from sfp.planning import project as module
from sfp.planning.project import read_plan
from sfp.planning.yaml_files import read_yaml
from sfp.report.results import Results
from tests.helpers import ROOT

RELEASE = ROOT / "tests/stored/release"
STUDIES = sorted(path.stem for path in (ROOT / "studies").iterdir())


def run_names(plan, study, experiment):
    names = {}
    for trial in plan.trials(study, experiment):
        names.setdefault(trial.method, []).extend(run.name for run in trial.runs)
    return names


def test_released_run_names_stay():
    """But for the runs on the two datasets whose builders were wrong, and full-batch IRM."""
    plan = read_plan(RELEASE / "project")
    for key, methods in json.loads((RELEASE / "run_names.json").read_text()).items():
        found = {name: digest(runs) for name, runs in run_names(plan, *key.split(".")).items()}
        corrected = key in ("paper.waterbirds", "paper.scene_object", "paper.scene_ceiling")
        renamed = {name for name in found if found[name] != methods[name]}
        assert found.keys() == methods.keys(), key
        if key.endswith(".irm_control"):
            assert renamed == {"IRM"}, key
        else:
            assert bool(renamed) == corrected, key


def test_the_shipped_studies_keep_every_released_target_and_their_cpu_runs():
    """SFP now names the update form, and its released runs stand as SFP-penalty."""
    plan = read_plan(ROOT)
    for key, methods in json.loads((RELEASE / "run_names.json").read_text()).items():
        found = run_names(plan, *key.split("."))
        for name, runs in found.items() if key.startswith(("digits", "photos", "tuning")) else ():
            if not runs[0].startswith("sfp_update"):
                corrected = (key, name) == ("digits.irm_control", "IRM")
                assert (digest(runs) == methods[name.replace("-penalty", "")]) != corrected, key


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("results/reference/*/experiments/*")), ids=lambda path: path.name
)
def test_reference_results_are_of_the_shipped_studies(folder):
    plan, names = read_plan(ROOT), (folder.parent.parent.name, folder.name)
    runs, planned = Results(folder).runs, run_names(plan, *names)
    if plan.searches(*names):  # every point was tried on one seed, and the winner on the others
        tried = {trial.search_run.name for trial in plan.trials(*names)}
        final = runs[~runs["run"].isin(tried)]
        assert tried <= set(runs["run"]) and set(final["method"]) == set(planned)
        assert all(row.run in planned[row.method] for row in final.itertuples())
    else:
        assert runs.groupby("method")["run"].agg(list).to_dict() == planned


@pytest.mark.parametrize("deleted", STUDIES)
def test_deleting_a_study_that_nothing_extends_breaks_nothing(tmp_path, monkeypatch, deleted):
    shutil.copytree(ROOT / "studies", tmp_path / "studies")
    (tmp_path / "studies" / f"{deleted}.yaml").unlink()
    monkeypatch.setattr(module, "ROOT", tmp_path)
    left = [study for study in STUDIES if study != deleted]
    (tmp_path / "config.yaml").write_text(f"default_study: {left[0]}")
    if any(f"extends: {deleted}." in path.read_text() for path in tmp_path.glob("studies/*")):
        with pytest.raises(UserError, match=f"extends: unknown .* '{deleted}"):
            read_plan(tmp_path)
        return
    plan = read_plan(tmp_path)
    for study in left:
        plan.check_datasets(study, [])
        plan.check(study)
    assert sorted(plan.config.studies) == left


def test_the_site_is_described_in_one_screen_or_two():
    assert len((ROOT / "config.yaml").read_text().splitlines()) <= 90
    assert not {"studies", "datasets", "methods"} & set(read_yaml(ROOT / "config.yaml"))


def test_a_whole_study_in_the_config_wins_and_a_part_of_one_adjusts(project):
    project.edit({"studies": {"example": {"experiments": {"first": {"seeds": [7]}}}}})
    first = project.plan.experiment("example", "first")
    assert (first.seeds, first.dataset) == ((7,), "colored_digits")
    project.only(example={"experiments": {"other": {"extends": "quick.fcmnist"}}})
    assert list(project.plan.config.studies["example"].experiments) == ["other"]


def test_two_files_may_not_give_one_name_two_meanings(project):
    project.add_study("more", "datasets: {colored_digits: {builder: rotated_mnist}}")
    with pytest.raises(UserError, match=r"example.yaml and .*more.yaml both define"):
        _ = project.plan


def test_a_new_project_holds_none_of_our_code_and_builds_its_own_study(project):
    files = [str(path.relative_to(project.folder)) for path in project.folder.rglob("*.*")]
    assert not [name for name in files if name.endswith((".py", ".smk"))]
    rules, runs = project.planned()
    assert len(runs) == 12 and not rules["fetch"]
