"""Judge one claim of the paper by our results."""

from dataclasses import dataclass, field, replace

import pandas as pd

from sfp.core.errors import unknown
from sfp.report import notes, theory, tidy
from sfp.report.notes import Experiments
from sfp.report.stats import Estimate, estimate
from sfp.report.tables.rendered import INCONCLUSIVE, NOT_REPRODUCED, NOT_RUN, REPRODUCED
from sfp.specs.table import Claim

TOLERANCE = 1.0  # points by which a score may fall short of the paper's
RULE = (
    "A gain is reproduced if its paired 95% interval lies above 0 and reaches the paper's figure, "
    "and not reproduced if it lies below that figure, or below 0 where the paper gives none. "
    f"A score may fall {TOLERANCE:g} point short. Anything else is inconclusive, as is a gain that "
    "the baseline's score leaves no room for, and a verdict that a diverged seed could overturn."
)


@dataclass(frozen=True)
class Judgement:
    """A verdict on a claim, and the figures behind it."""

    word: str
    note: str = ""
    ours: Estimate = field(default_factory=lambda: estimate([]))  # to set against the paper's
    scores: dict[str, float] = field(default_factory=dict)  # of the method, and of its baseline


def judge(claim: Claim, results: Experiments) -> Judgement:
    """Judge a claim by its `experiments`, or by the simulation that it names."""
    if claim.theory:
        ours, holds, note = theory.verdict(claim.theory)
        word = REPRODUCED if holds else NOT_REPRODUCED
        return Judgement(word, note, ours)
    for name in claim.experiments:
        if name not in results:
            return Judgement(NOT_RUN, f"this study has no experiment {name}")
        if results[name].left_out:
            return Judgement(NOT_RUN, results[name].left_out)
        if results[name].folder is None:
            return Judgement(NOT_RUN, notes.NOT_STORED)

    used = {name: results[name] for name in claim.experiments}
    ours = _figure(claim, used, claim.method, claim.baseline)
    scores = {method: _figure(claim, used, method).mean for method in claim.methods}
    obstacle = _obstacle(claim, used, ours)
    if obstacle:
        return Judgement(NOT_RUN, obstacle, ours, scores)

    verdict_on = _score_verdict if claim.baseline is None else _gain_verdict
    found = verdict_on(claim, ours)
    found = replace(found, ours=ours, scores=scores)
    return _qualified(found, claim, used)


def _figure(
    claim: Claim,
    used: Experiments,
    method: str,
    baseline: str | None = None,
) -> Estimate:
    """Return what the claim is about. Of several experiments, each counts as one seed."""
    pool = len(used) > 1
    if claim.metric == "saliency" and baseline:  # the claim is that it falls
        rows = tidy.selected_saliency(used, [baseline], baseline=method, pool=pool)
    elif claim.metric == "saliency":
        rows = tidy.selected_saliency(used, [method], pool=pool)
    elif claim.group is None:
        rows = tidy.scores(
            used,
            methods=[method],
            metric=claim.metric,
            baseline=baseline,
            pool=pool,
        )
    else:
        rows = tidy.scores(
            used,
            methods=[method],
            by=claim.by,
            baseline=baseline,
            pool=pool,
        )
        rows = rows[rows["group"] == claim.group]
    return _only(rows)


def _only(rows: pd.DataFrame) -> Estimate:
    """Read the one estimate in these rows; or an empty one, if there is no row."""
    if not len(rows):
        return estimate([])
    row = rows.to_dict("records")[0]
    return Estimate.of_row(row)


def _obstacle(claim: Claim, used: Experiments, ours: Estimate) -> str:
    """Say why these results cannot judge the claim, if they cannot."""
    experiments = used.values()
    if any(notes.is_stand_in(each.about["caveats"]) for each in experiments):
        return "measured on a stand-in for the dataset"
    if _count(used, claim.methods, "missing"):
        return "some runs have not finished"
    groups = tidy.groups_of(used, claim.by)
    if claim.group is not None and claim.group not in groups:
        return unknown("group", claim.group, groups)
    if not ours.seeds:
        diverged = _count(used, claim.methods, "diverged")
        return f"{diverged} diverged" if diverged else "the results do not have this figure"
    if ours.seeds < 2:
        return "one seed gives no interval"
    return ""


def _score_verdict(claim: Claim, ours: Estimate) -> Judgement:
    """Judge a claim that a method reaches a score."""
    if claim.paper is None:
        note = "it has neither a paper's figure nor a baseline to be judged by"
        return Judgement(INCONCLUSIVE, note)
    least = claim.paper - TOLERANCE
    if ours.mean >= least:
        return Judgement(REPRODUCED)
    _, high = ours.interval
    return Judgement(NOT_REPRODUCED if high < least else INCONCLUSIVE)


def _gain_verdict(claim: Claim, ours: Estimate) -> Judgement:
    """Judge a claim that a method beats its baseline."""
    low, high = ours.interval
    falls_short = high < (claim.paper or 0)
    if low > 0 and falls_short:
        return Judgement(NOT_REPRODUCED, "a smaller gain")
    if low > 0:
        return Judgement(REPRODUCED)
    if high < 0:
        word = NOT_REPRODUCED if falls_short else INCONCLUSIVE
        return Judgement(word, "a loss")
    if falls_short:
        return Judgement(NOT_REPRODUCED, "the interval lies below the paper's figure")
    return Judgement(INCONCLUSIVE, "the interval includes 0")


def _qualified(found: Judgement, claim: Claim, used: Experiments) -> Judgement:
    """Withdraw a verdict that the results cannot carry, and add what weakens it."""
    word = found.word
    remarks = [found.note]
    if claim.baseline and claim.metric == "saliency":
        remarks.append("the figure is the fall, so below 0 is a rise")
    elif claim.baseline and claim.paper:
        baseline_score = found.scores[claim.baseline]
        if baseline_score + claim.paper > 100:
            word = INCONCLUSIVE
            remarks.insert(0, f"no room: {claim.baseline} has {baseline_score:.1f}")

    # The seeds that survive flatter a method, so it does not win on their strength.
    winner = claim.method if word == REPRODUCED else claim.baseline
    if winner and _count(used, [winner], "diverged"):
        word = INCONCLUSIVE

    for trouble in ("diverged", "collapsed"):
        count = _count(used, claim.methods, trouble)
        if count:
            remarks.append(f"{count} {trouble}")
    for method in claim.methods:
        if any(method in each.about["tied"] for each in used.values()):
            remarks.append(f"{method} is not tuned: all points of its search tied")
    note = "; ".join(filter(None, remarks))
    return replace(found, word=word, note=note)


def _count(used: Experiments, methods: list[str], status: str) -> int:
    """Count these methods' runs that have a status, over all of the experiments."""
    total = 0
    for each in used.values():
        for method in methods:
            total += each.count(method, status)
    return total
