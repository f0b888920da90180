"""How often `sfp compare` finds a planted loss, and how often it invents a difference."""

from collections import Counter

import numpy as np
import pandas as pd

from sfp.audit.compare import judge


def verdicts(planted: bool, trials: int) -> list[str]:
    """On 2,000 images in eight groups. Each model errs on 10%, half of it shared with the other.

    If `planted`, the new one loses 20 points on a group of 100, and gains 3 elsewhere.
    """
    rng, groups = np.random.RandomState(0), np.r_[[0] * 100, 1 + np.arange(1900) % 7]
    images = pd.DataFrame({"label": groups // 2, "attribute": groups % 2}).astype(str)
    found = []
    for _ in range(trials):
        shared, old, new = rng.rand(3, len(groups)) < np.array([[0.05], [0.0526], [0.0526]])
        if planted:
            new = rng.rand(len(groups)) < 0.021
            new[:100] = False
            lost = round(20 + (old & ~shared)[:100].sum())
            new[rng.permutation(np.flatnonzero(~shared[:100]))[:lost]] = True
        scored = images.assign(old=~(shared | old), new=~(shared | new), unit=images.index)
        found.append(judge(scored, {})["verdict"])
    return found


if __name__ == "__main__":
    for planted in (False, True):
        print("A planted loss:" if planted else "Equal models:", Counter(verdicts(planted, 400)))
