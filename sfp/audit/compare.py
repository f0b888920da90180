"""`sfp compare OLD NEW SOURCE`: where a new model is worse, and where it is better."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sfp.audit.findings import SHOWN, Subject, embedded, halves, slices_of
from sfp.core.files import write_atomic, write_json
from sfp.deploy.scores import breakdown, name_of
from sfp.report.page import template

FORMAT = 1
LEVEL = 0.04  # the chance of any false finding, over all looks
VERDICTS = {
    "better": "The new model is better, and nowhere clearly worse.",
    "worse": "The new model is worse, and nowhere clearly better.",
    "mixed": "The new model is worse in some places, and better in others.",
    "undecided": "These images cannot tell the two models apart.",
}


def change(images: pd.DataFrame, looks: int) -> dict[str, Any]:
    """From `old` to `new`. The interval is Bonett and Price's (2012) for paired proportions, with
    a unit's images summed, and at Bonferroni's level for this many looks.
    """
    changes = images["new"].astype(float) - images["old"]
    units = changes.groupby(images["unit"]).agg(["sum", "size"])
    units, count = units / units["size"].mean(), len(units) + 2  # one imagined change each way
    centre = units["sum"].sum() / count
    spread = np.sqrt(np.square(units["sum"] - centre * units["size"]).sum() + 2 + 2 * centre**2)
    margin = -ndtri(LEVEL / 2 / looks) * spread / count
    low, high = np.clip([100 * (centre - margin), 100 * (centre + margin)], -100, 100).tolist()
    shown = changes[~images["unit"].duplicated()].sample(frac=1, random_state=0)
    return {
        "images": len(images),
        **(100 * images[["old", "new"]].mean()).to_dict(),
        "difference": 100 * float(changes.mean()),
        "ci_low": low,
        "ci_high": high,
        "finding": "worse" if high < 0 else "better" if low > 0 else "",
        "now_wrong": shown.index[shown < 0][:SHOWN].tolist(),
        "now_right": shown.index[shown > 0][:SHOWN].tolist(),
    }


def judge(images: pd.DataFrame, slices: dict[str, np.ndarray]) -> dict[str, Any]:
    """`images` has whether the `old` and the `new` model got each right."""
    parts = [("overall", "all images", images)]
    for kind, rows in breakdown(images, lambda part: {"part": part}).items():
        parts += [(kind, name_of(row), row["part"]) for row in rows]
    parts += [("slice", name, images[members]) for name, members in slices.items()]
    looks = [{"kind": kind, "name": name} | change(part, len(parts)) for kind, name, part in parts]
    findings = {look["finding"] for look in looks} - {""}
    verdict = "mixed" if len(findings) > 1 else findings.pop() if findings else "undecided"
    overall, looks = looks[0], sorted(looks[1:], key=lambda look: look["difference"])
    worse, better = ([x for x in looks if x["finding"] == word] for word in ("worse", "better"))
    summary = [VERDICTS[verdict], *map(look_text, [*worse[:10], overall, *better[-3:]])]
    return {"verdict": verdict, "summary": summary, "overall": overall, "looks": looks}


def look_text(look: dict[str, Any]) -> str:
    return (
        f"{look['finding'].title() or 'Undecided'} on {look['name']}: {look['old']:.1f}% to "
        f"{look['new']:.1f}% of {look['images']:,}, a change of {look['difference']:+.1f} "
        f"({look['ci_low']:+.1f} to {look['ci_high']:+.1f})."
    )


def write_comparison(old: Subject, new: Subject, out: Path, about: dict[str, Any]) -> Any:
    """`out` is the JSON file. `about` goes into it, and any sentences that it has `lead`."""
    slices, sought = {}, old.images["unit"].isin(old.images["unit"][halves(old)[0]])
    for name, subject in (("old", old), ("new", new)):
        for number, each in enumerate(slices_of(subject)[0], 1):
            label = old.images["label"][each.members].mode()[0]
            # Where a slice was sought, its own model's errors chose its members.
            slices[f"slice {number} of the {name} model, mostly {label}"] = each.members & ~sought
    images = old.images.assign(old=old.images["correct"], new=new.images["correct"])
    facts: dict[str, Any] = {"format": FORMAT} | judge(images, slices) | about
    facts["summary"] = [*facts.pop("lead", ()), *facts["summary"]]
    facts["warnings"] = [note for note in old.warnings if note in new.warnings]
    for name, own in (("old", old), ("new", new)):
        alone = [note for note in own.warnings if note not in facts["warnings"]]
        facts["warnings"] += [f"The {name} model: {note}" for note in alone]
    shown = {"old": old.images.to_dict("records"), "new": new.images.to_dict("records")}
    page = template("compare.html.j2").render(
        facts=facts, picture=lambda row: embedded(old.picture(row)), look_text=look_text, **shown
    )
    write_atomic(out.with_name("report.html"), page)
    write_json(out, facts)
    return facts
