"""`sfp audit`: where one model fails, as facts, as plain sentences and as a page."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.audit.descriptions import Description, describe_slice
from sfp.audit.examined import Examined
from sfp.audit.pages import SHOWN, Answer, Strip, picture_of, render
from sfp.audit.user_images import GivenModel, UserImages
from sfp.core.files import write_atomic, write_json
from sfp.deploy.outputs import check_folder
from sfp.deploy.scores import accuracy, as_csv, breakdown, is_near_chance, name_of, score_text

FORMAT = 1
FACTS_FILE = "audit.json"
OTHER_FILES = {"report.html", "images.csv"}
FEWEST_UNITS = 100  # below which finding nothing means nothing
SUGGESTIVE = 0.03  # a slice with a lower p-value is not ruled out, though it be unconfirmed
FAILING_GAP = 10  # points by which a known group's interval lies below the overall accuracy
LISTED_CONFUSIONS = 5
SHOWN_CONFUSIONS = 3

Score = dict[str, Any]  # as `accuracy` gives it, with any names that `breakdown` adds


@dataclass(frozen=True)
class Origin:
    """What was audited, and how.

    Attributes:
        model: The model's path or name.
        source: The images' path, or words for them.
        backbone: Whose features were searched.
        notes: What was understood in reading the source.
        settings: How the images were prepared for the model.
    """

    model: str
    source: str
    backbone: str
    notes: list[str]
    settings: list[str]


@dataclass(frozen=True)
class Confusion:
    """The number of images of one class that were taken for another."""

    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Audit:
    """What an audit found.

    Attributes:
        verdict: Whether a slice was `found`, there is `none`, or that is `undecided`.
        overall: The accuracy on all images.
        by: The accuracy by split, class and group.
        failing_group: The weakest class or group that the source names, if it is far behind.
        confusions: The commonest mistakes.
        slices: The confirmed slices, the worst first.
    """

    verdict: str
    overall: Score
    by: dict[str, list[Score]]
    failing_group: Score | None
    confusions: list[Confusion]
    slices: list[Description]

    def summary(self) -> list[str]:
        """Put the findings in sentences, the gravest first."""
        sentences = []
        group = self.failing_group
        if group:
            sentences.append(
                f"The model fails on {name_of(group)}: "
                f"it gets {score_text(group)} of those {group['images']:,} images right."
            )
        sentences.append(self._verdict_text())
        score = score_text(self.overall)
        count = self.overall["images"]
        sentences.append(f"It gets {score} of all {count:,} right.")
        if "split" in self.by:
            scores = []
            for row in self.by["split"]:
                scores.append(f"{row['split']} {row['accuracy']:.1f}%")
            sentences.append(f"By split: {', '.join(scores)}.")
        if self.confusions:
            sentences.append(self._mistakes_text())
        for number, found in enumerate(self.slices, start=1):
            sentences.append(f"Slice {number}: {found.text()}")
        return sentences

    def _verdict_text(self) -> str:
        if self.verdict == "none":
            return "No coherent slice of failing images was found."
        if self.verdict == "undecided":
            return "No failing slice was confirmed, but these images cannot rule one out."
        noun = "slice" if len(self.slices) == 1 else "slices"
        return f"The model fails on {len(self.slices)} coherent {noun} of images."

    def _mistakes_text(self) -> str:
        weakest = _weakest(self.by, self.by["class"])
        where = f" in {weakest['split']}" if "split" in weakest else ""
        class_and_score = f"{weakest['label']}, at {weakest['accuracy']:.1f}%"
        mistakes = "; ".join(
            f"{each.label} for {each.predicted} ({each.images})"
            for each in self.confusions[:SHOWN_CONFUSIONS]
        )
        return f"Its weakest class{where} is {class_and_score}. Most often it takes {mistakes}."


@dataclass(frozen=True)
class Rival:
    """What a study's page adds to the audit of its ERM: SFP-C beside it."""

    words: str
    rows: list[dict[str, object]]
    strips: list[Strip]


def audit_model(model: GivenModel, images: UserImages, out: Path) -> list[str]:
    """Audit a user's model into the folder `out`, and return the lines to print."""
    inputs = [model.path, *images.inputs]
    check_folder(out, inputs, FACTS_FILE, OTHER_FILES, replaced_whole=False)
    # A model that does not fit should fail before the features' minutes are spent.
    answers = images.answered_by(model)
    examined = images.examined(answers, model.settings)
    notes = [note.replace("columns ignored", "other columns") for note in images.reading.notes]
    origin = Origin(
        model=str(model.path),
        source=str(images.source.path),
        backbone=images.backbone.name,
        notes=notes,
        settings=model.settings.describe(),
    )
    audit = examine(examined)
    section = audit_section(audit, examined, origin)
    write_audit(audit, examined, origin, section, out)
    warnings = [f"warning: {warning}" for warning in examined.warnings]
    return [*audit.summary(), *origin.settings, *warnings]


