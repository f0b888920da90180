"""`sfp init`: a project folder, which holds the user's choices and none of our code."""

import shutil
from pathlib import Path

from sfp.core.errors import UserError, listing
from sfp.core.shipped import ROOT

PARTS = ("Snakefile", "config.yaml", "studies", "slurm")


def init_project(folder: Path) -> None:
    if taken := [str(folder / part) for part in PARTS if (folder / part).exists()]:
        raise UserError(
            f"these exist, and are left as they are. Choose a new folder:{listing(taken)}"
        )
    (folder / "studies").mkdir(parents=True)
    shutil.copyfile(ROOT / "Snakefile", folder / "Snakefile")
    shutil.copyfile(ROOT / "workflow" / "example.yaml", folder / "studies" / "example.yaml")
    site = (ROOT / "config.yaml").read_text(encoding="utf-8")
    site = site.replace("default_study: paper", "default_study: example")
    (folder / "config.yaml").write_text(site, encoding="utf-8")
    shutil.copytree(ROOT / "slurm", folder / "slurm", copy_function=shutil.copyfile)
    (folder / "slurm" / "submit.sh").chmod(0o755)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(".snakemake/\n/results/*\n!/results/reference/\n")
