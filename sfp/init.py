"""`sfp init`: a project folder from the installed package."""

import shutil
from pathlib import Path

from sfp.errors import UserError, listing

PARTS = ("Snakefile", "config.yaml", "workflow", "slurm")


def init_project(folder: Path) -> None:
    package = Path(__file__).parent
    template = package / "project" if (package / "project").is_dir() else package.parent
    if taken := [str(folder / part) for part in PARTS if (folder / part).exists()]:
        raise UserError(
            f"these exist, and are left as they are. Choose a new folder:{listing(taken)}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        copy = shutil.copytree if (template / part).is_dir() else shutil.copyfile
        copy(template / part, folder / part)
    (folder / "slurm" / "submit.sh").chmod(0o755)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(".snakemake/\n/results/*\n!/results/reference/\n")
