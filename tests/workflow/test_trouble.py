"""The real Snakemake when something goes wrong."""

import subprocess
import time

import psutil
import pytest
import torch

import sfp
from tests import miniatures
from tests.helpers import ENV

pytestmark = pytest.mark.slow
TINY = {"methods": ["ERM"], "seeds": [0], "train": {"steps": 2, "batch_size": 8, "evaluations": 1}}


def wait_for(condition, seconds=120):
    """Return what `condition` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def test_a_rehearsal_with_no_data_says_so_at_once(project):
    said = project.snakemake("authors.rehearsal", ok=False)
    assert "nothing of authors.rehearsal can run" in said and "mnist" in said


def test_the_data_target_trains_nothing_and_names_a_missing_column(project):
    miniatures.save(
        {f"{n % 2}/{n}.jpg": miniatures.picture(n // 3) for n in range(30)}, project.folder / "raw"
    )
    project.add_rules(
        'rule mine:\n input: "raw"\n output: dataset("mine")\n'
        ' shell: "{SFP} pack {input} {output} --size 8"'
    )
    figures = {"f": {"kind": "bars", "experiments": ["e"], "by": "side"}}
    project.only(
        s={
            "experiments": {"e": TINY | {"dataset": "mine", "methods": ["ERM", "IRM"]}},
            "figures": figures,
        }
    )
    output = project.snakemake("s.data", "--keep-going", ok=False)
    assert "IRM needs the column 'env'" in output and "'f' needs the column 'attribute'" in output
    assert not (project.results / "runs").exists()
    card = next(project.results.glob("cards/mine-*/card.md")).read_text()
    assert "No image is in more than one split" in card, "each picture has three copies"
    assert "| all | 18 | 6 | 6 |" in card


@pytest.mark.skipif(torch.cuda.is_available(), reason="bit for bit is for CPUs")
def test_killing_snakemake_and_restarting_beside_its_live_job_corrupts_nothing(project, tmp_path):
    train = {"steps": 300, "batch_size": 16, "evaluations": 1}
    project.only(s={"experiments": {"e": TINY | {"dataset": "fcmnist_5k", "train": train}}})
    project.edit({"compute": {"checkpoint_seconds": 0}})

    def launch(*options):
        with (tmp_path / "log").open("w") as log:
            command = ["snakemake", "s.e", "--cores", "1", *options]
            return subprocess.Popen(command, cwd=project.folder, env=ENV, stdout=log, stderr=log)

    first = launch()
    folder = wait_for(lambda: next(project.results.glob("runs/*/progress.json"), None)).parent
    jobs = psutil.Process(first.pid).children(recursive=True)
    for job in jobs:  # held still, so that the restart is sure to find it alive
        job.suspend()
    try:
        first.kill()
        first.wait()
        assert "1 running" in project.run("sfp", "status")
        project.snakemake("--unlock")
        second = launch("--rerun-incomplete")
        wait_for(lambda: "waiting for it" in (tmp_path / "log").read_text())
    finally:
        for job in jobs:
            job.resume()
    assert second.wait() == 0
    run = sfp.load_run(folder)
    assert (folder / "train.log").read_text().count("started on") == 1
    whole = sfp.train_spec(run.spec, project.results / "data" / run.spec.data, tmp_path)
    assert whole.provenance["result"] == run.provenance["result"]
