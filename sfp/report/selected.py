"""A finished run as a selection rule sees it. Training records, and selection only reads."""

import io
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.files import write_atomic
from sfp.data.groups import group_keys, metric_groups
from sfp.planning.status import collapse_of
from sfp.report import groupings
from sfp.report.caveats import identical_rows, units_of
from sfp.report.groupings import MOST_PANELS, expected_groups, group_names, metrics, scored
from sfp.report.results import COLUMNS
from sfp.specs.run import kind_of
from sfp.specs.scoring import RULES, Counts
from sfp.store.datasets import Dataset
from sfp.store.runs import Run


class Selected:
    def __init__(self, run: Run, data: Dataset, rule: str) -> None:
        self.run, self.data, self.rule = run, data, RULES[rule]
        self.kind, self.train = kind_of(run.spec.structure), data.index.iloc[data.rows("train")]
        self.step, self.score = run.provenance["selected_step"], run.provenance["score"]
        # A method that fits on validation data has counts there that would flatter it.
        if rule != run.spec.selection and not run.diverged and self.kind.fits_on != "val":
            self.step, self.score = self._selected_anew()

    @cached_property
    def history(self) -> pd.DataFrame:
        return self.run.table("history")

    @cached_property
    def trace(self) -> pd.DataFrame:
        trace = self.run.table("trace")
        if not getattr(self.kind, "removes_weights", True):  # version 0.2 counted any that was 0
            trace.loc[trace["quantity"] == "weights_removed", "value"] = 0
        return trace

    @property
    def is_stored(self) -> bool:
        """Whether the run's model, predictions and channels are those of this step."""
        return bool(self.step == self.run.provenance["selected_step"])

    def counts(self, split: str, step: int | None = None) -> pd.DataFrame:
        history = self.history
        return history[(history["step"] == (step or self.step)) & (history["split"] == split)]

    def _selected_anew(self) -> tuple[int, float]:
        facts, scores = self.run.provenance, {}
        first = facts.get("first_selectable_step")
        if first is None:  # version 0.2 did not record it, and any step from the selected is safe
            parts = {self.run.spec.structure.name, self.run.spec.objective.name}
            is_plain = parts <= {"dense", "erm", "dro", "balanced"}
            first = 1 if is_plain else facts["selected_step"]
        steps = sorted(set(self.history["step"][self.history["step"] >= first]))
        for step in steps if self.rule.chooses_a_step else steps[-1:]:
            rows = self.counts(self.rule.split, step)
            columns = [*rows[["correct", "count", "label"]].to_numpy().T, metric_groups(rows)]
            scores[step] = self.rule.of(Counts(*columns), self.train["label"])
        best = max(reversed(scores), key=lambda step: np.nan_to_num(scores[step]))
        return int(best), scores[best]

    def facts(self) -> dict[str, Any]:
        """Its row of runs.csv."""
        stored = self.run.provenance | {"selected_step": self.step, "score": self.score}
        record = {key: stored[key] for key in COLUMNS["runs"] if key in stored} | stored["versions"]
        if self.run.diverged:
            return record
        test, trace = self.counts("test"), self.trace
        trace = trace[(trace["step"] == self.step) & trace["layer"].isna()]
        val, sizes = self.counts("val"), groupings.by_group(test)["count"]
        by_group = self.rule.reads == "groups" and len(val)
        deciding = groupings.by_group(val)["count"].min() if by_group else val["count"].sum()
        traced = dict(zip(trace["quantity"], trace["value"], strict=True))
        return {
            **traced,
            **record,
            **metrics(test, self.train),
            "collapsed": collapse_of(self.run.folder, stored),
            "empty_groups": self._possible_groups(test) - len(sizes),
            "smallest_group": sizes.min(),
            "selected_on": float(deciding),  # the fewest images that can decide the score
            "removed_leaning": self._removed_leaning(),
            "caveat": self.kind.caveat(self.run),
        }

    def _possible_groups(self, test: pd.DataFrame) -> int:
        meta, envs = self.data.meta, set(test.get("env", ()))
        names = {"label": meta.classes, "attribute": meta.attributes, "env": envs}
        return int(np.prod([len(names[key]) for key in group_keys(test)]))

    def _removed_leaning(self) -> float:
        """The percentage of its removed channels that leant to the attribute."""
        if not self.is_stored or not (self.run.folder / "sensitivity.csv").exists():
            return np.nan
        before = self.channels["sensitivity"].query("moment == 'before pruning'")
        return float(100 * leans_to_attribute(before)[~before["kept"]].astype(float).mean())

    @cached_property
    def channels(self) -> dict[str, pd.DataFrame]:
        tables = {"channels": self.run.table("channels")}
        if (self.run.folder / "sensitivity.csv").exists():
            kept = tables["channels"][["layer", "channel", "kept"]]
            tables["sensitivity"] = self.run.table("sensitivity").merge(kept)
        return tables

    def over_training(self) -> dict[str, pd.DataFrame]:
        per_epoch = len(self.train) / self.run.spec.fitting.batch(len(self.train))
        return {
            name: table.assign(epoch=table["step"] / per_epoch, selected=table["step"] == self.step)
            for name, table in (("curves", self._curves()), ("trace", self.trace))
        }

    def _curves(self) -> pd.DataFrame:
        parts = []
        for by, names in expected_groups(self.data.index, self.data.meta).items():
            if by != "group" or len(names) <= MOST_PANELS:
                named = self.history.assign(group=group_names(self.history, self.data, by))
                sums = named.groupby(["step", "split", "group"])[["count", "correct", "loss"]].sum()
                means = sums[["correct", "loss"]].div(sums["count"], axis=0)
                means = means.assign(accuracy=100 * means["correct"], images=sums["count"], by=by)
                parts.append(means.reset_index())
        for (step, split), counts in self.history.groupby(["step", "split"]):
            table = scored(counts, self.train).drop("accuracy").rename_axis("group").reset_index()
            table = table.rename(columns={"value": "accuracy"}).round({"images": 0})
            parts.append(table.assign(step=step, split=split, by="metric"))
        return pd.concat(parts)

    def test_answers(self, method: str) -> np.ndarray:
        """Whether it got each test image right. Of another step only the counts are known, so
        those answers are dealt out within each group, in one way for all of a method's seeds.
        """
        if self.is_stored:
            table = pd.read_csv(self.run.folder / "predictions.csv").query("split == 'test'")
            return np.asarray(table["label"] == table["predicted"])
        test, counts = self.data.index.iloc[self.data.rows("test")], self.counts("test")
        cell = [name for name in ("env", "label", "attribute") if name in test]
        shuffled = test.sample(frac=1, random_state=zlib.crc32(method.encode()))
        turn = shuffled.groupby(cell).cumcount()
        return np.asarray(turn[test.index].to_numpy() < test.merge(counts, "left", cell)["correct"])


