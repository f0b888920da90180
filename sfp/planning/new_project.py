"""`sfp init`: make a project folder from the files that ship with the package."""

import shutil
from pathlib import Path

from sfp.core.errors import UserError, listing
from sfp.core.files import ROOT

PARTS = ("Snakefile", "config.yaml", "studies", "slurm")
# Each file of a new project, and the shipped file that it is a copy of.
COPIES = {
    "Snakefile": "Snakefile",
    "studies/example.yaml": "workflow/example.yaml",
    "slurm/config.yaml": "slurm/config.yaml",
    "slurm/submit.sh": "slurm/submit.sh",
}
GITIGNORE = ".snakemake/\n/results/*\n!/results/reference/\n"


def init_project(folder: Path) -> None:
    """Make a project with one example study. No file that exists is changed."""
    taken = [str(folder / part) for part in PARTS if (folder / part).exists()]
    if taken:
        raise UserError(f"these exist, and are left alone. Choose a new folder:{listing(taken)}")

    # Only the contents are copied, since the modes of a site's install are read-only.
    for name, shipped in COPIES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / shipped, folder / name)
    (folder / "slurm" / "submit.sh").chmod(0o755)

    site = (ROOT / "config.yaml").read_text(encoding="utf-8")
    site = site.replace("default_study: paper", "default_study: example")
    (folder / "config.yaml").write_text(site, encoding="utf-8")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(GITIGNORE, encoding="utf-8")
