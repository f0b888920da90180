"""The hook that gives a batch's features and environments, and CORAL through it."""

import re

import pytest
import torch

import sfp
from sfp.methods.base.needs import labels_used
from sfp.methods.coral import mean_distance
from tests.helpers import ROOT, small_spec, toy_images, toy_index, trainer_for, write_toy
from tests.methods.test_plugins import plugged, trainer

# The first environment has the mean (1, 0) and the covariance [[2, 0], [0, 0]].
# The second has the mean (2, 3) and the covariance [[2, 4], [4, 8]].
FEATURES = torch.tensor([[0.0, 0], [2, 0], [1, 1], [3, 5]])
DISTANCE = (1 + 9) / 2 + (0 + 16 + 16 + 64) / 4

WATCHER = """
class Mine(sfp.Structure):
    def feature_penalty(self, features, batch, step):
        self.seen = features, batch
"""


def members(envs):
    return torch.nn.functional.one_hot(torch.tensor(envs)).T.float()


def test_corals_distance_by_hand():
    assert mean_distance(FEATURES, members([0, 0, 1, 1])) == pytest.approx(DISTANCE)


def test_coral_averages_over_pairs_and_leaves_out_an_environment_without_a_covariance():
    with_a_copy = torch.cat([FEATURES, FEATURES[:2]])
    found = mean_distance(with_a_copy, members([0, 0, 1, 1, 2, 2]))
    assert found == pytest.approx((DISTANCE + 0 + DISTANCE) / 3)
    assert mean_distance(with_a_copy[:5], members([0, 0, 1, 1, 2])) == pytest.approx(DISTANCE)


def test_corals_loss_is_erms_plus_the_weighted_distance_of_the_classifiers_inputs(toy, results):
    coral = trainer_for(small_spec("coral", structure={"weight": 3}), toy, results)
    seen = {}
    coral.structure.network.classifier.register_forward_hook(
        lambda layer, inputs, logits: seen.update(features=inputs[0].detach(), logits=logits)
    )
    coral.structure.weigh_samples = lambda logits, batch, step: seen.update(rows=batch.rows)
    loss = next(coral.steps())

    index = coral.task.data.index.iloc[seen["rows"]]
    first, second = (seen["features"][(index["env"] == env).to_list()] for env in (0, 1))
    by_mean = (first.mean(0) - second.mean(0)).square().mean()
    by_covariance = (first.T.cov() - second.T.cov()).square().mean()
    erm = torch.nn.functional.cross_entropy(seen["logits"], torch.tensor(index["label"].to_list()))
    torch.testing.assert_close(loss, erm + 3 * (by_mean + by_covariance))
    assert len(first) == len(second) == 12
    assert labels_used(coral.task.spec, coral.task.data, results) == "env (train)"


def test_coral_refuses_features_that_cannot_change():
    frozen = {"backbone": "resnet18", "frozen": True, "gates": False}
    with pytest.raises(ValueError, match="cannot change frozen features"):
        sfp.RunSpec(**small_spec("coral") | {"model": frozen})


@pytest.mark.parametrize(("groups", "column"), [(None, "env"), ("attribute", "attribute")])
def test_a_plug_in_is_given_the_features_and_the_environments(toy, tmp_path, groups, column):
    spec = plugged(tmp_path, WATCHER)
    spec["structure"]["groups"] = groups
    watcher = trainer(spec, toy, tmp_path)
    next(watcher.steps())
    features, batch = watcher.structure.seen
    assert features.shape == (24, 8 * 2 * 2) and features.requires_grad
    assert batch.envs.tolist() == watcher.task.data.column(column)[batch.rows].tolist()


def test_without_environments_a_batch_has_none(tmp_path):
    data = write_toy(tmp_path / "data", drop=["env"])
    watcher = trainer(plugged(tmp_path, WATCHER), data, tmp_path)
    next(watcher.steps())
    assert watcher.structure.seen[1].envs is None


def test_the_manuals_penalty_brings_the_environments_together(tmp_path):
    index = toy_index()
    images = toy_images(index.assign(attribute=index["env"]))  # each has a colour of its own
    coloured = write_toy(tmp_path / "data", index, images)
    manual = (ROOT / "docs/plugins.md").read_text()
    code = re.search(r"(class SameMeans.*?)```", manual, re.DOTALL)[1]

    def gap(weight):
        spec = plugged(tmp_path, code, "SameMeans", weight=weight)
        trained = trainer(spec, coloured, tmp_path)
        list(trained.steps())
        task = trained.task
        assert labels_used(task.spec, task.data, tmp_path) == "env (plug-in)"
        features = task.last_layer_inputs(trained.structure.network, task.train_rows)
        envs = task.data.column("env")[task.train_rows]
        return (features[envs == 0].mean(0) - features[envs == 1].mean(0)).norm()

    assert gap(weight=30) < 0.7 * gap(weight=0)
