"""ERM-cut, our test of a ranking alone: cut channels out of the ERM model, and train nothing."""

from typing import Literal

from sfp.methods.base.pruning import Pruned, Pruning, Rank
from sfp.methods.base.structure import ParameterGroup
from sfp.specs.base import Evaluations, Share, Steps
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec


class Cut(Pruned["Cut.Settings"]):
    """Its steps only measure the channels, so each evaluation is of ERM with more of them cut."""

    presets = {"ERM-cut": {}}

    class Settings(Pruning):
        name: str = "cut"
        rank: Rank = "shortcut"
        layers: Literal["all", "last"] = "last"
        prune_end: Share = 1
        steps: Steps = 200
        evaluations: Evaluations = 5

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the experiment's own ERM run, and for whatever the ranking needs."""
        for_ranking = Pruned.parent_stages(settings, run)
        return {"dense": run.stage()} | for_ranking

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        """Measure for a length of its own."""
        return train.replace(
            steps=settings.steps,
            epochs=None,
            evaluations=settings.evaluations,
            backbone_lr=None,
        )

    def attach(self) -> None:
        """Load ERM's weights, and freeze them."""
        dense = self.task.parents["dense"]
        self.network.load_state_dict(dense.weights())
        self.network.requires_grad_(False)
        # The classifier alone keeps a gradient, which gives the loop something to go back through.
        self.network.classifier.requires_grad_(True)
        super().attach()

    def parameter_groups(self) -> list[ParameterGroup]:
        """Give the optimiser a rate of 0."""
        return [group | {"lr": 0} for group in super().parameter_groups()]

    def start_training(self) -> None:
        """Keep BatchNorm's statistics as they are."""
        self.model.eval()

    def is_ready(self, steps_done: int) -> bool:
        """Allow any step, so that a rule which chooses a step chooses the share."""
        return True
