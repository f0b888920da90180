"""What a user's own method can do, and what it cannot."""

import itertools
import re

import pytest
import torch

import sfp
from sfp.methods.base.needs import labels_used
from sfp.methods.base.user_files import UserFiles
from sfp.training.runner import train_run
from tests.helpers import OBJECTIVES, ROOT, small_spec, trainer_for

MORE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]


def plugged(folder, code, cls="Mine", objective="erm", **options):
    (folder / "mine.py").write_text(f"import sfp\n{code}")
    structure = {"file": str(folder / "mine.py"), "cls": cls, "options": options}
    return small_spec("dense", objective) | {"structure": structure}


def trainer(spec, toy, results):
    files = UserFiles()
    spec = files.with_keys(sfp.RunSpec(**spec))
    files.copy_plugins(results)
    return trainer_for(spec.dump(), toy, results)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_mixup_costs_one_forward_pass_under_any_objective(toy, tmp_path, objective):
    mixing = trainer(plugged(tmp_path, MORE, "Mixup", objective, alpha=1), toy, tmp_path)
    passes = []
    mixing.model.register_forward_hook(lambda *_: passes.append(1))
    assert torch.stack(list(mixing.steps())).isfinite().all() and len(passes) == 12


def test_a_second_network_and_its_optimiser_resume_exactly(toy, tmp_path):
    spec = plugged(tmp_path, MORE, "HardForAnother", lr=0.05)
    whole = trainer(spec, toy, tmp_path)
    steps = whole.steps()
    list(itertools.islice(steps, 6))
    state = {key: value.clone().contiguous() for key, value in whole.state().items()}
    rest = torch.stack(list(steps))
    resumed = trainer(spec, toy, tmp_path)
    resumed.restore(state, 6)
    assert torch.equal(torch.stack(list(resumed.steps())), rest)


def test_a_plug_in_cannot_change_the_data_of_the_next_run(toy, tmp_path):
    alone = sfp.train_spec(small_spec(), toy, tmp_path / "alone")
    code = "class Mine(sfp.Structure):\n  def attach(self): self.task.data.index['label'] = 0"
    sfp.train_spec(plugged(tmp_path, code), toy, tmp_path)
    assert (
        sfp.train_spec(small_spec(), toy, tmp_path).provenance["result"]
        == alone.provenance["result"]
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("class Mine(sfp.Structure):\n  def penality(self, *_): pass", "line 3.*hook 'penalty'"),
        ("class Mine(sfp.Structure): pass\nclass Mine(sfp.Structure): pass", "class Mine twice"),
        (
            "class Mine(sfp.Structure):\n  def attach(self): 1\n  def attach(self): 2",
            "attach twice",
        ),
        (
            "class Mine(sfp.Structure):\n  parent_stages = lambda _, run: {'data': run.stage()}",
            "'data'",
        ),
    ],
)
def test_a_slip_in_a_name_is_an_error(toy, tmp_path, code, message):
    with pytest.raises(sfp.UserError, match=message):
        sfp.train_spec(plugged(tmp_path, code), toy, tmp_path)


def test_a_file_named_in_options_counts_by_its_content(toy, tmp_path):
    (table := tmp_path / "weights.csv").write_text("1")
    spec = plugged(tmp_path, "class Mine(sfp.Structure): pass", tables=[str(table)])
    first = sfp.train_spec(spec, toy, tmp_path)
    table.write_text("2")
    assert sfp.train_spec(spec, toy, tmp_path).folder != first.folder
    with pytest.raises(sfp.UserError, match="has changed since the launch"):
        train_run(first.spec.replace(seed=5), tmp_path, toy)


@pytest.mark.parametrize(("cls", "used"), [("Peeks", "attribute (plug-in)"), ("Blind", "none")])
def test_a_plug_in_that_reads_attributes_is_reported_so(toy, tmp_path, cls, used):
    code = (
        "def groups(task): return task.data.column('attribute')\nclass Blind(sfp.Structure): pass\n"
    )
    code += "class Peeks(sfp.Structure):\n  def attach(self): groups(self.task)"
    spec = trainer(plugged(tmp_path, code, cls), toy, tmp_path).task.spec
    assert labels_used(spec, sfp.load_dataset(toy), tmp_path) == used
