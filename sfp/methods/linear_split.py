"""The split for pretrained features: linear heads, and a test of whether there is a shortcut."""

from typing import NamedTuple

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.cells import ID, OOD, cell_score
from sfp.methods.base.heads import evenly, fit_head, look_effects, solved_stage, standardised
from sfp.methods.base.structure import Structure
from sfp.specs.parts import PartSpec
from sfp.specs.run import RunSpec

# L2 on features of unit length: of a head that learns only the easiest cue; of ERM; of SFP-C.
BIASED, PLAIN, ROBUST = 0.1, 1e-5, 1e-3
FOLDS = 4
MOST_ROWS = 10_000  # that a head is fitted on


class Evidence(NamedTuple):
    """Any data have hard samples, so having an OOD side shows no shortcut."""

    share: float  # of training samples that are OOD
    depth: float  # their median margin towards the wrong class, over the ID samples' to the right
    gain: float  # in `cell_score` on held-out folds, of a robust head over ERM's

    @classmethod
    def of(cls, margins: np.ndarray, gain: float) -> "Evidence":
        wrong, right = -margins[margins < 0], margins[margins > 0]
        depth = np.median(wrong) / np.median(right) if len(wrong) and len(right) else 0
        return cls(len(wrong) / len(margins), float(depth), gain)

    @property
    def suffices(self) -> bool:
        """A shortcut explains most samples, and its exceptions look wholly like another class,
        where hard samples lie near a boundary. Wrong labels look so too, but learning them costs.
        """
        return self.gain >= 3 or (self.share <= 0.2 and self.depth >= 1 / 3 and self.gain >= -2)


class LinearSplit(Structure):
    evaluated, solved = False, True

    class Settings(PartSpec):
        name: str = "linear_split"

    @staticmethod
    def stage_for(run: RunSpec) -> RunSpec:
        return solved_stage(run, LinearSplit)

    def outputs(self) -> dict[str, np.ndarray]:
        """Where the evidence of a shortcut is thin, every row is ID."""
        task, labels = self.task, self.task.data.column("label")
        features = task.last_layer_inputs(self.network, np.arange(len(labels)))
        features = standardised(features, task.train_rows) / features.shape[1] ** 0.5
        classes = len(task.data.meta.classes)
        return split_by_heads(features, labels, task.train_rows, classes, task.spec.seed)


def split_by_heads(
    features: Tensor, labels: np.ndarray, train: np.ndarray, classes: int, seed: int
) -> dict[str, np.ndarray]:
    rng = np.random.RandomState(seed)
    dealt = rng.permutation(train)
    dealt = dealt[labels[dealt].argsort(kind="stable")]  # each class is dealt evenly
    held = [dealt[fold::FOLDS] for fold in range(FOLDS)]
    fitted = [rng.permutation(np.setdiff1d(train, rows))[:MOST_ROWS] for rows in held]

    heads = [fit_head(features[r], labels[r], evenly(labels[r]), classes, BIASED) for r in fitted]
    logits = torch.stack([head(features) for head in heads]).mean(0)
    for head, rows in zip(heads, held, strict=True):  # by the head that did not train on them
        logits[rows] = head(features[rows])
    looks = logits.argmax(1).numpy()
    sides = np.where(looks != labels, OOD, ID).astype(np.int8)

    own = logits.numpy()[np.arange(len(labels)), labels]
    rival = logits.scatter(1, torch.tensor(labels)[:, None], -torch.inf).amax(1).numpy()

    right = np.zeros((2, len(labels)), bool)
    for rows, others in zip(fitted, held, strict=True):
        seen, known = features[rows], labels[rows]
        effects = look_effects(seen, torch.tensor(known), torch.tensor(looks[rows]), classes)
        plain = fit_head(seen, known, np.ones(len(rows)), classes, PLAIN)
        robust = fit_head(seen, known, evenly(2 * known + sides[rows]), classes, ROBUST, effects)
        for number, head in enumerate((plain, robust)):
            right[number, others] = head(features[others]).argmax(1).numpy() == labels[others]
    scores = [cell_score(each[train], labels[train], sides[train]) for each in right]
    evidence = Evidence.of((own - rival)[train], scores[1] - scores[0])
    return {
        "side": sides if evidence.suffices else np.full_like(sides, ID),
        "loss": logits.logsumexp(1).numpy() - own,
        "predicted": looks,
        "evidence": np.array(evidence),
    }
