"""Each claim of the paper beside our figure, with a verdict computed from the results."""

import math

import pandas as pd

from sfp.report import theory
from sfp.report.results import Results, interval_note
from sfp.report.stats import Estimate, estimate, wilson
from sfp.report.tables.results import Rendered, search_of, without_empty_columns
from sfp.specs.table import Claim, Table

REPRODUCED, NOT_REPRODUCED, NOT_RUN = "reproduced", "not reproduced", "not run"
INCONCLUSIVE = "inconclusive"
TOLERANCE = 1.0  # points by which a score may fall short of the paper's
RULE = (
    "A gain is reproduced if its paired 95% interval lies above 0 and reaches the paper's figure, "
    "and not reproduced if it lies below that figure, or below 0 where the paper gives none. "
    f"A score may fall {TOLERANCE:g} point short. Anything else is inconclusive, as is a gain that "
    "the baseline's score leaves no room for."
)


def claims_table(
    table: Table, results: dict[str, Results], scale: str, judged: bool = True
) -> Rendered:
    """With a second figure and verdict for each claim, if any names `tuned` experiments."""
    numbers, shown = [], []
    columns = {"": ("Ours", "Verdict")}
    if any(claim.tuned for claim in table.claims):
        columns = {"": ("As published", "Verdict"), "tuned_": ("Equally tuned", "Verdict, tuned")}
    for claim in table.claims:
        paper = "" if claim.paper is None else f"{claim.paper:{'+' if claim.baseline else ''}g}"
        record = {"claim": claim.text, "paper": claim.paper}
        row, signed = {"Claim": claim.text, "Paper": paper}, bool(claim.baseline or claim.theory)
        for prefix, (figure, word) in columns.items():
            own = claim.replace(experiments=claim.tuned, theory=None) if prefix else claim
            if not (own.experiments or own.theory):
                continue
            ours, verdict, note = judge(own, results)
            verdict, note = (verdict, note) if judged else (NOT_RUN, "a rehearsal")
            facts = ours._asdict() | {"verdict": verdict, "note": note}
            record |= {prefix + key: value for key, value in facts.items()}
            row[figure] = ours.text(signed, table.digits) if ours.seeds else ""
            row[word] = f"{verdict}: {note}" if note else verdict
        used = [results[name] for name in claim.sources if name in results]
        setting = {
            "scale": "simulation" if claim.theory else scale if used else "",
            "selection": ", ".join(dict.fromkeys(each.about["selection"] for each in used)),
            "search": "; ".join(dict.fromkeys(search_of(each, claim.method) for each in used)),
        }
        numbers.append(record | setting)
        row["Seeds"] = str(record.get("seeds") or record.get("tuned_seeds") or "")
        shown.append(row | {key.title(): setting[key] for key in ("search", "selection")})
    verdicts = [name for pair in columns.values() for name in pair]
    order = ["Claim", "Paper", *verdicts, "Seeds", "Search", "Selection"]
    frame = without_empty_columns(pd.DataFrame(shown, columns=order).fillna(""))
    notes = [f"Scale: {scale}."] * bool(scale) + [f"Figures have {interval_note(results)}.", RULE]
    return Rendered(pd.DataFrame(numbers), frame, notes)


def judge(claim: Claim, results: dict[str, Results]) -> tuple[Estimate, str, str]:
    if claim.theory:
        ours, holds, note = theory.verdict(claim.theory)
        return ours, REPRODUCED if holds else NOT_REPRODUCED, note
    if absent := [name for name in claim.experiments if name not in results]:
        return estimate([]), NOT_RUN, f"this study has no experiment {absent[0]}"
    used = [results[name] for name in claim.experiments]
    ours = _estimate(claim, used)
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


def _estimate(claim: Claim, used: list[Results]) -> Estimate:
    values = [_values(claim, each) for each in used]
    # Over several experiments, such as colour mappings, each experiment is one replicate.
    ours = estimate(values[0] if len(values) == 1 else [each.mean() for each in values])
    if claim.metric == "saliency" or ours.seeds < 2:
        return ours
    if len(used) == 1 and claim.group is None:
        return used[0].estimate(claim.method, claim.metric, claim.baseline)
    # Of one group only the counts are kept. Its two methods are taken to err independently.
    spreads = []
    for method in filter(None, (claim.method, claim.baseline)):
        rows = pd.concat(_curve(claim, each, method) for each in used)
        images = rows["images"].mean()
        low, high = wilson(rows["accuracy"].mean() / 100 * images, images)
        spreads.append((high - low) / 2)
    m = math.hypot(*spreads, ours.ci_high - ours.mean)
    return ours._replace(total_ci_low=ours.mean - m, total_ci_high=ours.mean + m)


def _verdict(claim: Claim, ours: Estimate) -> tuple[str, str]:
    low, high = ours.interval
    if claim.baseline is None:
        if claim.paper is None:
            return INCONCLUSIVE, "it has neither a paper's figure nor a baseline to be judged by"
        if ours.mean >= claim.paper - TOLERANCE:
            return REPRODUCED, ""
        return NOT_REPRODUCED if high < claim.paper - TOLERANCE else INCONCLUSIVE, ""
    sign = "a loss" if high < 0 else "a smaller gain" if low > 0 else ""
    if high < (claim.paper or 0):
        return NOT_REPRODUCED, sign or "the interval includes 0"
    return (REPRODUCED, "") if low > 0 else (INCONCLUSIVE, "the interval includes 0")


def _values(claim: Claim, results: Results) -> pd.Series:
    own = _by_seed(claim, results, claim.method)
    if claim.baseline is None:
        return own
    gain = own - _by_seed(claim, results, claim.baseline)
    return -gain if claim.metric == "saliency" else gain  # the claim is that saliency falls


def _by_seed(claim: Claim, results: Results, method: str) -> pd.Series:
    if claim.metric == "saliency":
        rows = results.table("trace").query("selected and quantity == 'saliency' and side == 'ID'")
        return 100 * rows[rows["method"] == method].groupby("seed")["value"].mean().astype(float)
    if claim.group is None:
        return results.by_seed(method, claim.metric)
    return _curve(claim, results, method).groupby("seed")["accuracy"].mean()


def _curve(claim: Claim, results: Results, method: str) -> pd.DataFrame:
    """The selected test scores that the claim is about."""
    overall = ("all", "all") if claim.metric == "accuracy" else ("metric", claim.metric)
    by, group = overall if claim.group is None else (claim.by, claim.group)
    rows = results.table("curves").astype({"accuracy": float, "images": float})
    wanted = (rows["by"] == by) & (rows["group"] == group) & (rows["method"] == method)
    return rows[wanted & rows["selected"] & (rows["split"] == "test")]
