"""Judge a repair's candidate on held-out images, and write out whichever model is kept."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from sfp.audit import ask
from sfp.audit.compare import Comparison
from sfp.audit.evidence import Evidence, weigh
from sfp.audit.groups import Groups
from sfp.audit.pages import render
from sfp.audit.user_images import GivenModel, UserImages
from sfp.audit.verdict import Verdict, objection_on_test, objection_on_validation
from sfp.core.errors import first_few
from sfp.core.files import new_folder, write_atomic, write_json
from sfp.deploy.readers.trained import Trained

FORMAT = 2  # in format 1, "repaired" meant a lower Brier score on groups that might be guessed
FACTS_FILE = "repair.json"
QUESTION_FILES = {ask.PAGE, ask.SHEET}  # kept, since a repair without answers writes them here


@dataclass(frozen=True)
class Request:
    """What the user asked of a repair.

    Attributes:
        model: The model to repair.
        out: The folder to write.
        answers: The file that `sfp ask` wrote, filled in.
        shrink: The share of inner channels to cut, or 0.
        seed: Of the split, where the source gives none, and of training.
    """

    model: GivenModel
    out: Path
    answers: Path | None = None
    shrink: float = 0
    seed: int = 0


@dataclass(frozen=True)
class Candidate:
    """The fine-tuned model, as the files that would be handed back, and what its cut saved."""

    model: GivenModel
    savings: list[str]


class Trial:
    """The held-out images of a repair, on which its candidate is kept or dropped.

    Args:
        request: What the user asked for.
        images: All the images of the source.
        index: For each, its `label`, `unit`, `split` and `attribute` ("" if unknown).
        groups: Their groups.
    """

    def __init__(
        self, request: Request, images: UserImages, index: pd.DataFrame, groups: Groups
    ) -> None:
        self.request = request
        self.images = images
        self.index = index.assign(likeliest=groups.likeliest)
        self.groups = groups
        has_test = (index["split"] == "test").any()
        self.reported_split = "test" if has_test else "val"
        self._answers: dict[tuple[Path, str], pd.DataFrame] = {}

    def decide(self, network: Trained, candidate: Candidate) -> list[str]:
        """Keep the candidate if validation shows a repair, and the test does not contradict it."""
        evidence = self._weigh(candidate.model, "val")
        assert evidence is not None  # every validation image has a group
        objection = objection_on_validation(evidence)
        count = int((self.index["split"] == "val").sum())
        if objection:
            return self.keep_original(network, Verdict(objection, evidence, count))

        comparison = self._compare(candidate.model)
        test_evidence = self._weigh(candidate.model, "test")
        objection = objection_on_test(test_evidence, comparison.changes)
        verdict = Verdict(objection, evidence, count)
        if objection:
            return self.keep_original(network, verdict)
        with new_folder(self.request.out) as scratch:
            shutil.copytree(candidate.model.path, scratch, dirs_exist_ok=True)
            return self._report(verdict, comparison, candidate.savings, scratch)

    def keep_original(self, network: Trained, verdict: Verdict) -> list[str]:
        """Write the model as it came."""
        with new_folder(self.request.out) as scratch:
            network.save(scratch)
            comparison = self._compare(self.request.model)
            return self._report(verdict, comparison, savings=[], folder=scratch)

    def _rows(self, split: str) -> pd.Index:
        return self.index.index[self.index["split"] == split]

    def _held_out(self, split: str) -> UserImages:
        """Return the images of a split. If any attribute is a guess, all are worded as guesses."""
        held = self.index.loc[self._rows(split)]
        attributes = held["likeliest"]
        if (attributes != held["attribute"]).any():
            attributes = "probably " + attributes
        listed = self.images.listed.loc[held.index]
        listed = listed.assign(split=split, attribute=attributes)
        return self.images.with_rows(listed)

    def _answered(self, model: GivenModel, split: str) -> pd.DataFrame:
        """Return a model's answers to a split, which are computed once."""
        key = (model.path, split)
        if key not in self._answers:
            self._answers[key] = self._held_out(split).answered_by(model)
        return self._answers[key]

    def _weigh(self, new: GivenModel, split: str) -> Evidence | None:
        """Weigh a model against the original on a split, if any of its images has a group."""
        held = self.index.loc[self._rows(split)]
        has_group = held["likeliest"] != ""
        if not has_group.any():
            return None
        old_answers = self._answered(self.request.model, split)
        new_answers = self._answered(new, split)
        scored = held.assign(
            attribute=held["likeliest"],
            old=old_answers["correct"].to_numpy(),
            new=new_answers["correct"].to_numpy(),
        )
        return weigh(scored[has_group])

    def _unmeasured(self) -> list[str]:
        """Name any groups that training has and validation lacks, which the verdict leaves out."""
        names = self.index["label"] + " with " + self.index["likeliest"]
        trained = set(names[self._rows("train")])
        measured = set(names[self._rows("val")])
        absent = sorted(trained - measured)
        if not absent:
            return []
        return [f"Not measured, for want of images: {first_few(absent)}."]

    def _compare(self, new: GivenModel) -> Comparison:
        """Compare a model with the original, on the images that the report shows."""
        split = self.reported_split
        images = self._held_out(split)
        original = self.request.model
        old_answers = self._answered(original, split)
        old = images.examined(old_answers, original.settings)
        if new is original:
            return Comparison(old, old)
        new_answers = self._answered(new, split)
        return Comparison(old, images.examined(new_answers, new.settings))

    def _report(
        self, verdict: Verdict, comparison: Comparison, savings: list[str], folder: Path
    ) -> list[str]:
        """Write the page and the facts beside the model, and return the lines to print."""
        request = self.request
        summary = [
            *verdict.summary(),
            self.groups.origin,
            *savings,
            *self._unmeasured(),
        ]
        if verdict.is_repaired:
            summary.append(f"On the images held out as {self.reported_split}:")
            summary += comparison.changes.summary()
        settings = request.model.settings.describe()
        facts = {
            "format": FORMAT,
            "verdict": "repaired" if verdict.is_repaired else "unchanged",
            "repair": "a short fine-tune" if verdict.is_repaired else None,
            "summary": summary,
            "gains": asdict(verdict.evidence) if verdict.evidence else None,
            "old": str(request.model.path),
            "new": str(request.out),
            "source": str(self.images.source.path),
            "split": self.reported_split,
            "backbone": self.images.backbone.name,
            "settings": settings,
            **comparison.facts(),
        }
        page = render("repair.html.j2", facts=facts, verdict=verdict, comparison=comparison)
        write_atomic(folder / "report.html", page)
        comparison.write_changes(folder)
        write_json(folder / FACTS_FILE, facts)
        for name in QUESTION_FILES:
            if (request.out / name).exists():
                shutil.copyfile(request.out / name, folder / name)
        warnings = [f"warning: {warning}" for warning in comparison.warnings()]
        return [*summary, *settings, *warnings]
