"""Each component's numbers after ten steps, against those in tests/stored/numerics.json.

If a figure moves, raise that component's revision, so that stored runs are retrained, and then
record both there.
"""

import itertools
import json

import pytest
import torch

from sfp.specs.run import REVISIONS, built_in
from tests.helpers import OBJECTIVES, ROOT, STRUCTURES, small_spec, trainer_for

RECORDED = json.loads((ROOT / "tests/stored/numerics.json").read_text())
LARGE = ("vgg11", "wrn16_2", "resnet18", "resnet50")


def slow_if_large(components):
    return [
        pytest.param(name, marks=pytest.mark.slow) if name in LARGE else name for name in components
    ]


def measured(component, data, results, spoil=lambda trainer: None):
    """After ten steps: the loss, how far the weights have moved, and the spread of the logits."""
    spec = small_spec(
        component if component in STRUCTURES else "dense",
        component if component in OBJECTIVES else "erm",
        train={"lr": 0.01},
    )
    if component not in (*STRUCTURES, *OBJECTIVES, "loop"):
        spec = small_spec(
            train={"lr": 1e-3, "image_size": 40}, model={"name": component, "freeze_bn": True}
        )
    trainer = trainer_for(spec, data, results)
    spoil(trainer)
    start = torch.cat([weight.detach().flatten() for weight in trainer.parameters])
    steps = trainer.steps()
    loss = float(list(itertools.islice(steps, 10))[-1])
    moved = torch.cat([weight.detach().flatten() for weight in trainer.parameters]) - start
    logits = trainer.task.logits(trainer.structure.network, trainer.task.train_rows[:24])
    return [loss, float(moved.double().norm()), float(logits.std(0).mean())]


def test_every_method_is_recorded():
    listed = {name for name, kind in built_in().items() if kind.presets}
    assert listed - {"erm"} <= set(RECORDED)  # ERM is the entry `loop`


@pytest.mark.parametrize("component", slow_if_large(RECORDED))
def test_numerics_change_only_with_a_revision(toy, results, component):
    revision, *figures = RECORDED[component]
    assert getattr(built_in().get(component), "revision", REVISIONS.get(component, 1)) == revision
    assert measured(component, toy, results) == pytest.approx(figures, rel=5e-3)


@pytest.mark.parametrize("factor", [0, 0.9])
@pytest.mark.parametrize("component", slow_if_large(["mlp", "convnet", "wrn16_2"]))
def test_the_guard_fails_on_wrong_logits(toy, results, component, factor):
    def spoil(trainer):
        trainer.model.register_forward_hook(lambda module, images, logits: logits * factor)

    found = measured(component, toy, results, spoil)
    assert found != pytest.approx(RECORDED[component][1:], rel=5e-3)
