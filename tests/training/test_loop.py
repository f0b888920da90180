"""The training loop and its evaluations, on a toy dataset."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sfp
from sfp.report.groupings import metrics
from sfp.specs.train import TrainSpec
from sfp.training.channels import sensitivity
from tests.helpers import (
    OBJECTIVES,
    STRUCTURES,
    small_spec,
    toy_images,
    toy_index,
    trainer_for,
    write_toy,
)

READ_GROUPS = ("dfr", "lisa", "coral", "spread")


def same_weights(first, second):
    one, other = first.weights(), second.weights()
    return all(torch.equal(one[key], other[key]) for key in one)


def pairs():
    """Every structure with every objective. The quick suite has each of them once."""
    for structure, objective in itertools.product(STRUCTURES, OBJECTIVES):
        is_quick = structure == "dense" or objective == "erm"
        yield pytest.param(structure, objective, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("structure", "objective"), list(pairs()))
def test_every_objective_trains_with_every_structure(toy, results, structure, objective):
    if structure in ("afr", "dfr") and objective != "erm":  # which they would silently ignore
        with pytest.raises(sfp.UserError, match="pairs with no objective"):
            sfp.train_spec(small_spec(structure, objective), toy, results)
        return
    train = {"steps": 40, "optimizer": "adam", "lr": 0.01, "evaluations": 1}
    run = sfp.train_spec(small_spec(structure, objective, train=train), toy, results)
    history = run.table("history")
    last = history[(history["step"] == history["step"].max()) & (history["split"] == "train")]
    assert last["count"].sum() == 96
    # The penalty form shrinks every channel, and Adjusted denies it the colour too. Chance is 33.
    least = 45 if (structure, objective) == ("sfp", "adjusted") else 60
    assert metrics(last)["accuracy"] > least


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_one_spec_gives_identical_weights_and_another_seed_does_not(toy, tmp_path, precision):
    first, second, other = (
        sfp.train_spec(
            small_spec("sfp_c", seed=seed, train={"precision": precision}), toy, tmp_path / name
        )
        for name, seed in (("a", 0), ("b", 0), ("a", 1))
    )
    assert same_weights(first, second) and not same_weights(first, other)


@pytest.mark.slow
@pytest.mark.parametrize("structure", [name for name in STRUCTURES if name not in READ_GROUPS])
def test_training_never_reads_attributes(toy, results, tmp_path, structure):
    index = toy_index()
    scrambled = index.assign(attribute=np.random.RandomState(0).permutation(index["attribute"]))
    spec = small_spec(
        structure, selection="val_split", selection_split={"steps": 6, "vet_steps": 0}
    )
    run = sfp.train_spec(spec, toy, results)
    for name, drop in (("scrambled", []), ("absent", ["attribute", "env"])):
        data = write_toy(tmp_path / name, scrambled, toy_images(index), drop)
        assert same_weights(run, sfp.train_spec(spec, data, tmp_path))
    logged = set(run.table("trace")["quantity"])
    assert ({"split_precision", "split_recall"} <= logged) == structure.startswith(("sfp", "xrm"))


@pytest.mark.parametrize(
    "rule",
    [
        "val_accuracy",
        "oracle",
        pytest.param("last", marks=pytest.mark.slow),
        pytest.param("val_group_mean", marks=pytest.mark.slow),
        pytest.param("val_worst_group", marks=pytest.mark.slow),
        pytest.param("val_split", marks=pytest.mark.slow),
        pytest.param("val_cells", marks=pytest.mark.slow),
    ],
)
def test_scrambled_test_labels_change_no_selection_but_the_oracles(toy, results, tmp_path, rule):
    index = toy_index()
    scrambled = index.assign(label=(index["label"] + (index["split"] == "test")) % 3)
    data = write_toy(tmp_path / "scrambled", scrambled, toy_images(index))
    spec = small_spec(selection=rule, train={"evaluations": 12})
    true, false = sfp.train_spec(spec, toy, results), sfp.train_spec(spec, data, tmp_path)
    choices = [(run.provenance["selected_step"], run.provenance["score"]) for run in (true, false)]
    assert (choices[0] == choices[1] and same_weights(true, false)) == (rule != "oracle")


@pytest.mark.parametrize(("objective", "first"), [("erm", 1), ("irm", 6)])
def test_the_saved_model_is_the_selected_one(tmp_path, objective, first):
    """Validation labels are wrong, so the best step is early; IRM must wait for its weight."""
    index = toy_index()
    shifted = index.assign(label=(index["label"] + (index["split"] == "val")) % 3)
    data = write_toy(tmp_path / "data", shifted, toy_images(index))
    run = sfp.train_spec(
        small_spec("dense", objective, selection="val_accuracy", train={"evaluations": 12}),
        data,
        tmp_path,
    )
    history = run.table("history")
    correct = history[history["split"] == "val"].groupby("step")["correct"].sum().loc[first:]
    assert run.provenance["selected_step"] == correct[::-1].idxmax()
    assert objective == "irm" or run.provenance["selected_step"] < 12
    model = sfp.load_model(run.folder)
    logits = model.network(model.prepare(torch.tensor(toy_images(index)[96:132])))
    assert (logits.argmax(1).numpy() == shifted["label"][96:132]).sum() == correct.max()


@pytest.mark.parametrize("rows", [2, 5, 25])
@pytest.mark.parametrize("structure", ["dense", "sfp_c"])
def test_fewer_samples_than_a_batch_and_one_more(tmp_path, structure, rows):
    data = write_toy(tmp_path / "data", toy_index(train=rows, held_out=3))
    spec = small_spec(structure, train={"steps": 2, "evaluations": 1})
    spec["model"]["widths"] = [4] * 4  # down to one pixel, where BatchNorm needs two samples
    history = sfp.train_spec(spec, data, tmp_path).table("history")
    assert history.groupby("split")["count"].sum().to_dict() == {"train": rows, "val": 3, "test": 3}


def test_a_diverged_run_is_recorded_as_are_its_children_and_is_not_retried(toy, tmp_path, capsys):
    spec = small_spec("mrm", train={"lr": 1e30, "clip": 0})
    run = sfp.train_spec(spec, toy, tmp_path)
    assert run.diverged and not list(tmp_path.rglob("model.safetensors"))
    with pytest.raises(sfp.UserError, match="diverged"):
        sfp.load_model(run.folder)
    capsys.readouterr()
    sfp.train_spec(spec, toy, tmp_path)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("spec", "drop", "message"),
    [
        (small_spec("dense", "irm"), ["env"], "needs the column 'env'"),
        (small_spec("dense", "irm", train={"steps": 5}), [], "before its weight takes effect"),
        (small_spec("dfr"), ["env", "attribute"], "needs the column 'attribute' or 'env'"),
        (small_spec("dense", "irm", train={"batch_size": 3}), [], "batch_size of 4 or more"),
        (small_spec("dense", "vrex", holdout="e0"), [], "two or more training groups"),
        (small_spec("coral"), ["env"], "needs the column 'env'"),
        (small_spec("coral", holdout="e0"), [], "two or more training groups"),
        (small_spec("coral", train={"batch_size": 3}), [], "batch_size of 4 or more"),
        (small_spec("spread"), ["attribute"], "sfp ask"),
    ],
)
def test_a_method_says_what_it_needs(tmp_path, spec, drop, message):
    with pytest.raises(sfp.UserError, match=message):
        sfp.train_spec(spec, write_toy(tmp_path / "data", drop=drop), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["sfp", "sfp_c", "coral"])
def test_a_compiled_network_trains_like_an_eager_one(toy, results, monkeypatch, structure):
    """This backend traces both passes as the real one does, but needs no C++ compiler."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    eager, compiled = (
        list(trainer_for(small_spec(structure, train={"compile": flag}), toy, results).steps())
        for flag in (False, True)
    )
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({"schedule": "step"}, [1, 1, 1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.01, 0.001]),
        ({"schedule": "step", "step_every": 0.5, "warm_up": 0.2}, [0.5, 1, 1, 1, 1] + [0.1] * 5),
        ({"schedule": "constant", "warm_up": 0.4}, [0.25, 0.5, 0.75] + [1] * 7),
    ],
)
def test_schedules(settings, factors):
    train = TrainSpec(steps=10, **settings)
    assert [train.rate_factor(step, 10) for step in range(10)] == pytest.approx(factors)


