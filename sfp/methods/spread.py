"""Spread, our method for groups from a few answers.

1. Ask what attribute a few well-chosen images have: `base/questions.py`.
2. Spread the answers over all images, and check the result: `base/spreading.py`.
3. Train with log p(class | attribute) added to the logits, as `adjusted.py` does with true groups.

It is kin to SSA (Nam et al. 2022, "Spread Spurious Attribute") and to logit correction (Liu et
al. 2023).
"""

from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from sfp.core.errors import UserError
from sfp.core.lazy import Tensor
from sfp.methods.base.questions import QUESTIONS, choose_questions
from sfp.methods.base.spreading import Answers, Check, spread_answers
from sfp.methods.base.stages import solved_stage
from sfp.methods.base.structure import Batch, Criterion, Structure
from sfp.specs.base import Count, Share
from sfp.specs.run import PartSpec, RunSpec

if TYPE_CHECKING:
    from sfp.store.datasets import Dataset
    from sfp.store.runs import Run

FAINT = 0.5  # the trust below which a caveat says that it fell back


class Asking(PartSpec):
    """The settings that decide which answers there are."""

    questions: Count = QUESTIONS  # that it asks of a dataset with every training attribute
    wrong_answers: Share = 0  # the share that is made wrong on purpose, to simulate mistakes


class SpreadAnswers(Structure["SpreadAnswers.Settings"]):
    """The first stage. It reads the network before training, so a pretrained one serves best."""

    evaluated = False
    solved = True

    class Settings(Asking):
        name: str = "spread_answers"

    @staticmethod
    def answers_read(settings: Settings, data: "Dataset") -> str:
        """Say how many answers it reads."""
        given = given_answers(data)
        if given:
            count = len(given.rows)
        else:
            train = data.rows("train")
            count = min(settings.questions, len(train))
        if settings.wrong_answers:
            return f"{count} answers ({settings.wrong_answers:.0%} made wrong)"
        return f"{count} answers"

    def outputs(self) -> dict[str, np.ndarray]:
        """Return each row's `offsets` and `probabilities`, the `asked` rows, and the check."""
        task = self.task
        raw_features = task.raw_features(self.network)
        features = raw_features.flatten(1).numpy()
        labels = task.data.column("label")
        value_count = len(task.data.meta.attributes)

        answers = given_answers(task.data) or self._simulated_answers(features, labels)
        answers = with_mistakes(
            answers,
            share=self.settings.wrong_answers,
            value_count=value_count,
            seed=task.spec.seed,
        )
        fitted = np.union1d(task.train_rows, answers.rows)
        spreading = spread_answers(
            features,
            labels,
            answers,
            value_count,
            fitted=fitted,
            seed=task.spec.seed,
            class_count=task.class_count,
        )
        outputs: dict[str, np.ndarray] = {
            "offsets": spreading.offsets.astype(np.float32),
            "probabilities": spreading.probabilities.astype(np.float32),
            "asked": answers.rows,
        }
        for name, figure in asdict(spreading.check).items():
            outputs[name] = np.array([figure], float)
        return outputs

    def _simulated_answers(self, features: np.ndarray, labels: np.ndarray) -> Answers:
        """Choose the questions, and let the dataset's attributes answer them."""
        train = self.task.train_rows
        questions = choose_questions(
            features[train],
            labels[train],
            count=self.settings.questions,
            seed=self.task.spec.seed,
        )
        rows = train[questions.rows]
        values = self.task.data.column("attribute")[rows]
        return Answers(rows, values, questions.at_random)


def given_answers(data: "Dataset") -> Answers | None:
    """Return the answers that came with a dataset, or None if it can answer any question.

    Attributes that were given with no word of how their images were chosen count as random.
    """
    is_known = data.has_attribute()
    train = data.rows("train")
    reasons = data.asked()
    if reasons is None:
        if is_known[train].all():
            return None
        rows = train[is_known[train]]
        at_random = np.ones(len(rows), bool)
    else:
        seen = np.union1d(train, data.rows("val"))
        was_asked = reasons[seen] != "no"
        rows = seen[is_known[seen] & was_asked]
        at_random = reasons[rows] != "doubted"
    if not len(rows):  # the dataset may then have no such column
        return Answers(rows, rows, at_random)
    values = data.column("attribute")[rows]
    return Answers(rows, values, at_random)


def with_mistakes(answers: Answers, share: float, value_count: int, seed: int) -> Answers:
    """Change a share of the answers, each to another value at random."""
    count = round(share * len(answers.rows))
    if not count or value_count < 2:
        return answers
    rng = np.random.default_rng(seed)  # another kind than chose the questions, so no draw repeats
    wrong = rng.choice(len(answers.rows), count, replace=False)
    values = answers.values.copy()
    shifts = rng.integers(1, value_count, count)
    values[wrong] = (values[wrong] + shifts) % value_count
    return replace(answers, values=values)


class Spread(Structure["Spread.Settings"]):
    """The second stage: training with each image's offsets added to its logits."""

    presets = {"Spread": {}}

    class Settings(Asking):
        name: str = "spread"
        questions_per_seed: bool = False  # otherwise all seeds, and any search, share one set

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the stage that spreads the answers."""
        asking = settings.model_dump(include={"questions", "wrong_answers"})
        stage = solved_stage(run, SpreadAnswers, **asking)
        if not settings.questions_per_seed:
            stage = stage.seeded(0)
        return {"answers": stage}

    @staticmethod
    def check_data(settings: Settings, run: RunSpec, data: "Dataset") -> None:
        """Refuse a dataset with no answers, and a number of questions that would have no effect."""
        given = given_answers(data)
        if given is None:
            return
        if not len(given.rows):
            raise UserError(
                f"needs the attribute of some training images, and {data.folder} has none. Get "
                "them with `sfp ask`, and pack the dataset with --answers."
            )
        if settings.questions != QUESTIONS:
            raise UserError(
                f"cannot choose its questions, since {data.folder} came with {len(given.rows)} "
                "answers. Remove structure.questions."
            )

    @staticmethod
    def caveat(run: "Run") -> str:
        """Say why, if the answers were hardly used."""
        check = _check_of(run.parent("answers"))
        if check.trust >= FAINT:
            return ""
        if check.link < check.reliability:
            return "found little link between attribute and class, and fell back to even classes"
        return "could not predict held-out answers, and fell back to even classes"

    def attach(self) -> None:
        """Read what the first stage found."""
        stage = self.task.parents["answers"]
        offsets = stage.outputs()["offsets"]
        self.offsets = self.task.on_device(offsets)
        self.check = _check_of(stage)

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the objective's loss on the adjusted logits."""
        adjusted = logits + self.offsets[batch.rows]
        return super().loss(objective, adjusted, batch, step)

    def logged_scalars(self) -> dict[str, float]:
        """Report the check, in percent."""
        return {
            "answer_agreement": 100 * self.check.agreement,
            "answer_trust": 100 * self.check.trust,
        }


def _check_of(stage: "Run") -> Check:
    """Read the check back from the first stage's outputs."""
    outputs = stage.outputs()
    figures = {}
    for field in fields(Check):
        figures[field.name] = outputs[field.name].item()
    return Check(**figures)
