import shutil

import pytest
from filelock import FileLock

import sfp
from sfp.planning.project import read_plan
from sfp.planning.yaml_files import read_yaml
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


def test_what_any_one_config_or_a_link_needs_is_kept(project, toy):
    for name, seed in (("a", 7), ("b", 8)):
        change = f"studies: {{example: {{experiments: {{first: {{seeds: [{seed}]}}}}}}}}"
        (project.folder / f"{name}.yaml").write_text(change)
    plans = [read_plan(project.folder, [read_yaml(project.folder / "a.yaml")]), project.plan]
    needed = [project.results / "runs" / list(plan.runs("example"))[-1] for plan in plans]
    linked, outside = project.results / "runs/linked", project.folder.parent / "outside"
    for folder in (*needed, linked, outside, project.results / "runs/idle"):
        folder.mkdir(parents=True)
    (project.folder / "best").symlink_to(linked)
    (project.results / "runs/link").symlink_to(outside)
    said = project.sfp("clean", "--delete", "--configfile", "a.yaml", "b.yaml")
    assert "Deleted 1 folders" in said and all(path.exists() for path in (*needed, linked, outside))
