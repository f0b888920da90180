"""A finished run as a selection rule sees it. Training records, and selection only reads."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sfp.data.groups import group_keys, metric_groups
from sfp.planning.collapse import collapse_of
from sfp.report.counts import scores_over_training
from sfp.report.groupings import by_group, metrics
from sfp.specs.run import kind_of
from sfp.specs.scoring import RULES, Counts
from sfp.store.datasets import Dataset
from sfp.store.runs import Run

# Parts that may be selected at any step, for runs that did not record their first selectable one.
PLAIN_PARTS = {"dense", "erm", "dro", "balanced"}


class Selected:
    """A run, with the step that a rule selects and that step's score.

    Args:
        run: The finished run.
        data: Its dataset, with any held-out domain as the test split.
        rule: The name of the rule, which need not be the one that the run trained under.
    """

    def __init__(self, run: Run, data: Dataset, rule: str) -> None:
        self.run = run
        self.data = data
        self.rule = RULES[rule]
        self.kind = kind_of(run.spec.structure)
        self.step = run.provenance["selected_step"]
        self.score = run.provenance["score"]
        # A method that fits on validation data has counts there that would flatter it.
        can_choose_again = not run.diverged and self.kind.fits_on != "val"
        if rule != run.spec.selection and can_choose_again:
            self.step, self.score = self._selected_anew()

    @property
    def train(self) -> pd.DataFrame:
        """The dataset's training rows."""
        rows = self.data.rows("train")
        return self.data.index.iloc[rows]

    @cached_property
    def history(self) -> pd.DataFrame:
        """The counts of each cell at each evaluation."""
        return self.run.table("history")

    @cached_property
    def trace(self) -> pd.DataFrame:
        """The other quantities that each evaluation measured."""
        trace = self.run.table("trace")
        if not getattr(self.kind, "removes_weights", True):  # version 0.2 counted any that was 0
            is_removed_share = trace["quantity"] == "weights_removed"
            trace.loc[is_removed_share, "value"] = 0
        return trace

    @property
    def is_stored(self) -> bool:
        """Whether the run's model, predictions and channels are those of the selected step."""
        return bool(self.step == self.run.provenance["selected_step"])

    @property
    def has_sampled_curves(self) -> bool:
        """Whether some evaluation scored only a sample of the test images."""
        evaluations = self.history["step"].nunique()
        return len(self._steps_scored_whole("test")) < evaluations

    def counts(self, split: str, step: int) -> pd.DataFrame:
        """Return the counts of one split's cells at one step."""
        at_step = self.history["step"] == step
        in_split = self.history["split"] == split
        return self.history[at_step & in_split]

    def _steps_scored_whole(self, split: str) -> list[int]:
        """Return the steps at which all of a split's images were scored, and not a sample."""
        rows = self.history[self.history["split"] == split]
        images = rows.groupby("step")["count"].sum()
        is_whole = images == images.max()
        return list(images.index[is_whole])

    def _selected_anew(self) -> tuple[int, float]:
        """Return the best step under the rule, the latest of equals, and its score."""
        first = self._first_selectable_step()
        whole = self._steps_scored_whole("test")
        steps = [step for step in whole if step >= first]
        if not self.rule.chooses_a_step:
            steps = steps[-1:]
        scores = {step: self._score_at(step) for step in steps}
        latest_first = reversed(steps)
        best = max(latest_first, key=lambda step: np.nan_to_num(scores[step]))
        return int(best), scores[best]

    def _first_selectable_step(self) -> int:
        recorded = self.run.provenance.get("first_selectable_step")
        if recorded is not None:
            return int(recorded)
        # Version 0.2 did not record it. Any step from the one that it selected is safe.
        spec = self.run.spec
        parts = {spec.structure.name, spec.objective.name}
        return 1 if parts <= PLAIN_PARTS else self.step

    def _score_at(self, step: int) -> float:
        """Return the rule's score of the model at one step."""
        cells = self.counts(self.rule.split, step)
        counts = Counts(
            correct=cells["correct"].to_numpy(),
            count=cells["count"].to_numpy(),
            label=cells["label"].to_numpy(),
            part=metric_groups(cells),
        )
        return self.rule.of(counts, self.train["label"])

    def facts(self) -> dict[str, Any]:
        """Return what runs.csv may say of the run, by column."""
        selection = {"selected_step": self.step, "score": self.score}
        provenance = self.run.provenance | selection
        recorded = provenance | provenance["versions"]
        if self.run.diverged:
            return recorded

        val = self.counts("val", self.step)
        return {
            **self._traced(),
            **recorded,
            **self._test_figures(),
            "collapsed": collapse_of(self.run.folder, provenance),
            "selected_on": self._fewest_deciding(val),
            "val_loss": _mean_loss(val),
            "removed_leaning": self._removed_leaning(),
            "caveat": self.kind.caveat(self.run),
        }

    def _traced(self) -> dict[str, float]:
        """Return the quantities of the whole network at the selected step."""
        at_step = self.trace[self.trace["step"] == self.step]
        rows = at_step[at_step["layer"].isna()]
        return dict(zip(rows["quantity"], rows["value"], strict=True))

    def _test_figures(self) -> dict[str, float]:
        """Return the metrics and the groups' sizes, unless only a sample was ever tested."""
        if self.run.spec.train.test_images:
            return {}
        test = self.counts("test", self.step)
        group_sizes = by_group(test)["count"]
        return metrics(test, self.train) | {
            "empty_groups": self._possible_groups(test) - len(group_sizes),
            "smallest_group": group_sizes.min(),
        }

    def _possible_groups(self, test: pd.DataFrame) -> int:
        """Count the groups that the test images could fall into, with or without images."""
        sizes = {
            "label": len(self.data.meta.classes),
            "attribute": len(self.data.meta.attributes),
            "env": test["env"].nunique() if "env" in test else 0,
        }
        return math.prod(sizes[key] for key in group_keys(test))

    def _fewest_deciding(self, val: pd.DataFrame) -> float:
        """Return the fewest validation images that can decide the score."""
        if self.rule.reads == "groups" and len(val):
            group_sizes = by_group(val)["count"]
            return float(group_sizes.min())
        return float(val["count"].sum())

    def _removed_leaning(self) -> float:
        """Return the percentage of the removed channels that leant to the attribute."""
        if not self.is_stored or not self._has_sensitivity():
            return math.nan
        before = self.channels["sensitivity"].query("moment == 'before pruning'")
        leans = leans_to_attribute(before)
        of_removed = leans[~before["kept"]]
        return float(100 * of_removed.astype(float).mean())

    def _has_sensitivity(self) -> bool:
        return (self.run.folder / "sensitivity.csv").exists()

    @cached_property
    def channels(self) -> dict[str, pd.DataFrame]:
        """The tables that have a row for each channel, by name."""
        tables = {"channels": self.run.table("channels")}
        if self._has_sensitivity():
            kept = tables["channels"][["layer", "channel", "kept"]]
            sensitivity = self.run.table("sensitivity")
            tables["sensitivity"] = sensitivity.merge(kept)
        return tables

    def over_training(self, units: np.ndarray) -> dict[str, pd.DataFrame]:
        """Return the curves and the trace, by name. `units` has the unit of each image."""
        images = len(self.train)
        batch_size = self.run.spec.fitting.batch(images)
        steps_per_epoch = images / batch_size

        def timed(table: pd.DataFrame) -> pd.DataFrame:
            steps = table["step"]
            return table.assign(
                epoch=steps / steps_per_epoch,
                selected=steps == self.step,
            )

        curves = scores_over_training(self.history, self.data, units)
        return {"curves": timed(curves), "trace": timed(self.trace)}

    def test_answers(self) -> np.ndarray:
        """Return whether the stored model got each test image right."""
        predictions = pd.read_csv(self.run.folder / "predictions.csv")
        test = predictions[predictions["split"] == "test"]
        return np.asarray(test["label"] == test["predicted"])


def _mean_loss(counts: pd.DataFrame) -> float:
    """Return the loss of the average image in some cells; or NaN, if there are none."""
    if not len(counts):
        return math.nan
    return float(counts["loss"].sum() / counts["count"].sum())


def leans_to_attribute(channels: pd.DataFrame) -> pd.Series:
    """Return whether each channel is in the half of its layer that follows the attribute most."""
    lean = channels["attribute"] - channels["label"]
    layer_medians = lean.groupby(channels["layer"]).transform("median")
    return lean > layer_medians
