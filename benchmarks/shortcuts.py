"""The means over the tasks of `shortcuts`, from its reference results.

    python -m benchmarks.shortcuts [FIGURE.png]

It prints how the label-free methods fare, and Spread beside its targets. Given a file, it also
draws Spread's gain against the number of answers.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import ROOT
from sfp.report.results import Results
from sfp.report.stats import estimate

EXPERIMENTS = ROOT / "results/reference/shortcuts/experiments"
ANSWERS = {"Spread-24": 24, "Spread-48": 48, "Spread": 96, "Spread-192": 192}
DEVELOPMENT = "dev_"  # each set of experiments, by the start of their names
FINAL = "final_"
ASKED = "asked_"


def scores(prefix: str, metric: str, controls: bool = False) -> pd.DataFrame:
    """Return tasks x methods: the mean over seeds, in one set of experiments."""
    by_task = {}
    for folder in sorted(EXPERIMENTS.glob(f"{prefix}*")):
        if ("control" in folder.name) == controls:
            runs = Results(folder).chosen
            by_task[folder.name.removeprefix(ASKED)] = runs.groupby("method")[metric].mean()
    return pd.DataFrame(by_task).T


def gains(prefix: str, metric: str, controls: bool = False) -> pd.DataFrame:
    """Return tasks x methods: the lead over the same experiment's ERM."""
    found = scores(prefix, metric, controls)
    return found.sub(found["ERM"], axis=0)


def gaps_to_true_groups(prefix: str) -> pd.DataFrame:
    """Return tasks x ceilings: how far ERM's worst group is below each method with true groups."""
    worst = scores(prefix, "worst_group")
    if prefix == ASKED:  # most tasks have Balanced, searched, in their experiment without answers
        worst["Balanced"] = worst["Balanced"].fillna(scores(FINAL, "worst_group")["Balanced"])
    return worst.filter(["Balanced", "Adjusted"]).sub(worst["ERM"], axis=0)


def summary(prefix: str) -> pd.DataFrame:
    """Return a row for each method that ran on every task. The gap is to the better ceiling."""
    gain = gains(prefix, "worst_group").dropna(axis=1)
    gaps = gaps_to_true_groups(prefix)
    columns = {
        "worst group": scores(prefix, "worst_group").mean(),
        "gain, over tasks": gain.apply(lambda each: estimate(each).text(signed=True, digits=1)),
        "% of the gap": 100 * gain.mean() / gaps.mean().max(),
        "% of each task's larger gap": 100 * gain.mean() / gaps.max(axis=1).mean(),
        "least gain in group mean": gains(prefix, "group_mean").min(),
        "on a control": gains(prefix, "accuracy", controls=True).min(),
    }
    return pd.DataFrame(columns).loc[gain.columns].round(1)


def against_targets(searched_erm: bool) -> dict[str, float]:
    """Return Spread's four figures on the final half and Waterbirds.

    Args:
        searched_erm: Measure from the searched ERM of the experiments without answers, on the
            tasks that have one. Otherwise ERM has Spread's own fixed settings.
    """

    def lead(metric: str, controls: bool = False) -> pd.DataFrame:
        found = scores(ASKED, metric, controls)
        erm = found["ERM"]
        if searched_erm:
            erm = scores(FINAL, metric, controls)["ERM"].combine_first(erm)
        return found.sub(erm, axis=0)

    gain = lead("worst_group").mean()
    gap = gain["ERM"] + gaps_to_true_groups(ASKED).mean().max()
    return {
        "% of the worst-group gap closed": 100 * gain["Spread"] / gap,
        "The same, a tenth wrong": 100 * gain["Spread-mistakes"] / gap,
        "Least gain in group mean": lead("group_mean")["Spread"].min(),
        "Least gain on a control": lead("accuracy", controls=True)["Spread"].min(),
    }


def targets() -> pd.DataFrame:
    """Return those figures from both ERMs, beside the least that was aimed for."""
    columns = {
        "from ERM": against_targets(searched_erm=False),
        "from searched ERM": against_targets(searched_erm=True),
    }
    return pd.DataFrame(columns).round(1).assign(target=[80, 60, -2, -1])


def draw_gain_by_answers(file: Path) -> None:
    """Draw the gain in the worst group for each task, and its mean over the tasks."""
    gain = gains(ASKED, "worst_group")
    by_count = gain[list(ANSWERS)].rename(columns=ANSWERS).T
    counts = list(ANSWERS.values())

    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    each_task = axes.plot(by_count, color="0.78", linewidth=0.8)
    each_task[0].set_label(f"Spread, on each of {len(gain)} tasks")
    axes.plot(by_count.mean(axis=1), "o-", color="#0072B2", label="Spread, mean")
    mistaken = gain["Spread-mistakes"].mean()
    axes.plot(96, mistaken, "s", color="#D55E00", label="A tenth of the answers wrong, mean")
    ceiling = gaps_to_true_groups(ASKED).mean().max()
    axes.axhline(ceiling, color="black", linestyle="--", linewidth=1, label="True groups, mean")
    axes.axhline(0, color="black", linewidth=0.6)

    axes.set_xscale("log")
    axes.set_xticks(counts, [str(count) for count in counts])
    axes.minorticks_off()
    axes.set_xlabel("Answers")
    axes.set_ylabel("Worst group, points above ERM")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize="small")
    figure.savefig(file, dpi=160)


def main() -> None:
    """Print the tables, and draw the figure if a file is named."""
    for prefix in (DEVELOPMENT, FINAL, ASKED):
        print(f"\n{prefix}*\n{summary(prefix).to_string()}")
    print(f"\n{targets().to_string()}")
    if len(sys.argv) > 1:
        draw_gain_by_answers(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
