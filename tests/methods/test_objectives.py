"""The objectives, against DomainBed's values and against values worked by hand."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sfp.methods.base.structure import as_module
from sfp.methods.dro import Dro
from sfp.methods.erm import Erm
from sfp.methods.invariance import Irm, Vrex
from sfp.specs.run import kind_of
from tests.helpers import shared, small_spec, toy_index, trainer_for, write_toy

# Two groups with risks ln 2 and ln 4.
LOGITS = torch.tensor([[0.0, 0.0]] * 2 + [[0.0, math.log(3)]] * 2)
LABELS, GROUPS = torch.zeros(4, dtype=torch.long), torch.tensor([0, 0, 1, 1])
LN2 = math.log(2)


def make(settings, sizes=(2, 2)):
    return as_module(kind_of(settings))(settings, sizes)


@pytest.mark.parametrize("case", [0, 1])
def test_values_match_domainbed(case):
    values = json.loads(shared("objective_values.json").read_text())[case]
    logits, labels = torch.tensor(values["logits"]), torch.tensor(values["labels"])
    envs, count = labels.shape
    batch = (
        logits.flatten(0, 1),
        labels.flatten(),
        torch.arange(envs).repeat_interleave(count),
        500,
    )
    for settings, key in (
        (Erm.Settings(), "erm"),
        (Irm.Settings(), "irm_split_batch"),
        (Vrex.Settings(), "vrex"),
    ):
        assert make(settings, [count] * envs)(*batch) == pytest.approx(
            values[key]["loss"], rel=1e-5
        )
    dro, wanted = make(Dro.Settings(step_size=0.1), [count] * envs), values["group_dro"]
    assert [float(dro(*batch)) for _ in range(3)] == pytest.approx(wanted["loss_at_steps_1_2_3"])
    assert dro.log_weights.exp().tolist() == pytest.approx(wanted["weights_after_step_3"])


def test_values_by_hand():
    batch = (LOGITS, LABELS, GROUPS, 500)
    assert make(Erm.Settings())(*batch) == pytest.approx(1.5 * LN2)
    assert make(Vrex.Settings(weight=10))(*batch) == pytest.approx(1.5 * LN2 + 10 * (LN2 / 2) ** 2)
    assert make(Dro.Settings(step_size=1))(*batch) == pytest.approx(LN2 / 3 + 2 * LN2 * 2 / 3)
    slope = 0.75 * math.log(3)
    assert make(Irm.Settings(weight=2))(*batch) == pytest.approx(1.5 * LN2 + 2 * slope**2 / 2)


def test_dro_adjustment_favours_the_small_group():
    dro = make(Dro.Settings(step_size=1, adjustment=2), sizes=(1, 4))
    dro(LOGITS, LABELS, GROUPS, 0)
    assert dro.log_weights[0] - dro.log_weights[1] == pytest.approx(2 - 1 - LN2)


def test_the_squared_estimator_is_the_gradient_in_a_logit_multiplier():
    logits = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
    one = torch.ones((), requires_grad=True)
    risks = [F.cross_entropy(part * one, LABELS[:2]) for part in logits.split(2)]
    penalty = sum(torch.autograd.grad(risk, one)[0] ** 2 for risk in risks) / 2
    irm = make(Irm.Settings(estimator="squared", weight=7))
    assert irm(logits, LABELS, GROUPS, 500) == pytest.approx(
        float(sum(risks).detach() / 2 + 7 * penalty)
    )


def test_the_weight_jumps_and_the_loss_is_rescaled():
    irm = make(Irm.Settings(weight=100, start_step=5))
    assert [(irm.weight(n), irm.scale(n), irm.resets_optimizer(n)) for n in (4, 5, 6)] == [
        (1, 1, False),
        (100, 0.01, True),
        (100, 0.01, False),
    ]


@pytest.mark.parametrize(
    "settings", [Dro.Settings(), Irm.Settings(), Irm.Settings(estimator="squared"), Vrex.Settings()]
)
def test_groups_of_0_1_and_2_samples(settings):
    logits = LOGITS[1:].clone().requires_grad_()
    loss = make(settings, (1, 2, 5))(logits, LABELS[1:], GROUPS[1:], 500)
    assert loss.item() == pytest.approx(
        make(settings, (1, 2))(logits, LABELS[1:], GROUPS[1:], 500).item()
    )
    loss.backward()
    assert logits.grad.isfinite().all() and logits.grad.any()


def test_a_lone_sample_does_not_dilute_the_split_batch_penalty():
    loss = make(Irm.Settings(weight=2))(LOGITS[1:], LABELS[1:], GROUPS[1:], 500)
    assert loss == pytest.approx(1.5 * LN2 + 2 * (0.75 * math.log(3)) ** 2)


def test_adjusted_adds_the_log_of_each_classs_share_beside_the_attribute(tmp_path):
    """With one imagined image in each group, red has the classes 6:1:1, and green 1:2:3."""
    index = toy_index(train=8)
    index.loc[:7, "label"] = [0, 0, 0, 0, 0, 1, 2, 2]
    index.loc[:7, "attribute"] = [0, 0, 0, 0, 0, 1, 1, 1]
    trainer = trainer_for(
        small_spec("dense", "adjusted"), write_toy(tmp_path / "d", index), tmp_path
    )

    labels = torch.tensor([0, 1, 2])
    loss = trainer.objective(torch.zeros(3, 3), labels, groups=labels, step=0)
    assert loss == pytest.approx(-np.log([6 / 8, 2 / 6, 3 / 6]).mean())
    assert [len(pool) for pool in trainer.pools] == [8], "even batches would correct twice"
