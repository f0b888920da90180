"""How often `sfp compare` and `sfp repair` invent a difference, or miss a planted one."""

from collections import Counter

import numpy as np
import pandas as pd

from sfp.audit.changes import measure_changes
from sfp.audit.evidence import weigh

SMALL_GROUP = 100  # of 2,000 images in eight groups
PLANTED_LOSS = 20  # images of the small group, and so points


def verdicts(planted: bool, trials: int) -> list[str]:
    """Compare simulated models, each of which errs on 10% of images, half of them shared.

    If `planted`, the new one loses 20 points on the small group, and gains 3 elsewhere.
    """
    rng = np.random.RandomState(0)
    groups = np.concatenate([np.zeros(SMALL_GROUP, int), 1 + np.arange(1900) % 7])
    images = _images_in(groups)
    in_small_group = groups == 0

    found = []
    for _ in range(trials):
        both_err = rng.rand(len(groups)) < 0.05
        old_errs = rng.rand(len(groups)) < 0.0526
        new_errs = rng.rand(len(groups)) < 0.0526
        if planted:
            new_errs = (rng.rand(len(groups)) < 0.021) & ~in_small_group
            breakable = np.flatnonzero(in_small_group & ~both_err)
            count = PLANTED_LOSS + old_errs[breakable].sum()
            new_errs[rng.permutation(breakable)[:count]] = True
        scored = images.assign(old=~(both_err | old_errs), new=~(both_err | new_errs))
        found.append(str(measure_changes(scored).verdict))
    return found


def false_repairs(rare_size: int, trials: int) -> int:
    """Count the trials in which a model passes as a repair of one that is just as good.

    Two usual groups of 200 images score 95%, and two rare groups 40%. The models err independently.
    """
    rng = np.random.RandomState(0)
    groups = np.repeat(range(4), [200, rare_size, rare_size, 200])
    accuracies = np.array([0.95, 0.4, 0.4, 0.95])[groups]
    images = _images_in(groups)

    passes = 0
    for _ in range(trials):
        old, new = rng.rand(2, len(groups)) < accuracies
        passes += weigh(images.assign(old=old, new=new)).shows_a_repair
    return passes


def _images_in(groups: np.ndarray) -> pd.DataFrame:
    """Return independent images in these numbered groups, of which each class has two."""
    images = pd.DataFrame({"label": groups // 2, "attribute": groups % 2}).astype(str)
    return images.assign(unit=images.index)


if __name__ == "__main__":
    print("Equal models:", Counter(verdicts(planted=False, trials=400)))
    print("A planted loss:", Counter(verdicts(planted=True, trials=400)))
    for size in (10, 30, 200):
        print(f"False repairs, with rare groups of {size}: {false_repairs(size, 400)} of 400")