def test_adamw_and_a_rate_of_its_own_for_the_backbone(toy, results):
    trainer = trainer_for(small_spec(train={"optimizer": "adamw", "backbone_lr": 0}), toy, results)
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    list(trainer.steps())
    for name, weight in trainer.model.named_parameters():
        assert torch.equal(before[name], weight) != (".gate." in name or "head" in name)
    assert isinstance(trainer.optimizer, torch.optim.AdamW)


def test_a_class_absent_from_validation_selects_nothing(tmp_path):
    index = toy_index()
    data = write_toy(tmp_path / "d", index[(index["split"] != "val") | (index["label"] != 1)])
    facts = sfp.train_spec(small_spec(selection="val_worst_group"), data, tmp_path).provenance
    assert (facts["score"], facts["selected_step"]) == (None, 12)


def test_curves_start_at_step_0_and_tensorboard_has_them(toy, results):
    run = sfp.train_spec(small_spec(), toy, results)
    history = run.table("history").query("split == 'val'").groupby("step")["correct"].sum()
    events = EventAccumulator(str(run.folder / "events")).Reload().Tensors("validation_accuracy")
    assert list(history.index) == [event.step for event in events] == [0, 4, 8, 12]
    assert events[-1].tensor_proto.float_val[0] == pytest.approx(100 * history[12] / 36)


