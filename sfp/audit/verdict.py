"""Whether a repair is kept, and the words for that."""

from dataclasses import dataclass

from sfp.audit.changes import Changes
from sfp.audit.evidence import Evidence
from sfp.core.errors import first_few


@dataclass(frozen=True)
class Verdict:
    """The outcome of a repair.

    Attributes:
        objection: Why the new weights are not kept, or "" if they are.
        evidence: What the validation images showed, if a model was trained and scored.
        images: The number of validation images.
    """

    objection: str
    evidence: Evidence | None = None
    images: int = 0

    @property
    def is_repaired(self) -> bool:
        """Whether the new weights are kept."""
        return not self.objection

    def summary(self) -> list[str]:
        """Say what was gained, and at what price, in two lines."""
        unchanged = f"Unchanged: {self.objection}. The weights are the original's."
        evidence = self.evidence
        if evidence is None:
            return [unchanged]
        rise = _from_to(evidence.worst_old, evidence.worst_new)
        gain = f"{rise} on the {self.images:,} validation images"
        bounds = f"{evidence.least_gain:+.1f} to {evidence.most_gain:+.1f} points, at 90%"
        price = _price(evidence)
        if self.is_repaired:
            return [f"Repaired: the worst group rose {gain} ({bounds}).", price]
        return [
            unchanged,
            f"The fine-tune took the worst group {gain} ({bounds}). {price}",
        ]


def objection_on_validation(evidence: Evidence) -> str:
    """Say why the validation images show no repair, or return ""."""
    if evidence.harmed:
        return f"the fine-tune clearly harmed {first_few(evidence.harmed)}"
    if not evidence.shows_a_repair:
        return "the worst group was not clearly better"
    return ""


def objection_on_test(evidence: Evidence | None, changes: Changes) -> str:
    """Say how the test images contradict a repair, or return "". They can never establish one."""
    if evidence and evidence.harmed:
        return f"on the test images, the fine-tune clearly harmed {first_few(evidence.harmed)}"
    if evidence and evidence.most_gain < 0:
        return "on the test images, the worst group was clearly worse"
    if changes.verdict == "worse":
        return (
            "image by image, the fine-tune was clearly worse in places, and nowhere clearly better"
        )
    return ""


def _from_to(old: float, new: float) -> str:
    return f"from {old:.1f}% to {new:.1f}%"


def _price(evidence: Evidence) -> str:
    """Name the group that lost most, and give the change on all images."""
    change = _from_to(evidence.accuracy_old, evidence.accuracy_new)
    overall = f"accuracy on all of them went {change}"
    loser = min(evidence.groups, key=lambda group: group.new - group.old)
    if loser.new >= loser.old:
        return f"No group fell, and {overall}."
    fall = _from_to(loser.old, loser.new)
    return f"In exchange, {loser.name} fell {fall}, and {overall}."
