"""What every builder gives, and the check that its raw data were the published ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sfp.store.datasets import Meta


@dataclass(frozen=True)
class Built:
    """A dataset that is ready to be written. Its images may be made only as they are asked for."""

    images: Iterable[np.ndarray]
    index: pd.DataFrame  # with a column `file`, if the images come from photographs
    meta: Meta


def count_caveats(name: str, found: Sequence[object], published: Sequence[object]) -> list[str]:
    """Return the caveat for data that are not the dataset whose name they carry, or none."""
    if list(found) == list(published):
        return []
    print(f"warning: {name} has the counts {list(found)}; published: {list(published)}.")
    print("After mending the raw data, rebuild with: snakemake STUDY --forcerun fetch", flush=True)
    return [f"Miniature or altered data, not the published {name}"]
