"""Cut channels out of the trained ERM model and train nothing, which tests a ranking alone."""

from typing import Any, Literal

from sfp.methods.base.pruning import Pruned, Pruning, Rank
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
        return {"dense": run.stage()} | Pruned.parent_stages(settings, run)

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        own = {"steps": settings.steps, "evaluations": settings.evaluations}
        return train.replace(epochs=None, backbone_lr=None, **own)

    def attach(self) -> None:
        self.network.load_state_dict(self.task.parents["dense"].weights())
        # The classifier alone keeps a gradient, which gives the loop something to go back through.
        self.network.requires_grad_(False).weighted_layers()[-1].requires_grad_(True)
        super().attach()

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [group | {"lr": 0} for group in super().parameter_groups()]

    def start_training(self) -> None:
        self.model.eval()  # BatchNorm's statistics stay as they are

    def is_ready(self, steps_done: int) -> bool:
        """A rule that chooses a step so chooses the share."""
        return True
