"""The means over the tasks of `shortcuts`, from its reference results."""

import numpy as np
import pandas as pd

from benchmarks.common import ROOT
from sfp.report.results import Results
from sfp.report.stats import estimate


def scores(half: str, metric: str, controls: bool = False) -> pd.DataFrame:
    """Tasks x methods: the mean over seeds."""
    folders = sorted(ROOT.glob(f"results/reference/shortcuts/experiments/{half}_*"))
    chosen = {f.name: Results(f).chosen for f in folders if ("control" in f.name) == controls}
    return pd.DataFrame({k: runs.groupby("method")[metric].mean() for k, runs in chosen.items()}).T


if __name__ == "__main__":
    for half in ("dev", "final"):
        worst = scores(half, "worst_group")
        gains = worst.sub(worst["ERM"], axis=0)
        means, plain = scores(half, "group_mean"), scores(half, "accuracy", controls=True)
        table = {
            "worst group": worst.mean(),
            "gain, over tasks": gains.apply(lambda each: estimate(each).text(True, 1)),
            "% of the gap": 100 * gains.mean() / gains["Balanced"].mean(),
            "largest loss in group mean": np.minimum(means.sub(means["ERM"], axis=0).min(), 0),
            "on controls": np.minimum(plain.sub(plain["ERM"], axis=0).min(), 0),
        }
        print(half, pd.DataFrame(table).round(1).to_string(), sep="\n")
        print("WLA less XRM:", estimate(worst["WLA"] - worst["XRM"]).text(True, 1))
