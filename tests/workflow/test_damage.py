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

pytestmark = pytest.mark.slow

SUMMARY = "results/s/summary.csv"
RULE = """rule mine:
    input: "raw"
    output: dataset("mine")
    shell: "{SFP} pack {input:q} {output:q} --size 16"
"""
STUDY = """
experiments:
  e:
    dataset: mine
    methods: [ERM]
    seeds: [0]
    model: {backbone: tiny_vit, frozen: true}
    train: {steps: 10, batch_size: 16, evaluations: 1, image_size: stored}
"""
ONE_OF_EACH_KIND = [
    "data/*/images.npy",
    "features/*/features.npy",
    "weights/backbone-*",
    "weights/axes-*",
    "runs/*/predictions.csv",
    "runs/*/provenance.json",
    "jobs/train/dense*.json",
    "s/experiments/e/runs.csv",
]


def delete(path):
    path.unlink()


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def zero(path):
    """Zero the second half of a file, as a broken copy that had reserved its space leaves it."""
    size = path.stat().st_size
    cut(path)
    os.truncate(path, size)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, backbones):
    project = Project(tmp_path_factory.mktemp("damage") / "project")
    pictures = {f"{n % 2}/{n}.jpg": miniatures.picture(n) for n in range(100)}
    miniatures.save(pictures, project.folder / "raw")
    project.add_rules(RULE)
    project.add_study("s", STUDY)
    project.edit({"data_dir": str(backbones)})
    project.snakemake(SUMMARY)
    return project


def files_to_damage(project):
    if os.environ.get("SFP_TEST_EVERY_FILE"):
        return [path for path in sorted(project.results.rglob("*")) if path.is_file()]
    return [min(project.results.glob(pattern)) for pattern in ONE_OF_EACH_KIND]


def test_every_outcome_is_the_undamaged_numbers_or_a_clear_refusal(finished, tmp_path):
    rng = random.Random(os.environ.get("SFP_TEST_SEED", 0))
    undamaged = (finished.folder / SUMMARY).read_bytes()
    faults = []
    for number, file in enumerate(files_to_damage(finished)):
        folder = shutil.copytree(finished.folder, tmp_path / str(number))
        name = file.relative_to(finished.folder)
        damage = rng.choice([delete, cut, zero])
        damage(folder / name)

        command = ["snakemake", "--cores", "2", SUMMARY]
        launch = subprocess.run(command, cwd=folder, env=ENV, text=True, capture_output=True)
        said = launch.stdout + launch.stderr
        if launch.returncode:
            names_the_file = re.search(rf"error: .*{re.escape(name.name)}", said)
            is_sound = names_the_file and "Traceback" not in said
        else:
            is_sound = (folder / SUMMARY).read_bytes() == undamaged
        print(f"{name}, {damage.__name__}: {'refused' if launch.returncode else 'finished'}")
        if not is_sound:
            faults.append(f"{name}, {damage.__name__}: {said[-700:]}")
    assert not faults, "\n".join(faults)
