"""The wheel, and what earlier releases stored."""

import shutil
import zipfile

import pytest
import torch

import sfp
from sfp.cli.commands import main
from sfp.store.freshness import is_finished
from tests.helpers import ROOT, run_command

STORED = ROOT / "tests" / "stored" / "format1"


def test_the_wheel_carries_the_workflow(tmp_path):
    run_command("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("sfp_ood-*.whl"))).extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run_command(
        "python", "-c", "import sfp; print(sfp)", cwd=tmp_path, env=env
    )
    run_command("python", "-m", "sfp", "init", "new", cwd=tmp_path, env=env)
    assert "rule train:" in run_command("snakemake", "quick", "-n", cwd=tmp_path / "new", env=env)
    assert (tmp_path / "new/slurm/config.yaml").exists()
    assert (tmp_path / "site/sfp/report/templates/report.html.j2").exists()


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="Choose a new folder"):
        main(["init", str(tmp_path)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_format_1_opens_whole():
    data, run = sfp.load_dataset(STORED / "data/toy"), sfp.load_run(next(STORED.glob("runs/*")))
    assert data.images.shape == (24, 3, 8, 8) and data.meta.attributes == ["r", "g", "b"]
    assert is_finished(run.spec, STORED), "the run's name changed, so users would retrain it"
    assert all(len(run.table(name)) for name in ("history", "trace", "channels"))
    stored = run.table("predictions")
    for model in map(sfp.load_model, (run.folder, STORED / "export")):
        logits = model.network(model.prepare(torch.tensor(data.images[stored["row"]])))
        losses = torch.nn.functional.cross_entropy(
            logits, torch.tensor(stored["label"]), reduction="none"
        )
        assert losses.tolist() == pytest.approx(stored["loss"].tolist(), abs=1e-4)


def test_a_newer_format_is_refused(tmp_path):
    meta = shutil.copytree(STORED / "data/toy", tmp_path / "toy") / "meta.json"
    meta.write_text(meta.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(sfp.UserError, match="Upgrade sfp"):
        sfp.load_dataset(meta.parent)
