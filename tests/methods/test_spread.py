"""Choosing questions, spreading their answers, and the method that trains on the result."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import sfp
from sfp.methods.base.needs import labels_used
from sfp.methods.base.proofreading import proofread
from sfp.methods.base.questions import choose_questions
from sfp.methods.base.spreading import Answers, spread_answers
from sfp.methods.spread import Spread, with_mistakes
from tests.helpers import small_spec, toy_images, toy_index, write_toy


@dataclass
class World:
    """Features in which the attribute is plainer than the class, unless it is invisible."""

    class_count: int = 2
    value_count: int = 2
    rare_share: float = 0.06
    visibility: float = 1.5
    size: int = 1500

    def __post_init__(self):
        rng = np.random.RandomState(0)
        self.labels = np.arange(self.size) % self.class_count
        self.is_rare = rng.rand(self.size) < self.rare_share
        shifts = np.where(self.is_rare, rng.randint(1, self.value_count, self.size), 0)
        self.values = (self.labels + shifts) % self.value_count
        self.features = rng.randn(self.size, 20)
        self.features += 0.3 * rng.randn(self.class_count, 20)[self.labels]
        self.features += self.visibility * rng.randn(self.value_count, 20)[self.values]

    def answers(self):
        questions = choose_questions(self.features, self.labels)
        return Answers(questions.rows, self.values[questions.rows], questions.at_random)

    def spread(self, answers=None, **options):
        answers = answers or self.answers()
        return spread_answers(self.features, self.labels, answers, self.value_count, **options)


def test_questions_are_even_over_classes_and_the_doubted_half_finds_the_rare_groups():
    world = World(class_count=3, value_count=3)
    questions = choose_questions(world.features, world.labels)
    drawn = questions.rows[questions.at_random]
    doubted = questions.rows[~questions.at_random]
    assert len(set(questions.rows)) == 96
    assert np.bincount(world.labels[drawn]).tolist() == [16, 16, 16]
    assert np.bincount(world.labels[doubted]).tolist() == [16, 16, 16]
    assert world.is_rare[doubted].mean() > 0.9 > 0.2 > world.is_rare[drawn].mean()


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [([0] * 5 + [1] * 5, 10), ([0] * 300 + [2], 96), (list(range(200)), 96), ([0] * 200, 96)],
    ids=["few images", "a class of one", "more classes than questions", "one class"],
)
def test_odd_datasets_get_their_questions_and_a_finite_spread(labels, wanted):
    labels = np.array(labels)
    features = np.random.RandomState(0).randn(len(labels), 6)
    features[:, 0] = 1  # a silent feature
    questions = choose_questions(features, labels)
    assert len(set(questions.rows)) == wanted
    answers = Answers(questions.rows, questions.rows % 2, questions.at_random)
    assert np.isfinite(spread_answers(features, labels, answers, value_count=3).offsets).all()


@pytest.mark.parametrize(("class_count", "value_count"), [(2, 2), (2, 4), (6, 2), (4, 4)])
def test_answers_spread_for_any_number_of_classes_and_values(class_count, value_count):
    world = World(class_count, value_count)
    spreading = world.spread()
    is_right = spreading.probabilities.argmax(1) == world.values
    assert is_right[~world.is_rare].mean() > 0.98
    assert is_right[world.is_rare].mean() > 0.9
    assert spreading.agreement > 0.9 and spreading.trust == 1


def test_the_adjustments_are_the_classes_shares_beside_each_value():
    world = World()
    shares = np.exp(world.spread().adjustments)
    assert shares == pytest.approx(np.array([[0.94, 0.06], [0.06, 0.94]]), abs=0.02)


def test_a_plain_group_that_the_random_answers_missed_is_still_found():
    world = World(rare_share=0.15)
    answers = world.answers()
    unlucky = answers.where(~(answers.at_random & world.is_rare[answers.rows]))
    guesses = world.spread(unlucky).probabilities.argmax(1)
    assert (guesses == world.values)[world.is_rare].mean() > 0.95


def test_wrong_answers_are_mended_and_do_not_swell_the_rare_groups():
    world = World()
    answers = with_mistakes(world.answers(), share=0.1, value_count=2, seed=0)
    assert (answers.values != world.values[answers.rows]).sum() == 10
    guesses = world.spread(answers).probabilities.argmax(1)
    assert (guesses != world.values)[answers.rows].sum() <= 1
    assert (guesses != world.labels).mean() == pytest.approx(world.is_rare.mean(), abs=0.01)


def test_an_answer_stands_where_the_clues_say_nothing():
    values = np.arange(40) % 2
    beliefs = proofread(np.zeros((40, 2, 1)), np.zeros(40, int), values, class_count=1)
    assert beliefs[np.arange(40), values] == pytest.approx(0.9), "the expected error is a tenth"


@pytest.mark.parametrize(
    ("world", "failed"),
    [(World(visibility=0), "reliability"), (World(rare_share=0.5), "link")],
    ids=["an attribute that does not show", "an attribute that is no shortcut"],
)
def test_it_falls_back_to_even_classes(world, failed):
    spreading = world.spread()
    assert getattr(spreading.check, failed) == 0
    assert spreading.offsets == pytest.approx(np.log(0.5))


def test_one_value_for_every_answer_only_evens_the_classes():
    labels = np.array([0] * 8 + [1] * 2)
    answers = Answers(np.arange(4), np.zeros(4, int), np.ones(4, bool))
    spreading = spread_answers(np.eye(10), labels, answers, value_count=2)
    assert np.exp(spreading.offsets) == pytest.approx(np.tile([9 / 12, 3 / 12], (10, 1)))


def test_rows_outside_the_fitted_ones_change_nothing_and_get_guesses():
    world = World()
    answers = world.answers()
    fitted = np.arange(1000)
    before = world.spread(answers, fitted=fitted).probabilities
    assert (before.argmax(1) == world.values)[1000:].mean() > 0.98

    world.features[1000:] *= -5
    answers.values[answers.rows >= 1000] ^= 1
    assert world.spread(answers, fitted=fitted).probabilities[:1000] == pytest.approx(before[:1000])


# The method


def spread_spec(**changes):
    return small_spec(**{"structure": {"name": "spread"}} | changes)


@pytest.fixture(scope="module")
def index():
    return toy_index(train=300)


@pytest.fixture(scope="module")
def whole(index, tmp_path_factory):
    """A dataset with every attribute."""
    return write_toy(tmp_path_factory.mktemp("data") / "whole", index)


def packed_with_answers(folder, index, rows, reasons=None):
    answered = index.assign(attribute=-1)
    answered.loc[rows, "attribute"] = index["attribute"][rows]
    if reasons is not None:
        answered["asked"] = "no"
        answered.loc[rows, "asked"] = reasons
    return write_toy(folder, answered, toy_images(index))


def test_scrambling_every_other_attribute_changes_no_weight_and_no_choice(
    index, whole, results, tmp_path
):
    selection = {"selection": "val_cells", "selection_split": {"linear": True}}
    spec = spread_spec(seed=3, **selection)
    run = sfp.train_spec(spec, whole, results)
    asked = run.parent("answers").outputs()["asked"]
    assert len(asked) == 96 and (index["split"][asked] == "train").all()
    assert labels_used(run.spec, sfp.load_dataset(whole), results) == "96 answers"

    def trained_after_changing(rows, name):
        changed = index.copy()
        changed.loc[rows, "attribute"] = np.random.RandomState(1).randint(3, size=len(rows))
        return sfp.train_spec(spec, write_toy(tmp_path / name, changed, toy_images(index)), results)

    scrambled = trained_after_changing(index.index.difference(asked), "others")
    torch.testing.assert_close(scrambled.weights(), run.weights(), rtol=0, atol=0)
    for fact in ("score", "selected_step"):
        assert scrambled.provenance[fact] == run.provenance[fact]

    misled = trained_after_changing(asked, "answers")
    key = "body.conv1.weight"
    assert not torch.equal(misled.weights()[key], run.weights()[key])
    assert "fell back to even classes" in Spread.caveat(misled)
    assert Spread.caveat(run) == ""
    trace = run.table("trace").set_index("quantity")["value"]
    assert trace["answer_agreement"].min() > 80 and trace["answer_trust"].min() == 100


def test_every_seed_and_every_point_of_a_search_share_one_set_of_answers():
    def stages(**settings):
        specs = [spread_spec(seed=seed, train={"lr": lr}) for seed, lr in ((0, 1), (1000, 2))]
        runs = [sfp.RunSpec(**spec | {"structure": spec["structure"] | settings}) for spec in specs]
        return {run.parents["answers"].name for run in runs}

    assert len(stages()) == 1
    assert len(stages(questions_per_seed=True)) == 2


@pytest.mark.parametrize("has_reasons", [True, False])
def test_answers_that_came_with_the_dataset_are_the_ones_used(index, tmp_path, has_reasons):
    rows = np.arange(0, 300, 4)
    reasons = "random" if has_reasons else None
    data = packed_with_answers(tmp_path / "data", index, rows, reasons)
    run = sfp.train_spec(spread_spec(), data, tmp_path)
    outputs = run.parent("answers").outputs()
    assert outputs["asked"].tolist() == rows.tolist()
    assert (outputs["probabilities"].argmax(1) == index["attribute"]).mean() > 0.95
    assert labels_used(run.spec, sfp.load_dataset(data), tmp_path) == "75 answers"

    with pytest.raises(sfp.UserError, match="came with 75 answers"):
        sfp.train_spec(spread_spec(structure={"name": "spread", "questions": 20}), data, tmp_path)


def test_answers_that_were_made_wrong_are_declared(whole, results):
    spec = sfp.RunSpec(**spread_spec(structure={"name": "spread", "wrong_answers": 0.1}))
    assert labels_used(spec, sfp.load_dataset(whole), results) == "96 answers (10% made wrong)"


@pytest.mark.slow
def test_a_network_from_scratch_gains_on_the_images_against_the_shortcut(tmp_path):
    """Colour follows the class in 93% of training, and the class itself is faint."""
    rng = np.random.RandomState(0)
    index = toy_index(train=900, held_out=300)
    follows = (rng.rand(len(index)) < 0.9) & (index["split"] == "train")
    index["attribute"] = np.where(follows, index["label"], rng.randint(3, size=len(index)))
    images = rng.randint(120, size=(len(index), 3, 8, 8)).astype(np.uint8)
    for image, label, attribute in zip(images, index["label"], index["attribute"], strict=True):
        image[attribute] += 100
        image[:, 3 * label : 3 * label + 2] += 14
    data = write_toy(tmp_path / "data", index, images)

    def accuracy(name):
        spec = small_spec(structure={"name": name}, train={"steps": 150, "batch_size": 64})
        tested = sfp.train_spec(spec, data, tmp_path).table("predictions").query("split == 'test'")
        return (tested["label"] == tested["predicted"]).mean()

    assert accuracy("spread") > accuracy("dense") + 0.05
