"""SparseIRM (Zhou et al. 2022, "Sparse Invariant Risk Minimization").

Each weight has a chance s of being kept, which is learnt with it by projected gradient descent:

    weight x sigmoid((logit(s) + logistic noise) / temperature)

After each step, s is projected onto [0, 1] with a mean of at most the budget. The temperature
falls evenly, and the budget cubically, as in their code.
"""

from pydantic import Field

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import ParameterGroup, Structure
from sfp.specs.base import Positive
from sfp.specs.run import PartSpec
from sfp.specs.search import Range

LAST_TEMPERATURE = 0.03
# The shares of training between which the budget falls.
SHRINK_FROM = 0.28
SHRINK_UNTIL = 0.6
BISECTIONS = 16


class Sparse(Structure["Sparse.Settings"]):
    """SparseIRM's masks, which pair with any objective."""

    presets = {"SparseIRM": {"objective": {"name": "irm"}}}
    ranges = {"keep": Range(low=0.5, high=0.95)}
    removes_weights = True

    class Settings(PartSpec):
        name: str = "sparse"
        keep: float = Field(default=0.95, gt=0, le=1)  # the last budget
        mask_lr: Positive = 6e-3

    def attach(self) -> None:
        """Put a mask on each layer, and start the moments of the chances' own Adam."""
        from sfp.models.masks import ProbableMask, put_on

        device = self.task.hardware.device
        self.state["temperature"] = torch.ones((), device=device)
        layers = self.network.weighted_layers()
        self.masks = []
        for layer in layers:
            mask = ProbableMask(layer.weight, self.state)
            self.masks.append(put_on(layer, mask))
        self.chances: list[Tensor] = [mask.chance for mask in self.masks]
        for number, chance in enumerate(self.chances):
            self.state[f"mean{number}"] = torch.zeros_like(chance)
            self.state[f"square{number}"] = torch.zeros_like(chance)

    def parameter_groups(self) -> list[ParameterGroup]:
        """Leave the chances out of the network's optimiser: under SGD they would hardly move."""
        weights = []
        for name, weight in self.model.named_parameters():
            if not name.endswith(".chance"):
                weights.append(weight)
        return [{"params": weights}]

    def budget(self, steps_done: int) -> float:
        """Return the largest share of the weights that may be kept after this many steps."""
        trained = steps_done / self.task.steps
        progress = (trained - SHRINK_FROM) / (SHRINK_UNTIL - SHRINK_FROM)
        progress = min(max(progress, 0), 1)
        keep = self.settings.keep
        still_to_fall = (1 - progress) ** 3
        return float(keep + (1 - keep) * still_to_fall)

    def is_ready(self, steps_done: int) -> bool:
        """Let the model be selected only once the budget has fallen."""
        return steps_done >= SHRINK_UNTIL * self.task.steps

    def after_step(self, step: int) -> None:
        """Update the chances, cool the masks, and project the chances onto the budget."""
        steps_done = step + 1
        self._adam_step(steps_done)
        cooling = (1 - LAST_TEMPERATURE) * steps_done / self.task.steps
        self.state["temperature"].fill_(1 - cooling)

        budget = self.budget(steps_done)
        shift: Tensor | float = 0.0
        if budget < 1:
            shift = projection_shift(self._all_chances(), budget)
        for chance in self.chances:
            chance.sub_(shift).clamp_(0, 1)

    def _adam_step(self, count: int) -> None:
        """Take the chances' step number `count`, by Adam with its usual betas."""
        # Both moments start at 0, and these undo that bias.
        mean_filled = 1 - 0.9**count
        square_filled = 1 - 0.999**count
        size = self.settings.mask_lr * square_filled**0.5 / mean_filled
        for number, chance in enumerate(self.chances):
            gradient = chance.grad
            assert gradient is not None
            chance.grad = None
            mean = self.state[f"mean{number}"]
            square = self.state[f"square{number}"]
            mean.lerp_(gradient, 0.1)
            square.lerp_(gradient.square_(), 0.001)
            denominator = square.sqrt().add_(1e-12)
            chance.addcdiv_(mean, denominator, value=-size)

    def before_evaluation(self, steps_done: int) -> None:
        """Keep the likeliest weights, as many as training draws on average."""
        chances = self._all_chances()
        expected_removed = (1 - chances).sum()
        removed_count = round(float(expected_removed))
        least_likely = chances.argsort(stable=True)[:removed_count]
        kept = torch.ones_like(chances, dtype=torch.bool)
        kept[least_likely] = False

        sizes = [chance.numel() for chance in self.chances]
        parts = kept.split(sizes)
        for mask, part in zip(self.masks, parts, strict=True):
            mask.kept = part.view(mask.chance.shape)

    def count_removed_weights(self) -> int:
        """Count the weights that evaluation leaves out."""
        removed = [(~mask.kept).sum() for mask in self.masks]
        return int(sum(removed))

    def _all_chances(self) -> Tensor:
        flat = [chance.detach().flatten() for chance in self.chances]
        return torch.cat(flat)


def projection_shift(chances: Tensor, budget: float) -> Tensor:
    """Find the least shift after which the clamped chances average `budget` or less.

    It bisects with no `if`, which would read a value back from a GPU.
    """
    scratch = torch.empty_like(chances)

    def is_over_budget(shift: Tensor) -> Tensor:
        shifted = torch.sub(chances, shift, out=scratch)
        return shifted.clamp_(0, 1).mean() > budget

    no_shift = chances.new_zeros(())
    low = no_shift
    high = chances.max()
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        is_too_small = is_over_budget(middle)
        low = torch.where(is_too_small, middle, low)
        high = torch.where(is_too_small, high, middle)
    return torch.where(is_over_budget(no_shift), high, no_shift)