def leans_to_attribute(channels: pd.DataFrame) -> pd.Series:
    """Whether each channel is in the half of its layer that follows the attribute most."""
    lean = channels["attribute"] - channels["label"]
    return lean > lean.groupby(channels["layer"]).transform("median")


def write_answers(chosen: dict[str, Selected], results: Path, out: Path) -> None:
    """A bit for each run and test image, with what resampling needs of each test set."""
    by_test_set: dict[Any, dict[str, Selected]] = {}
    for name, each in chosen.items():
        by_test_set.setdefault((each.run.spec.data, each.run.spec.holdout), {})[name] = each
    arrays: dict[str, Any] = {}
    for number, runs in enumerate(by_test_set.values()):
        first = next(iter(runs.values()))
        data, rows = first.data, first.data.rows("test")
        test = data.index.iloc[rows]
        found, groups = metric_groups(test), np.full(len(rows), -1, np.int32)
        _, firsts, groups[found >= 0] = np.unique(found[found >= 0], True, True)
        keys = test[found >= 0].iloc[firsts][group_keys(test)]
        units = pd.factorize(units_of(data, identical_rows(data, results))[rows])[0]
        order = groups.argsort(kind="stable")  # which compresses well
        answers = [each.test_answers(name.partition("-s")[0])[order] for name, each in runs.items()]
        own = {
            "runs": np.array(list(runs)),
            "correct": np.packbits(answers, axis=1),
            "groups": groups[order],
            "unit_steps": np.diff(pd.factorize(units[order])[0], prepend=0).astype(np.int32),
            "shares": groupings.training_shares(keys, first.train),
        }
        arrays |= {f"{key}{number}": value for key, value in own.items()}
    np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    write_atomic(out / "answers.npz", buffer.getvalue())
