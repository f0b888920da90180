"""DFR (Kirichenko et al. 2023, "Last Layer Re-Training is Sufficient for Robustness to Spurious
Correlations"), in the form that is fitted on validation data.

1. Train ERM, and standardise its features.
2. Fit L1 logistic regressions on samples of the validation data in which every group is as small
   as the smallest. Choose their strength on half of those data.
3. Make the mean of 20 such fits the last layer.
"""

from dataclasses import dataclass

import numpy as np

from sfp.core.lazy import torch
from sfp.data.groups import group_pools
from sfp.methods.base.stages import one_step, refuse_an_objective
from sfp.methods.base.structure import Structure
from sfp.specs.run import Groups, PartSpec, RunSpec
from sfp.specs.scoring import RULES
from sfp.specs.train import TrainSpec

STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # C, the inverse weight of the L1 penalty
FITS = 20
STANDARDISED_ON = 5000  # training images, at most


@dataclass(frozen=True)
class EvenFitter:
    """Fits heads on even samples of some groups. A head is classes x (features, then a bias)."""

    features: np.ndarray
    labels: np.ndarray
    class_count: int
    rng: np.random.RandomState

    def fit(self, groups: list[np.ndarray], strength: float) -> np.ndarray:
        """Fit a head on as many rows of each group as the smallest has."""
        smallest = min(len(group) for group in groups)
        samples = [self.rng.permutation(group)[:smallest] for group in groups]
        rows = np.concatenate(samples)
        return l1_head(
            features=self.features[rows],
            labels=self.labels[rows],
            classes=self.class_count,
            strength=strength,
        )

    def is_right(self, head: np.ndarray) -> np.ndarray:
        """Say for each row whether a head gives it its class."""
        weight = head[:, :-1]
        bias = head[:, -1]
        logits = self.features @ weight.T + bias
        return np.asarray(logits.argmax(1) == self.labels)


class Dfr(Structure["Dfr.Settings"]):
    """Refits the ERM run's last layer, and takes no step."""

    presets = {"DFR": {}}
    fits_on = "val"
    rewinds_to = "dense"
    solved = True

    class Settings(PartSpec):
        name: str = "dfr"
        groups: Groups = "auto"

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the experiment's own ERM run."""
        return {"dense": run.stage()}

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        """Leave the loop nothing to do."""
        return one_step(train)

    @staticmethod
    def check_spec(settings: Settings, run: RunSpec) -> None:
        """Refuse an objective."""
        refuse_an_objective("DFR", run)

    def attach(self) -> None:
        """Load ERM's weights, and replace the last layer's."""
        task = self.task
        dense = task.parents["dense"]
        self.network.load_state_dict(dense.weights())
        self.network.requires_grad_(False)
        self.network.classifier.requires_grad_(True)

        val = task.data.rows("val")
        mean, spread = self._feature_statistics()
        features = task.last_layer_inputs(self.network, val).numpy()
        fitter = EvenFitter(
            features=(features - mean) / spread,
            labels=task.data.column("label")[val],
            class_count=task.class_count,
            rng=np.random.RandomState(task.spec.seed),
        )
        # From here on, a row is a position among the validation rows.
        pools = group_pools(task.data, self.settings.groups, val)
        groups = []
        for pool in pools:
            positions = np.searchsorted(val, pool)
            groups.append(fitter.rng.permutation(positions))

        strength = self._choose_strength(fitter, groups)
        heads = [fitter.fit(groups, strength) for _ in range(FITS)]
        head = np.mean(heads, axis=0)

        # The standardising is folded into the layer, which reads the features as they are.
        weight = head[:, :-1] / spread
        bias = head[:, -1] - weight @ mean
        self._set_last_layer(weight, bias)

    def _feature_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the spread of each feature, over the training images."""
        train = self.task.train_rows
        stride = 1 + len(train) // STANDARDISED_ON
        sample = train[::stride]
        features = self.task.last_layer_inputs(self.network, sample).numpy()
        spread = features.std(0)
        spread = np.where(spread > 0, spread, 1)
        return features.mean(0), spread

    def _choose_strength(self, fitter: EvenFitter, groups: list[np.ndarray]) -> float:
        """Fit on half of each group, and judge on the other. That half scores the run too."""
        task = self.task
        fitted = [group[::2] for group in groups]
        other_halves = [group[1::2] for group in groups]
        held = np.concatenate(other_halves)
        held_rows = task.data.rows("val")[held]

        rule = task.spec.rule
        # Under a rule that reads no validation data, the strength is chosen as it was published.
        reads_val = rule.chooses_a_step and rule.split == "val"
        judge = rule if reads_val else RULES["val_worst_group"]
        outcomes = []
        scores = []
        for strength in STRENGTHS:
            head = fitter.fit(fitted, strength)
            is_right = fitter.is_right(head)[held]
            outcomes.append(is_right)
            scores.append(task.score(judge, held_rows, is_right))
        best = np.nan_to_num(scores).argmax()

        if rule.split == "val":
            self.held_out_score = task.score(rule, held_rows, outcomes[best])
        return STRENGTHS[best]

    def _set_last_layer(self, weight: np.ndarray, bias: np.ndarray) -> None:
        classifier = self.network.classifier
        if len(classifier.weight) == 1:  # a single logit, against a first class fixed at 0
            weight = weight[1:] - weight[:1]
            bias = bias[1:] - bias[:1]
        layer = {"weight": torch.tensor(weight), "bias": torch.tensor(bias)}
        classifier.load_state_dict(layer)

    def start_training(self) -> None:
        """Keep BatchNorm's statistics, which are part of the frozen features."""
        self.model.eval()


def l1_head(features: np.ndarray, labels: np.ndarray, classes: int, strength: float) -> np.ndarray:
    """Fit an L1 logistic regression of each class against the rest: its weights, then its bias."""
    from sklearn.linear_model import LogisticRegression

    width = features.shape[1]
    head = np.zeros((classes, width + 1))
    head[:, -1] = -1e4  # for a class that validation lacks
    for label in np.unique(labels):
        model = LogisticRegression(
            C=strength,
            l1_ratio=1,
            solver="liblinear",
            random_state=0,
        )
        model.fit(features, labels == label)
        head[label, :-1] = model.coef_[0]
        head[label, -1] = model.intercept_[0]
    # With two classes the fits mirror each other, so their difference would count twice.
    if classes == 2:
        return head / 2
    return head
