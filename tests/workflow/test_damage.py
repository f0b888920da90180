"""Any file under results/ is deleted, cut or zeroed: the numbers stand, or it is refused by name.

CI tries one file of each kind. `make faults` tries every file.
"""

import os
import random
import re
import shutil
import subprocess

import pytest

from tests import miniatures
from tests.helpers import ENV
from tests.projects import Project

SUMMARY = "results/s/summary.csv"
STUDY = """
experiments:
  e:
    dataset: mine
    methods: [ERM]
    seeds: [0]
    model: {backbone: tiny_vit, frozen: true}
    train: {steps: 10, batch_size: 16, evaluations: 1, image_size: stored}
"""
# One of each kind: a dataset, features, weights, axes, a run, a job, and what is made from runs.
KINDS = (
    "data/*/images.npy features/*/features.npy weights/backbone-* weights/axes-* "
    "runs/*/predictions.csv runs/*/provenance.json jobs/train/dense*.json s/experiments/e/runs.csv"
).split()
DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(
        path.read_bytes()[: path.stat().st_size // 2].ljust(path.stat().st_size, b"\0")
    ),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, backbones):
    project = Project(tmp_path_factory.mktemp("damage") / "project")
    pictures = {f"{n % 2}/{n}.jpg": miniatures.picture(n) for n in range(100)}
    miniatures.save(pictures, project.folder / "raw")
    project.add_rules(
        'rule mine:\n input: "raw"\n output: dataset("mine")\n'
        ' shell: "{SFP} pack {input} {output} --size 16"'
    )
    project.add_study("s", STUDY)
    project.edit({"data_dir": str(backbones)})
    project.snakemake(SUMMARY)
    return project


def test_every_outcome_is_the_undamaged_numbers_or_a_clear_refusal(finished, tmp_path):
    rng, wanted = random.Random(os.environ.get("SFP_TEST_SEED", 0)), finished.folder / SUMMARY
    files = [min(finished.results.glob(kind)) for kind in KINDS]
    if os.environ.get("SFP_TEST_EVERY_FILE"):
        files = [path for path in sorted(finished.results.rglob("*")) if path.is_file()]
    faults = []
    for number, file in enumerate(files):
        name, how = file.relative_to(finished.folder), rng.choice(list(DAMAGES))
        folder = shutil.copytree(finished.folder, tmp_path / str(number))
        DAMAGES[how](folder / name)
        done = subprocess.run(
            ["snakemake", "--cores", "2", SUMMARY],
            cwd=folder,
            env=ENV,
            text=True,
            capture_output=True,
        )
        said = done.stdout + done.stderr
        if done.returncode:
            is_sound = (
                re.search(rf"error: .*{re.escape(name.name)}", said) and "Traceback" not in said
            )
        else:
            is_sound = (folder / SUMMARY).read_bytes() == wanted.read_bytes()
        print(f"{name} {how}: {'refused' if done.returncode else 'finished'}", flush=True)
        faults += [] if is_sound else [f"{name} {how}: {said[-700:]}"]
    assert not faults, "\n".join(faults)
