"""`sfp compare OLD NEW SOURCE`: where a new model is worse, and where it is better."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from sfp.audit.changes import Changes, Look, Subset, measure_changes
from sfp.audit.examined import Examined
from sfp.audit.pages import Answer, Strip, picture_of, render
from sfp.audit.user_images import GivenModel, UserImages
from sfp.core.errors import first_few
from sfp.core.files import write_atomic, write_json
from sfp.deploy.evidence import judged_images, seen_in_training, shortfalls
from sfp.deploy.outputs import check_folder
from sfp.deploy.scores import as_csv

FORMAT = 2  # format 1 counted training images too
FACTS_FILE = "compare.json"
OTHER_FILES = {"report.html", "changes.csv"}
MOST_PICTURED = 6  # looks that got worse
SUSPECT_FALL = 10  # points, past which even an undecided look is pictured

Gate = Literal["passed", "failed", "too little evidence"]


@dataclass(frozen=True)
class Comparison:
    """Two models' answers to the same images."""

    old: Examined
    new: Examined

    @property
    def models(self) -> dict[str, Examined]:
        """Both, by the words that a report uses for them."""
        return {"old": self.old, "new": self.new}

    @cached_property
    def changes(self) -> Changes:
        """The paired changes, among them those on the slices in which either model fails."""
        images = self.old.images.assign(
            old=self.old.images["correct"], new=self.new.images["correct"]
        )
        subsets = [*_subsets("old", self.old), *_subsets("new", self.new)]
        return measure_changes(images, subsets)

    def warnings(self) -> list[str]:
        """Return the warnings about both models, and then those about one."""
        shared = [warning for warning in self.old.warnings if warning in self.new.warnings]
        own = [
            f"The {model} model: {warning}"
            for model, examined in self.models.items()
            for warning in examined.warnings
            if warning not in shared
        ]
        return shared + own

    def facts(self) -> dict[str, object]:
        """Return what compare.json and repair.json share."""
        return asdict(self.changes) | {"warnings": self.warnings()}

    def pictured(self) -> list[tuple[Look, list[Strip]]]:
        """Return the looks that a page shows, each with images that changed either way."""
        undecided = self.changes.found("")
        suspect = [look for look in undecided if look.difference < -SUSPECT_FALL]
        falls = [*self.changes.found("worse"), *suspect]
        looks = [*falls[:MOST_PICTURED], self.changes.overall]
        pictured = []
        for look in looks:
            broken = self._strip(
                heading="Broken: was right, and is now wrong",
                rows=look.now_wrong,
                total=look.broken,
            )
            mended = self._strip(
                heading="Mended: was wrong, and is now right",
                rows=look.now_right,
                total=look.mended,
            )
            pictured.append((look, [broken, mended]))
        return pictured

    def _strip(self, heading: str, rows: list[int], total: int) -> Strip:
        """Picture a few of `total` images, each with both models' answers."""
        pictures = []
        for row in rows:
            answers = []
            for model, examined in self.models.items():
                predicted = examined.images["predicted"][row]
                correct = examined.images["correct"][row]
                answers.append(Answer(model, predicted, correct))
            image = self.old.images.iloc[row]
            picture = picture_of(
                self.old.picture(row),
                label=image["label"],
                path=image["path"],
                answers=answers,
            )
            pictures.append(picture)
        count = f"{len(rows)} of {total:,}"
        return Strip(f"{heading} ({count})", pictures)

    def write_changes(self, out: Path) -> None:
        """Write changes.csv, which lists every image that broke, and then every one that mended."""
        old = self.old.images
        new = self.new.images
        described_by = ["path", "label", "split", "attribute", "env", "content", "unit"]
        about = old.filter(described_by)
        table = about.assign(
            change=np.where(new["correct"], "mended", "broken"),
            old=old["predicted"],
            new=new["predicted"],
        )
        changed = table[old["correct"] != new["correct"]]
        broken_first = changed.sort_values("change", kind="stable")
        write_atomic(out / "changes.csv", as_csv(broken_first))


