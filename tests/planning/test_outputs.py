"""What makes a figure or a collected result stale: its code, and its own files."""

import pytest

from sfp.cli import jobs
from sfp.planning import behaviour, seals
from sfp.specs.study import Study

PACKAGE = {
    "__init__.py": "",
    "draw.py": '''
"""Draw."""
from sfp import shapes

def later():
    from .deep.inner import SIZE
    return load("page.html.j2"), import_module("sfp.kinds")
''',
    "shapes.py": "def area(r):\n    'Of a circle.'\n    return 3.14 * r**2  # roughly",
    "deep/__init__.py": "DEPTH = 1",
    "deep/inner.py": "SIZE = 1",
    "kinds/__init__.py": "",
    "kinds/bars.py": "WIDTH = 1",
    "templates/page.html.j2": "{% include 'style.css' %}",
    "templates/style.css": "p {}",
    "unused.py": "SIZE = 1",
}


def drawing_job():
    from sfp.draw import later

    later()


@pytest.fixture
def digest_with(tmp_path, monkeypatch):
    """Give the digest of `drawing_job` in a small package, with some of its files replaced."""
    monkeypatch.setattr(behaviour, "PACKAGE", tmp_path / "sfp")

    def forget():
        for function in vars(behaviour).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()

    def digest(changes):
        for name, text in (PACKAGE | changes).items():
            path = tmp_path / "sfp" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        forget()
        return behaviour.behaviour_of(drawing_job)

    yield digest
    forget()


@pytest.mark.parametrize(
    ("file", "text", "counts"),
    [
        ("shapes.py", "def area(r):\n    return 3.1416 * r**2", True),
        ("deep/inner.py", "SIZE = 2", True),
        ("deep/__init__.py", "DEPTH = 2", True),
        ("kinds/bars.py", "WIDTH = 2", True),
        ("kinds/new.py", "", True),
        ("templates/style.css", "p {color: red}", True),
        (
            "shapes.py",
            "# Areas.\n\ndef area( r ):\n    'A disc.'\n    return (3.14 * r ** 2)",
            False,
        ),
        ("unused.py", "SIZE = 2", False),
    ],
)
def test_only_a_change_in_what_a_job_can_run_changes_its_digest(digest_with, file, text, counts):
    assert (digest_with({}) != digest_with({file: text})) == counts


def test_collecting_depends_on_the_collapse_threshold_and_on_no_drawing():
    collecting = behaviour.code_behind(jobs.collect)
    assert "planning/collapse.py" in collecting
    assert not [name for name in collecting if "theory" in name or "figures/" in name]
    assert "report/theory.py" in behaviour.code_behind(jobs.figure)
    assert "report/templates/report.html.j2" in behaviour.code_behind(jobs.report)


def write(path, text="numbers"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_seal_is_broken_by_any_change_to_a_folder_but_a_hidden_file(tmp_path):
    folder = tmp_path / "s/experiments/e"
    runs = write(folder / "selection/last/runs.csv")
    assert not seals.is_as_sealed(folder, tmp_path)
    seals.seal(folder, tmp_path)
    write(folder / ".snakemake_timestamp")
    assert seals.is_as_sealed(folder, tmp_path)
    write(runs, "numb")
    assert not seals.is_as_sealed(folder, tmp_path)
    runs.unlink()
    assert not seals.is_as_sealed(folder, tmp_path)


def test_what_a_study_no_longer_has_is_removed_but_not_the_users_own_files(tmp_path):
    study = Study(
        experiments={"final": {"dataset": "d", "methods": ["ERM"]}},
        figures={"fig1": {"kind": "theory"}},
    )
    kept = ["experiments/final/runs.csv", "checks/final", "figures/fig1.caption.txt"]
    removed = ["experiments/draft/runs.csv", "checks/draft", "shortcuts/final/facts.json"]
    removed += ["figures/fig.png", "figures/fig.caption.txt", "tables/fig1.md", "partial/runs.csv"]
    for name in kept + removed:
        seals.seal(write(tmp_path / "s" / name), tmp_path)
    own = write(tmp_path / "s/figures/fig.svg")

    seals.remove_leftovers("s", study, tmp_path)
    left = {path for path in (tmp_path / "s").rglob("*") if path.is_file()}
    assert left == {own, *(tmp_path / "s" / name for name in kept)}