def examine(examined: Examined) -> Audit:
    """Score a model's answers, and describe the slices in which it fails."""
    images = examined.images
    overall = accuracy(images)
    by = breakdown(images)
    groups_and_classes = [*by.get("group", ()), *by["class"]]
    weakest = _weakest(by, groups_and_classes)
    is_never_right = weakest["accuracy"] == 0 and overall["accuracy"] > 0
    is_far_behind = weakest["ci_high"] < overall["accuracy"] - FAILING_GAP
    return Audit(
        verdict=_verdict(examined),
        overall=overall,
        by=by,
        failing_group=weakest if is_never_right or is_far_behind else None,
        confusions=_commonest_confusions(images),
        slices=[describe_slice(examined, found) for found in examined.slices],
    )


def _verdict(examined: Examined) -> str:
    """Say whether a slice was found. "none" needs images that could have shown one."""
    if examined.slices:
        return "found"
    has_few_images = examined.images["unit"].nunique() < FEWEST_UNITS
    has_a_hint = any(each.p_value < SUGGESTIVE for each in examined.tried_slices)
    if has_few_images or has_a_hint or is_near_chance(examined.images):
        return "undecided"
    return "none"


def _weakest(by: dict[str, list[Score]], scores: list[Score]) -> Score:
    """Return the lowest of these scores in the last split, which training is least like."""
    if "split" in by:
        last_split = by["split"][-1]["split"]
        scores = [score for score in scores if score["split"] == last_split]
    return min(scores, key=lambda score: (score["accuracy"], -score["images"]))


def _commonest_confusions(images: pd.DataFrame) -> list[Confusion]:
    mistakes = images[~images["correct"]]
    counts = mistakes.groupby(["label", "predicted"]).size()
    confusions = []
    for (label, predicted), count in counts.nlargest(LISTED_CONFUSIONS).items():
        confusions.append(Confusion(label, predicted, count))
    return confusions


def audit_section(
    audit: Audit, examined: Examined, origin: Origin, rival: Rival | None = None
) -> str:
    """Return the audit as HTML, for its own page or for a study's."""

    def strip(heading: str, rows: list[int]) -> Strip:
        pictures = []
        for row in rows:
            image = examined.images.iloc[row]
            answer = Answer("model", image["predicted"], image["correct"])
            picture = picture_of(
                examined.picture(row),
                label=image["label"],
                path=image["path"],
                answers=[answer],
            )
            pictures.append(picture)
        return Strip(heading, pictures)

    mistakes = []
    for each in audit.confusions[:SHOWN_CONFUSIONS]:
        confusion = f"{each.label} taken for {each.predicted}"
        heading = f"{confusion}: {each.images:,} in all"
        cells = {"label": each.label, "predicted": each.predicted}
        rows = _mistakes_with(examined.images, cells)
        mistakes.append(strip(heading, rows))
    failing = None
    group = audit.failing_group
    if group:
        cells = {role: group[role] for role in examined.images.columns if role in group}
        rows = _mistakes_with(examined.images, cells)
        failing = strip(f"Mistakes on {name_of(group)}", rows)
    return render(
        "audit_section.html.j2",
        audit=audit,
        origin=origin,
        warnings=examined.warnings,
        rival=rival,
        failing=failing,
        mistakes=mistakes,
        strip_of=strip,
        score_text=score_text,
    )


def _mistakes_with(images: pd.DataFrame, cells: dict[str, str]) -> list[int]:
    """Pick wrong images that have these cells: one for each unit, and the surest mistakes first."""
    mistakes = images[~images["correct"]]
    for column, value in cells.items():
        mistakes = mistakes[mistakes[column] == value]
    if "confidence" in mistakes:
        mistakes = mistakes.sort_values("confidence", ascending=False, kind="stable")
    one_of_each_unit = mistakes.drop_duplicates("unit")
    return list(one_of_each_unit.index[:SHOWN])


def write_audit(audit: Audit, examined: Examined, origin: Origin, section: str, out: Path) -> None:
    """Write report.html around a section, images.csv and audit.json."""
    page = render("audit.html.j2", origin=origin, section=section)
    write_atomic(out / "report.html", page)

    slices = [str(number or "") for number in examined.slice_numbers]
    images = examined.images.assign(slice=slices)
    first = ["path", "label", "predicted", "slice"]
    columns = [*first, *images.columns.drop(first)]
    write_atomic(out / "images.csv", as_csv(images[columns]))

    findings = asdict(audit)
    overall = findings.pop("overall")
    facts = {
        "format": FORMAT,
        **findings,
        **overall,
        "copies": len(images) - images["content"].nunique(),
        "warnings": examined.warnings,
        "summary": audit.summary(),
        **asdict(origin),
    }
    write_json(out / FACTS_FILE, facts)