def test_sensitivity_names_the_colour_channels_of_a_hand_built_network(toy, results):
    """Channel 0 is red less green. Channel 1 is brightness, which the last class loses most of."""
    trainer = trainer_for(small_spec(model={"widths": [2], "strides": [1]}), toy, results)
    body = trainer.structure.network.body
    with torch.no_grad():
        body.conv1.weight.zero_()
        body.conv1.weight[0, :2, 1, 1] = torch.tensor([1, -1])
        body.conv1.weight[1, :, 0, 1] = 1  # the row above, so a bar at the bottom edge is lost
    found = sensitivity(trainer.structure.network, trainer.task).set_index("channel")
    assert found.loc[0, "attribute"] > 95 > 5 > found.loc[0, "label"]
    assert found.loc[1, "label"] > 80 > 10 > found.loc[1, "attribute"]


@pytest.mark.parametrize("objective", ["erm", "irm", "vrex", "dro"])
def test_a_full_batch_has_every_row_once_though_the_groups_differ_in_size(tmp_path, objective):
    data = write_toy(tmp_path / "toy", toy_index(train=95))
    spec = small_spec("dense", objective, train={"batch_size": "full"})
    trainer, seen = trainer_for(spec, data, tmp_path), []
    trainer.structure.weigh_samples = lambda logits, batch, step: seen.append(batch.rows.tolist())
    list(trainer.steps())
    assert list(map(sorted, seen)) == [list(range(95))] * 12


def test_a_batch_in_several_passes_has_the_same_gradient(toy, results):
    def first_step(passes):
        spec = small_spec(model={"norm": "group"}, train={"passes": passes, "clip": 0})
        trainer = trainer_for(spec, toy, results)
        loss = next(trainer.steps())
        return loss, [parameter.grad for parameter in trainer.parameters]

    torch.testing.assert_close(first_step(passes=3), first_step(passes=1))


def test_curves_are_scored_on_a_fixed_even_sample_and_the_last_step_on_everything(toy, results):
    run = sfp.train_spec(small_spec(train={"curve_images": 24}), toy, results)
    tested = run.table("history").query("split == 'test'")
    assert tested.groupby("step")["count"].sum().to_dict() == {0: 24, 4: 24, 8: 24, 12: 36}
    by_cell = tested.pivot(index=["env", "label", "attribute"], columns="step", values="count")
    assert by_cell.notna().all(axis=None), "no cell is left out"
    assert by_cell[0].equals(by_cell[8])


def test_adam_takes_its_momentum_and_adamw_keeps_its_decay_under_irm(toy, results):
    train = {"optimizer": "adamw", "momentum": 0.5, "weight_decay": 0.1}
    trained = trainer_for(small_spec("dense", "irm", train=train), toy, results)
    list(trained.steps())
    group = trained.optimizer.param_groups[0]
    assert (group["betas"][0], group["weight_decay"]) == (0.5, 0.1)
