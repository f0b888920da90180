import pytest

from sfp.cli import main
from sfp.doctor import device, site
from sfp.planning.costs import Costs
from sfp.training.loop import Trainer


@pytest.fixture(autouse=True)
def quick_and_without_slurm(monkeypatch):
    monkeypatch.setattr(device, "TIMING_SECONDS", 0.1)
    monkeypatch.setattr(site.shutil, "which", lambda name: None)


def test_every_method_is_tried_and_estimates_use_what_was_measured(project):
    said = project.sfp("doctor")
    assert "FAIL" not in said and said.count("resumes exactly") == 20
    run = next(iter(project.plan.runs("example").values()))
    costs = Costs(project.plan, project.results)
    per_image = costs.measured[costs.model_key(run)]["seconds_per_image"]
    assert costs.seconds(run) == pytest.approx(per_image * (300 * 128 + 500))  # a search's run


def test_it_can_fail(project, monkeypatch, capsys):
    restore = Trainer.restore

    def without_momentum(self, state, steps):
        restore(self, {key: state[key] for key in state if "optimizer" not in key}, steps)

    monkeypatch.setattr(Trainer, "restore", without_momentum)
    monkeypatch.setattr(device, "shipped", lambda: {"methods": {"ERM": {}}})
    project.edit({"studies": {"example": {"experiments": {"first": {"dataset": "waterbirds"}}}}})
    monkeypatch.chdir(project.folder)
    with pytest.raises(SystemExit):
        main(["doctor"])
    said = capsys.readouterr().out
    assert "FAIL  ERM: a resumed run" in said and "FAIL  source waterbirds" in said