@dataclass(frozen=True)
class Standard:
    """How much evidence a new model needs, to pass.

    Attributes:
        tolerance: The fall, in points, that must be ruled out wherever images broke.
        fewest_images: The fewest independent images in any class or group.
    """

    tolerance: float
    fewest_images: int


def compare_models(
    old: GivenModel, new: GivenModel, whole: UserImages, standard: Standard, out: Path
) -> tuple[Gate, list[str]]:
    """Compare two models on a source's held-out images, into the folder `out`.

    Returns:
        Whether the new model may be released, and the lines to print.
    """
    inputs = [old.path, new.path, *whole.inputs]
    check_folder(out, inputs, FACTS_FILE, OTHER_FILES, replaced_whole=False)
    judged = judged_images(whole.listed)
    images = whole.with_rows(whole.listed[judged.rows])
    # A model that does not fit should fail before the features' minutes are spent.
    old_answers = images.answered_by(old)
    new_answers = images.answered_by(new)
    comparison = Comparison(
        old=images.examined(old_answers, old.settings),
        new=images.examined(new_answers, new.settings),
    )

    changes = comparison.changes
    classes = old.settings.get("classes") or new.settings.get("classes") or ()
    doubts = shortfalls(
        comparison.old.images,
        whole.listed,
        standard.fewest_images,
        classes,
    )
    for name, model in (("old", old), ("new", new)):
        seen = seen_in_training(model.path, images.listed)
        if seen:
            doubts.append(f"Of the {name} model: {seen}")
    doubts += _unsettled(changes, standard.tolerance)
    gate = _gate(changes, doubts)
    verdict, *details = changes.summary()
    if gate == "too little evidence":
        details = ["There is too little evidence to release the new model.", *doubts, *details]
    summary = [verdict, *details, *judged.notes]

    settings = [f"Old model. {line}" for line in old.settings.describe()]
    settings += [f"New model. {line}" for line in new.settings.describe()]
    facts = {
        "format": FORMAT,
        "verdict": changes.verdict,
        "gate": gate,
        "summary": summary,
        "old": str(old.path),
        "new": str(new.path),
        "source": str(images.source.path),
        "split": judged.split,
        "backbone": images.backbone.name,
        "settings": settings,
        **comparison.facts(),
    }
    page = render("compare.html.j2", facts=facts, comparison=comparison)
    write_atomic(out / "report.html", page)
    comparison.write_changes(out)
    write_json(out / FACTS_FILE, facts)
    warnings = [f"warning: {warning}" for warning in comparison.warnings()]
    return gate, [*summary, *settings, *warnings]


def _subsets(model: str, examined: Examined) -> Iterator[Subset]:
    """Yield each slice in which a model fails, and the rest of the images.

    The rest is taken for each model apart. Otherwise the new model's slices would take away the
    very images that broke, and leave too few in any one place to show it.
    """
    for number, found in enumerate(examined.slices, start=1):
        labels = examined.images["label"][found.members]
        label = labels.mode()[0]
        name = f"slice {number} of the {model} model, mostly {label}"
        # In the half where a slice was sought, its own model's errors chose its members.
        members = found.members & ~examined.in_first_half
        yield Subset("slice", name, members)
    if examined.slices:
        name = f"the images outside the {model} model's slices"
        yield Subset("outside", name, examined.slice_numbers == 0)


def _unsettled(changes: Changes, tolerance: float) -> list[str]:
    """Say where a large fall cannot be ruled out, if anywhere."""
    looks = changes.unsettled(tolerance)
    if not looks:
        return []
    places = []
    for look in looks:
        places.append(f"{look.name} ({look.difference:+.1f})")
    return [
        f"A fall of over {tolerance:g} points cannot be ruled out on {first_few(places)}. "
        "Give more images, or a wider --tolerance."
    ]


def _gate(changes: Changes, doubts: list[str]) -> Gate:
    """Fail a model that is clearly worse anywhere, and pass one only if no doubt is left."""
    if changes.verdict in ("worse", "mixed"):
        return "failed"
    return "too little evidence" if doubts else "passed"
