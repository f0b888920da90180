"""`sfp repair MODEL SOURCE`: train a model against its shortcut, and keep that if it helps."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from sfp.audit import ask, compare
from sfp.audit.compare import Comparison
from sfp.audit.evidence import Evidence, weigh
from sfp.audit.fine_tune import fine_tune, locked_work_folder
from sfp.audit.groups import Groups, find_groups
from sfp.audit.pages import render
from sfp.audit.user_images import GivenModel, UserImages
from sfp.audit.verdict import Verdict, objection_on_test, objection_on_validation
from sfp.core.errors import UserError, first_few
from sfp.core.files import new_folder, read_json, write_atomic, write_json
from sfp.data.packing.answers import out_of_the_test, read_answers
from sfp.data.packing.holding import needs_drawing, split_as_packed
from sfp.data.sources.fetch import CONFIGS
from sfp.deploy import export
from sfp.deploy.answers import open_checked
from sfp.deploy.outputs import check_folder
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.settings import Settings
from sfp.deploy.readers.trained import Trained
from sfp.store.datasets import NOT_ASKED
from sfp.store.runs import Run

FORMAT = 2  # in format 1, "repaired" meant a lower Brier score on groups that might be guessed
FACTS_FILE = "repair.json"
QUESTION_FILES = {ask.PAGE, ask.SHEET}  # kept, since a repair without answers writes them here
FEWEST_HELD_OUT = 5  # independent validation images of each class
LEAST_RELIABILITY = 0.5  # of guessed groups, below which they cannot tell help from harm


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
class _Candidate:
    """The fine-tuned model, as the files that would be handed back, and what its cut saved."""

    model: GivenModel
    savings: list[str]


def has_attributes(images: UserImages) -> bool:
    """Return whether the source gives an attribute for any image outside its own test."""
    listed = images.listed
    if "split" in listed:
        listed = listed[listed["split"] != "test"]
    return "attribute" in listed and bool(listed["attribute"].any())


def open_network(request: Request, images: UserImages) -> Trained:
    """Open the model for training, once it is clear that it fits the images and nothing is lost."""
    given = request.model
    model = open_checked(given.path, given.settings, images.listed, to_train=True)
    if request.shrink and given.settings.get("bgr"):
        raise UserError("--shrink writes an export, which cannot take blue first. Drop one flag.")
    unshared = sorted(set(images.listed["label"]) ^ set(given.settings["classes"]))
    if unshared:
        raise UserError(
            f"{given.path} and its images differ in {first_few(unshared)}. Give both each class."
        )
    _check_out(request, [model.file, *images.inputs])
    return Trained.of(model)


def repair(request: Request, images: UserImages) -> list[str]:
    """Write the repaired model, or else the original, with a report. Return the lines to print."""
    network = open_network(request, images)
    index = _index_of(images, network.classes, request)
    _refuse_unmeasured_classes(index, network.classes)
    groups = find_groups(images, index, request.seed)
    with locked_work_folder(request.out) as work:
        trial = _Trial(request, images, index, groups)
        if groups.reliability < LEAST_RELIABILITY:
            objection = "the answers do not carry over to other images, so harm would go unseen"
            return trial.keep_original(network, Verdict(objection))

        training = index[index["split"] == "train"]
        run = fine_tune(network, training, groups, work, request.shrink, request.seed)
        if run.diverged:
            return trial.keep_original(network, Verdict("the fine-tune diverged"))
        return trial.decide(network, _write_candidate(run, network, request))


class _Trial:
    """The held-out images of a repair, on which its candidate is kept or dropped."""

    def __init__(
        self, request: Request, images: UserImages, index: pd.DataFrame, groups: Groups
    ) -> None:
        self.request = request
        self.images = images
        self.index = index.assign(likeliest=groups.likeliest)
        self.groups = groups
        self.reported_split = "test" if (index["split"] == "test").any() else "val"
        self._answers: dict[tuple[Path, str], pd.DataFrame] = {}

    def decide(self, network: Trained, candidate: _Candidate) -> list[str]:
        """Keep the candidate if validation shows a repair, and the test does not contradict it."""
        evidence = self._weigh(candidate.model, "val")
        assert evidence is not None  # every validation image has a group
        objection = objection_on_validation(evidence)
        count = int((self.index["split"] == "val").sum())
        if objection:
            return self.keep_original(network, Verdict(objection, evidence, count))

        comparison = self._compare(candidate.model)
        objection = objection_on_test(self._weigh(candidate.model, "test"), comparison.changes)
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
            return self._report(verdict, self._compare(self.request.model), [], scratch)

    def _rows(self, split: str) -> pd.Index:
        return self.index.index[self.index["split"] == split]

    def _held_out(self, split: str) -> UserImages:
        """Return the images of a split. If any attribute is a guess, all are worded as guesses."""
        held = self.index.loc[self._rows(split)]
        attributes = held["likeliest"]
        if (attributes != held["attribute"]).any():
            attributes = "probably " + attributes
        listed = self.images.listed.loc[held.index].assign(split=split, attribute=attributes)
        return self.images.with_rows(listed)

    def _answered(self, model: GivenModel, split: str) -> pd.DataFrame:
        if (model.path, split) not in self._answers:
            self._answers[model.path, split] = self._held_out(split).answered_by(model)
        return self._answers[model.path, split]

    def _weigh(self, new: GivenModel, split: str) -> Evidence | None:
        """Weigh a model against the original on a split, if any of its images has a group."""
        held = self.index.loc[self._rows(split)]
        has_group = held["likeliest"] != ""
        if not has_group.any():
            return None
        scored = held.assign(
            attribute=held["likeliest"],
            old=self._answered(self.request.model, split)["correct"].to_numpy(),
            new=self._answered(new, split)["correct"].to_numpy(),
        )
        return weigh(scored[has_group])

    def _unmeasured(self) -> list[str]:
        """Name any groups that training has and validation lacks, which the verdict leaves out."""
        names = self.index["label"] + " with " + self.index["likeliest"]
        absent = sorted(set(names[self._rows("train")]) - set(names[self._rows("val")]))
        return [f"Not measured, for want of images: {first_few(absent)}."] if absent else []

    def _compare(self, new: GivenModel) -> Comparison:
        """Compare a model with the original, on the images that the report shows."""
        split = self.reported_split
        images = self._held_out(split)
        original = self.request.model
        old = images.examined(self._answered(original, split), original.settings)
        if new is original:
            return Comparison(old, old)
        return Comparison(old, images.examined(self._answered(new, split), new.settings))

    def _report(
        self, verdict: Verdict, comparison: Comparison, savings: list[str], folder: Path
    ) -> list[str]:
        """Write the page and the facts beside the model, and return the lines to print."""
        request = self.request
        summary = [*verdict.summary(), self.groups.origin, *savings, *self._unmeasured()]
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


def _check_out(request: Request, inputs: list[Path]) -> None:
    """Refuse an --out that holds anything but an earlier repair, or questions and their answers."""
    out = request.out
    present = {path.name for path in out.iterdir()} if out.is_dir() else set()
    holds_export = "model.json" in present
    model_files = (
        export.FILES - {"model.onnx"} if holds_export else {"model.safetensors", "plugins"}
    )
    files = {*model_files, *CONFIGS, *compare.OTHER_FILES, *QUESTION_FILES}
    holds_questions_alone = ask.SHEET in present and present <= QUESTION_FILES
    check_folder(out, inputs, ask.SHEET if holds_questions_alone else FACTS_FILE, files)


def _index_of(images: UserImages, classes: list[str], request: Request) -> pd.DataFrame:
    """Return a row for each image, with its class, its split and any known attribute."""
    listed = images.listed
    if "split" in listed and "train" not in set(listed["split"]):
        raise UserError("these images are all held out, and none is to train on. See --split-map.")
    if needs_drawing(listed):
        images.reading.caveats.append("The old model may have trained on the held-out images")
    held = split_as_packed(images.source, images.reading, request.seed)
    index = pd.DataFrame(
        {
            "file": listed["file"],
            "label": listed["label"],
            "number": listed["label"].map(classes.index),
            "unit": held["unit"],
            "split": held["split"],
            "attribute": listed.get("attribute", ""),
            "asked": NOT_ASKED,
        }
    )
    if request.answers:
        answers = read_answers(request.answers, images.reading)
        is_answered = answers["attribute"] != ""
        index["attribute"] = answers["attribute"].where(is_answered, index["attribute"])
        index["asked"] = answers["asked"]
        index["split"] = out_of_the_test(held, answers, images.reading)

    # A copy of a training image, or another image of its subject, would flatter the fine-tune.
    held_out_units = index["unit"][index["split"] != "train"]
    is_leak = (index["split"] == "train") & index["unit"].isin(held_out_units)
    if is_leak.any():
        index.loc[is_leak, "split"] = "unused"
        images.reading.caveats.append(
            f"{is_leak.sum():,} training images were left out, as copies of held-out ones or as "
            "images of a held-out subject"
        )
    return index


def _refuse_unmeasured_classes(index: pd.DataFrame, classes: list[str]) -> None:
    """Refuse at once where a class could be harmed unseen, or cannot be trained."""
    units = index.groupby(["split", "label"])["unit"].nunique()
    unmeasured = [name for name in classes if units.get(("val", name), 0) < FEWEST_HELD_OUT]
    if unmeasured:
        raise UserError(
            f"a repair could harm {first_few(unmeasured)} unseen: each class needs "
            f"{FEWEST_HELD_OUT} distinct validation images or more. Add some, in a val split."
        )
    untrained = [name for name in classes if ("train", name) not in units]
    if untrained:
        raise UserError(
            f"no training image of {first_few(untrained)} is distinct from the held-out ones."
        )


def _write_candidate(run: Run, network: Trained, request: Request) -> _Candidate:
    """Write the fine-tuned model beside its run: as the model came in, or cut, as an export."""
    folder = run.results / "candidate"
    shutil.rmtree(folder, ignore_errors=True)
    if request.shrink:
        about = export.export(run, folder, onnx=False)
        facts = read_json(folder / "model.json")
        del facts["accuracy"]  # of the run's stand-in images; repair.json has the real figures
        write_json(folder / "model.json", facts)
        return _Candidate(GivenModel(folder, Settings({})), [export.describe_savings(about)])

    flags = network.source.settings.flags()
    tuned = Trained.of(Model(network.source.file, Settings(flags), to_train=True))
    tuned.load_state_dict(
        {key.removeprefix("body."): value for key, value in run.weights().items()}
    )
    folder.mkdir()
    tuned.save(folder)
    return _Candidate(GivenModel(folder, Settings(flags)), [])
