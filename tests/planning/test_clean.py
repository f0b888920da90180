import shutil

import pytest
from filelock import FileLock

import sfp
from tests import miniatures
from tests.helpers import small_spec


def test_clean_deletes_only_when_told_and_only_what_can_go(project, toy):
    for name in ("kept", "lost"):
        miniatures.save(
            {f"{n % 2}/{n}.jpg": miniatures.picture(n) for n in range(8)}, project.folder / name
        )
        project.sfp("pack", name, f"results/data/source-{name}", "--size", 8)
    shutil.rmtree(project.folder / "lost/0")
    idle, busy = (sfp.train_spec(small_spec(seed=n), toy, project.results).folder for n in (0, 1))
    used = project.results / "runs" / next(iter(project.plan.runs("example")))
    used.mkdir()
    with FileLock(busy / "lock"):
        listed = project.sfp("clean")
        assert idle.name in listed and idle.exists() and used.name not in listed
        (project.folder / ".snakemake/locks").mkdir(parents=True)
        (project.folder / ".snakemake/locks/0.input.lock").touch()
        with pytest.raises(SystemExit, match="Snakemake is running"):
            project.sfp("clean", "--delete")
        shutil.rmtree(project.folder / ".snakemake")
        assert "Deleted 2 folders" in project.sfp("clean", "--delete")
    assert set(project.results.glob("[rd]*/*")) == {
        busy,
        used,
        project.results / "data/source-lost",
    }
