"""`sfp doctor`. tests/workflow/test_slurm.py runs it on a real Slurm."""

import pytest

from sfp.cli import main
from sfp.doctor import methods, site, slurm, timing
from sfp.planning.costs import Costs
from sfp.planning.slurm import commands
from sfp.specs.site import Cluster
from sfp.training.loop import Trainer


@pytest.fixture(autouse=True)
def quick_and_without_slurm(monkeypatch):
    monkeypatch.setattr(timing, "TIMING_SECONDS", 0.1)
    monkeypatch.setattr(slurm.shutil, "which", lambda name: None)


def says_on_failing(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    with pytest.raises(SystemExit):
        main(["doctor"])
    return capsys.readouterr().out


@pytest.mark.slow
def test_every_method_is_tried_and_estimates_use_what_was_measured(project):
    said = project.sfp("doctor")
    assert "FAIL" not in said
    assert said.count("resumes exactly") >= 20
    for name in methods.built_in_methods():
        assert f"{name}: trains, and resumes exactly" in said or f"{name}: fits" in said

    run = next(iter(project.plan.runs("example").values()))
    costs = Costs(project.plan, project.results)
    per_image = costs.measured[costs.model_key(run)]["seconds_per_image"]
    assert costs.seconds(run) == pytest.approx(per_image * (300 * 128 + 500))  # a search's run


@pytest.mark.slow
def test_it_can_fail(project, monkeypatch, capsys):
    restore = Trainer.restore

    def without_momentum(self, state, steps):
        restore(self, {key: state[key] for key in state if "optimizer" not in key}, steps)

    monkeypatch.setattr(Trainer, "restore", without_momentum)
    monkeypatch.setattr(methods, "built_in_methods", lambda: {"ERM": {}})
    project.edit({"studies": {"example": {"experiments": {"first": {"dataset": "waterbirds"}}}}})
    said = says_on_failing(project, monkeypatch, capsys)
    assert "FAIL  ERM: a resumed run" in said and "FAIL  source waterbirds" in said


def test_a_dangling_link_is_named(project, monkeypatch, capsys):
    project.results.symlink_to("purged")
    assert "FAIL  results is a link to" in says_on_failing(project, monkeypatch, capsys)


@pytest.mark.parametrize(("seconds", "level"), [(None, "ok"), (60, "note"), (600, "ok")])
def test_checkpoints_that_would_burden_the_file_system_are_noted(project, seconds, level):
    experiment = {"dataset": "fcmnist_5k", "methods": ["ERM"], "model": {"name": "resnet50"}}
    project.only(s={"experiments": {"e": experiment | {"train": {"steps": 10}}}})
    project.edit({"compute": {"checkpoint_seconds": seconds}})
    project.results.mkdir(exist_ok=True)
    _, checkpoints = site.check_disk(project.plan, "s", project.results)
    assert checkpoints.level == level


@pytest.mark.parametrize(
    ("refusal", "limit", "levels"),
    [
        (None, "", ["ok", "ok", "ok"]),
        (None, "1", ["ok", "ok", "note"]),
        (None, "0", ["ok", "ok", "FAIL"]),
        ("QOSMaxSubmitJobPerUserLimit", "5", ["note", "note", "ok"]),
        ("Invalid qos specification", "", ["FAIL", "FAIL", "ok"]),
        ("Unable to contact slurm controller", "", ["note"]),
    ],
)
def test_only_what_would_stop_a_launch_on_slurm_fails(monkeypatch, refusal, limit, levels):
    def sbatch(*_):
        if refusal:
            raise commands.Refused(refusal)

    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(commands, "sbatch", sbatch)
    monkeypatch.setattr(slurm, "ask", lambda *command: limit)
    assert [finding.level for finding in slurm.check_slurm(Cluster())] == levels


def test_a_lock_that_was_left_is_noted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not list(slurm.check_earlier_launch(Cluster(), tmp_path))
    (tmp_path / ".snakemake/locks").mkdir(parents=True)
    (tmp_path / ".snakemake/locks/0.output.lock").touch()
    (finding,) = slurm.check_earlier_launch(Cluster(), tmp_path)
    assert "snakemake --unlock" in finding.text
