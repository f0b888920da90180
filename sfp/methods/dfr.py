"""DFR (Kirichenko et al. 2023): refit the ERM run's last layer on even groups."""

import numpy as np

from sfp.core.lazy import torch
from sfp.data.groups import group_pools
from sfp.methods.base.heads import one_step, refuse_an_objective
from sfp.methods.base.structure import Structure
from sfp.specs.run import Groups, PartSpec, RunSpec
from sfp.specs.scoring import RULES
from sfp.specs.train import TrainSpec

STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # C, the inverse weight of the L1 penalty
FITS = 20


class Dfr(Structure["Dfr.Settings"]):
    """It fits an L1 logistic regression on the validation data, and takes no step."""

    presets = {"DFR": {}}
    fits_on = "val"
    rewinds_to = "dense"
    solved = True

    class Settings(PartSpec):
        name: str = "dfr"
        groups: Groups = "auto"

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        return {"dense": run.stage()}

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        return one_step(train)

    @staticmethod
    def check_spec(settings: Settings, run: RunSpec) -> None:
        refuse_an_objective("DFR", run)

    def attach(self) -> None:
        self.network.load_state_dict(self.task.parents["dense"].weights())
        self.network.requires_grad_(False)
        self.network.weighted_layers()[-1].requires_grad_(True)
        rng, val = np.random.RandomState(self.task.spec.seed), self.task.data.rows("val")
        self._solve(val, rng)

    def _solve(self, val: np.ndarray, rng: np.random.RandomState) -> None:
        """C is chosen on half of the validation data, and the final fits use all of it."""
        task = self.task
        sample = task.train_rows[:: 1 + len(task.train_rows) // 5000]
        train = task.last_layer_inputs(self.network, sample).numpy()
        mean, spread = train.mean(0), np.where(train.std(0) > 0, train.std(0), 1)
        features = (task.last_layer_inputs(self.network, val).numpy() - mean) / spread
        labels, classes = task.data.column("label")[val], len(task.data.meta.classes)
        pools = group_pools(task.data, self.settings.groups, val)
        groups = [rng.permutation(np.searchsorted(val, pool)) for pool in pools]

        def fit(pools: list[np.ndarray], strength: float) -> np.ndarray:
            rows = np.concatenate([rng.permutation(pool)[: min(map(len, pools))] for pool in pools])
            return l1_head(features[rows], labels[rows], classes, strength)

        held = np.concatenate([pool[1::2] for pool in groups])

        def answers(strength: float) -> np.ndarray:
            head = fit([pool[::2] for pool in groups], strength)
            return np.asarray((features @ head[:, :-1].T + head[:, -1]).argmax(1) == labels)[held]

        # Under a rule that reads no validation data, C is chosen as it was published.
        rule, right = task.spec.rule, {strength: answers(strength) for strength in STRENGTHS}
        judge = rule if rule.chooses_a_step and rule.split == "val" else RULES["val_worst_group"]
        best = max(right, key=lambda C: np.nan_to_num(task.score(judge, val[held], right[C])))
        if rule.split == "val":
            self.held_out_score = task.score(rule, val[held], right[best])
        head = np.mean([fit(groups, best) for _ in range(FITS)], 0)
        weight = head[:, :-1] / spread
        bias = head[:, -1] - weight @ mean
        last = self.network.weighted_layers()[-1]
        if len(last.weight) == 1:  # a single logit, against a first class fixed at 0
            weight, bias = weight[1:] - weight[:1], bias[1:] - bias[:1]
        last.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})

    def start_training(self) -> None:
        self.model.eval()  # BatchNorm's statistics are part of the frozen features


def l1_head(features: np.ndarray, labels: np.ndarray, classes: int, strength: float) -> np.ndarray:
    """L1 logistic regression of each class against the rest: its weights, then its bias."""
    from sklearn.linear_model import LogisticRegression

    head = np.zeros((classes, features.shape[1] + 1))
    head[:, -1] = -1e4  # for a class that validation lacks
    for label in np.unique(labels):
        model = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", random_state=0)
        model.fit(features, labels == label)
        head[label] = [*model.coef_[0], *model.intercept_]
    return head / 2 if classes == 2 else head
