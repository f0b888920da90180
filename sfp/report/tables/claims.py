"""Each claim of the paper beside our figure, with a verdict computed from the results."""

import pandas as pd

from sfp.report import theory
from sfp.report.results import Results
from sfp.report.stats import Estimate, estimate
from sfp.report.tables.results import Rendered, without_empty_columns
from sfp.specs.views import Claim, Table

REPRODUCED, NOT_REPRODUCED, NOT_RUN = "reproduced", "not reproduced", "not run"
INCONCLUSIVE = "inconclusive"
TOLERANCE = 1.0  # points by which a score may fall short of the paper's
RULE = (
    "A gain is reproduced if its paired 95% interval lies above 0 and reaches the paper's figure, "
    "and not reproduced if it lies below that figure, or below 0 where the paper gives none. "
    f"A score may fall {TOLERANCE:g} point short. Anything else is inconclusive, as is a gain that "
    "the baseline's score leaves no room for."
)


def claims_table(table: Table, results: dict[str, Results], scale: str) -> Rendered:
    numbers, shown = [], []
    for claim in table.claims:
        ours, verdict, note = judge(claim, results)
        size = "simulation" if claim.theory else scale if ours.seeds else ""
        rules = [results[name].about["selection"] for name in claim.experiments if ours.seeds]
        rule = ", ".join(dict.fromkeys(rules))
        facts = {"scale": size, "selection": rule, "verdict": verdict, "note": note}
        numbers.append({"claim": claim.text, "paper": claim.paper} | ours._asdict() | facts)
        paper = "" if claim.paper is None else f"{claim.paper:{'+' if claim.baseline else ''}g}"
        shown.append(
            {
                "Claim": claim.text,
                "Paper": paper,
                "Ours": ours.text(bool(claim.baseline), table.digits) if ours.seeds else "",
                "Seeds": ours.seeds or "",
                "Scale": size,
                "Selection": rule,
                "Verdict": verdict,
                "Note": note,
            }
        )
    return Rendered(pd.DataFrame(numbers), without_empty_columns(pd.DataFrame(shown)), [RULE])


def judge(claim: Claim, results: dict[str, Results]) -> tuple[Estimate, str, str]:
    if claim.theory:
        ours, holds, note = theory.verdict(claim.theory)
        return ours, REPRODUCED if holds else NOT_REPRODUCED, note
    if absent := [name for name in claim.experiments if name not in results]:
        return estimate([]), NOT_RUN, f"this study has no experiment {absent[0]}"
    used = [results[name] for name in claim.experiments]
    values = [_values(claim, each) for each in used]
    # Over several experiments, such as colour mappings, each experiment is one replicate.
    ours = estimate(values[0] if len(values) == 1 else [each.mean() for each in values])
    methods = [method for method in (claim.method, claim.baseline) if method]
    if not ours.seeds:
        return ours, NOT_RUN, ""
    if any(each.about["caveats"] for each in used):
        return ours, NOT_RUN, "measured on a stand-in for the dataset"
    if any(each.count(method, "missing") for each in used for method in methods):
        return ours, NOT_RUN, "some runs have not finished"
    if ours.seeds < 2:
        return ours, NOT_RUN, "one seed gives no interval"
    verdict, note = _verdict(claim, ours)
    notes = [note]
    if claim.metric == "saliency" and claim.baseline:
        notes.append("the figure is the fall, so below 0 is a rise")
    if claim.baseline and claim.paper and claim.metric != "saliency":
        base = estimate(_by_seed(claim, each, claim.baseline).mean() for each in used).mean
        if base + claim.paper > 100:
            verdict = INCONCLUSIVE
            notes.insert(0, f"no room: {claim.baseline} has {base:.1f}")
    for trouble in ("diverged", "collapsed"):
        if count := sum(each.count(method, trouble) for each in used for method in methods):
            notes.append(f"{count} {trouble}")
    return ours, verdict, "; ".join(filter(None, notes))


def _verdict(claim: Claim, ours: Estimate) -> tuple[str, str]:
    if claim.baseline is None:
        wanted = (claim.paper or 0) - TOLERANCE
        if ours.mean >= wanted:
            return REPRODUCED, ""
        return NOT_REPRODUCED if ours.ci_high < wanted else INCONCLUSIVE, ""
    sign = "a loss" if ours.ci_high < 0 else "a smaller gain" if ours.ci_low > 0 else ""
    if ours.ci_high < (claim.paper or 0):
        return NOT_REPRODUCED, sign or "the interval includes 0"
    return (REPRODUCED, "") if ours.ci_low > 0 else (INCONCLUSIVE, "the interval includes 0")


def _values(claim: Claim, results: Results) -> pd.Series:
    own = _by_seed(claim, results, claim.method)
    if claim.baseline is None:
        return own
    gain = own - _by_seed(claim, results, claim.baseline)
    return -gain if claim.metric == "saliency" else gain  # the claim is that saliency falls


def _by_seed(claim: Claim, results: Results, method: str) -> pd.Series:
    if claim.metric == "saliency":
        rows = results.table("trace")
        rows = rows[(rows["quantity"] == "saliency") & (rows["side"] == "ID")]
        values = 100 * rows["value"]
    elif claim.group is not None:
        rows = results.table("curves")
        rows = rows[
            (rows["by"] == claim.by) & (rows["group"] == claim.group) & (rows["split"] == "test")
        ]
        values = rows["accuracy"]
    else:
        return results.by_seed(method, claim.metric)
    wanted = rows["selected"] & (rows["method"] == method)
    return values[wanted].astype(float).groupby(rows["seed"][wanted]).mean()
