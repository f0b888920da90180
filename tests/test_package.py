"""The wheel, and the projects that it makes."""

import zipfile

import pytest

from sfp.cli.commands import main
from tests.helpers import ROOT, run_command


@pytest.mark.slow
def test_the_wheel_carries_the_workflow(tmp_path):
    run_command("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("sfp_ood-*.whl"))).extractall(site)
    env = {"PYTHONPATH": str(site)}
    imported = run_command("python", "-c", "import sfp; print(sfp)", cwd=tmp_path, env=env)
    assert str(site) in imported

    run_command("python", "-m", "sfp", "init", "new", cwd=tmp_path, env=env)
    assert "rule train:" in run_command("snakemake", "quick", "-n", cwd=tmp_path / "new", env=env)
    assert (tmp_path / "new/slurm/config.yaml").exists()
    assert (site / "sfp/report/templates/report.html.j2").exists()


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="Choose a new folder"):
        main(["init", str(tmp_path)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
