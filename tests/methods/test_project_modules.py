"""A plug-in is frozen with the modules of the project that it imports."""

import sys
from pathlib import Path

import pytest

import sfp
from sfp.methods.base.needs import labels_used
from sfp.methods.base.user_files import UserFiles
from sfp.store.plugins import stored_class
from tests.helpers import small_spec

RESULTS = Path("results")
PLUGIN = """
import sfp
{imports}

class Mine(sfp.Structure):
    def logged_scalars(self):
        return {{"weight": {weight}}}
"""


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def write(files):
    for name, code in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)


def spec_of(file="mine.py"):
    return small_spec(train={"steps": 1}) | {"structure": {"file": file, "cls": "Mine"}}


def launch(file="mine.py"):
    """Freeze the plug-in, as planning does, and return the run."""
    files = UserFiles()
    run = files.with_keys(sfp.RunSpec(**spec_of(file)))
    files.copy_plugins(RESULTS)
    return run


def weight_in(run):
    return stored_class(run.structure.file, "Mine", RESULTS).logged_scalars(None)["weight"]


@pytest.mark.parametrize(
    ("imports", "weight", "edited", "others"),
    [
        ("import helper", "helper.W", "helper.py", {}),
        ("from helper import *", "W", "helper.py", {}),
        ("def late():\n  from helper import W\n  return W", "late()", "helper.py", {}),
        ("import lab.sub.helper", "lab.sub.helper.W", "lab/sub/helper.py", {}),
        ("import lab.helper as short", "short.W", "lab/helper.py", {}),
        ("from lab import helper", "helper.W", "lab/helper.py", {"lab/__init__.py": ""}),
        ("from lab import W", "W", "lab/deep.py", {"lab/__init__.py": "from .deep import W"}),
        ("from lab.a import b", "b.W", "lab/b.py", {"lab/a.py": "from . import b"}),
        ("import a", "a.b.c.W", "c.py", {"a.py": "import b", "b.py": "import a, c"}),
        ("import helper", "helper.W", "methods/helper.py", {}),
        ("import sys\nsys.path.append('lib')\nimport helper", "helper.W", "lib/helper.py", {}),
    ],
)
def test_an_edit_renames_the_run_and_the_launched_one_keeps_its_code(
    imports, weight, edited, others
):
    plugin = PLUGIN.format(imports=imports, weight=weight)
    write({"methods/mine.py": plugin, edited: "W = 1", **others})
    before = launch("methods/mine.py")
    write({edited: "# a comment\nW = (1)"})
    assert launch("methods/mine.py").name == before.name

    write({edited: "W = 2"})
    after = launch("methods/mine.py")
    assert after.name != before.name
    assert (weight_in(before), weight_in(after)) == (1, 2)


def test_a_plug_in_that_imports_nothing_of_the_project_keeps_its_released_key():
    """Neither a folder of data nor a neighbour takes the place of an installed library."""
    plugin = PLUGIN.format(imports="import numpy.linalg, json, torch", weight="torch.pi")
    write({"methods/mine.py": plugin, "numpy/notes.txt": "", "methods/torch.py": "pi = 3"})
    run = launch("methods/mine.py")
    assert run.structure.file == "39b51bdd92"
    assert (RESULTS / "plugins" / f"{run.structure.file}.py").read_text() == plugin


def test_an_edit_retrains_within_one_process(toy):
    def trained_weight():
        trace = sfp.train_spec(spec_of(), toy, RESULTS).table("trace")
        return trace.query("quantity == 'weight'")["value"].iloc[-1]

    write({"mine.py": PLUGIN.format(imports="import helper", weight="helper.W")})
    write({"helper.py": "W = 1"})
    assert trained_weight() == 1
    write({"helper.py": "W = 2"})
    assert trained_weight() == 2
    assert "helper" not in sys.modules


def test_a_damaged_copy_is_written_again():
    write({"mine.py": PLUGIN.format(imports="from helper import W", weight="W")})
    write({"helper.py": "W = 7"})
    run = launch()
    copy = RESULTS / "plugins" / f"{run.structure.file}.py"
    copy.write_text(copy.read_text()[:-5])
    with pytest.raises(sfp.UserError, match="is damaged"):
        weight_in(run)
    assert weight_in(launch()) == 7


def test_a_module_that_does_not_parse_is_named():
    write({"mine.py": PLUGIN.format(imports="import helper", weight=1), "helper.py": "def ("})
    with pytest.raises(sfp.UserError, match=r"helper\.py.*line 1"):
        launch()


def test_attributes_that_a_module_reads_are_reported(toy):
    write({"mine.py": PLUGIN.format(imports="import helper", weight="helper.peek(self.task)")})
    write({"helper.py": "def peek(task): return task.data.column('attribute').sum()"})
    assert labels_used(launch(), sfp.load_dataset(toy), RESULTS) == "attribute (plug-in)"
