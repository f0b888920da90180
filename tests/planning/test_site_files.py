"""Purged scratch, mounts without locks, read-only homes and read-only installs."""

import errno
import fcntl
import os
import shutil
import stat
from pathlib import Path

import pytest

import sfp
from sfp.core import filesystem
from sfp.core.files import ROOT
from sfp.planning import new_project


@pytest.mark.parametrize("link", ["results", "results/runs"])
def test_a_dangling_link_is_named_with_its_target(tmp_path, link):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / "scratch")
    with pytest.raises(sfp.UserError, match=f"{link} is a link to .*scratch, which is not there"):
        filesystem.check_results_folder(tmp_path / "results")
    (tmp_path / "scratch").mkdir()
    filesystem.check_results_folder(tmp_path / "results")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch, number):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    filesystem.check_results_folder(tmp_path / "results")
    assert not any(tmp_path.iterdir()), "the check writes nothing"
    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.raises(sfp.UserError, match=f"has no locks .flock: {os.strerror(number)}"):
        filesystem.check_results_folder(tmp_path / "results")


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_caches_go_where_they_can_be_written(tmp_path, monkeypatch, home_is_writable):
    home = tmp_path / "home"
    if not home_is_writable:
        home.touch()  # since root ignores permissions
    monkeypatch.setattr(os, "environ", {"HOME": str(home)})
    monkeypatch.setattr(filesystem, "read_only_cache", filesystem.read_only_cache.__wrapped__)
    filesystem.use_writable_cache()
    cache = Path(os.environ.get("XDG_CACHE_HOME", home / ".cache"))
    (cache / "sfp").mkdir(parents=True)
    assert cache.is_relative_to(home) == home_is_writable


def test_a_project_from_a_read_only_install_is_writable(tmp_path, monkeypatch):
    install = tmp_path / "install"
    for name in [*new_project.COPIES.values(), "config.yaml"]:
        (install / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, install / name)
    for path in install.rglob("*"):
        path.chmod(0o555)
    monkeypatch.setattr(new_project, "ROOT", install)

    new_project.init_project(tmp_path / "project")
    made = list((tmp_path / "project").rglob("*"))
    assert len(made) == 8
    assert all(path.stat().st_mode & stat.S_IWUSR for path in made)
