"""`sfp repair MODEL SOURCE`: train a model against its shortcut, and keep that if it helps."""

import shutil
from pathlib import Path

import pandas as pd

from sfp.audit import ask, compare
from sfp.audit.fine_tune import fine_tune, locked_work_folder
from sfp.audit.groups import find_groups
from sfp.audit.trial import FACTS_FILE, QUESTION_FILES, Candidate, Request, Trial
from sfp.audit.user_images import GivenModel, UserImages
from sfp.audit.verdict import Verdict
from sfp.core.errors import UserError, first_few
from sfp.core.files import read_json, write_json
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

FEWEST_HELD_OUT = 5  # independent validation images of each class
LEAST_RELIABILITY = 0.5  # of guessed groups, below which they cannot tell help from harm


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
    image_classes = set(images.listed["label"])
    model_classes = set(given.settings["classes"])
    unshared = sorted(image_classes ^ model_classes)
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
        trial = Trial(request, images, index, groups)
        if groups.reliability < LEAST_RELIABILITY:
            objection = "the answers do not carry over to other images, so harm would go unseen"
            return trial.keep_original(network, Verdict(objection))

        training = index[index["split"] == "train"]
        run = fine_tune(network, training, groups, work, request.shrink, request.seed)
        if run.diverged:
            return trial.keep_original(network, Verdict("the fine-tune diverged"))
        candidate = _write_candidate(run, network, request)
        return trial.decide(network, candidate)


def _check_out(request: Request, inputs: list[Path]) -> None:
    """Refuse an --out that holds anything but an earlier repair, or questions and their answers."""
    out = request.out
    present: set[str] = set()
    if out.is_dir():
        present = {path.name for path in out.iterdir()}
    holds_export = "model.json" in present
    if holds_export:
        model_files = export.FILES - {"model.onnx"}
    else:
        model_files = {"model.safetensors", "plugins"}
    files = {*model_files, *CONFIGS, *compare.OTHER_FILES, *QUESTION_FILES}
    holds_questions_alone = ask.SHEET in present and present <= QUESTION_FILES
    marker = ask.SHEET if holds_questions_alone else FACTS_FILE
    check_folder(out, inputs, marker, files)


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

    _leave_out_leaks(index, images)
    return index


def _leave_out_leaks(index: pd.DataFrame, images: UserImages) -> None:
    """Mark as unused, in place, the training images that share a unit with a held-out one.

    A copy of a training image, or another image of its subject, would flatter the fine-tune.
    """
    is_training = index["split"] == "train"
    held_out_units = index["unit"][index["split"] != "train"]
    is_leak = is_training & index["unit"].isin(held_out_units)
    if is_leak.any():
        index.loc[is_leak, "split"] = "unused"
        images.reading.caveats.append(
            f"{is_leak.sum():,} training images were left out, as copies of held-out ones or as "
            "images of a held-out subject"
        )


def _refuse_unmeasured_classes(index: pd.DataFrame, classes: list[str]) -> None:
    """Refuse at once where a class could be harmed unseen, or cannot be trained."""
    units = index.groupby(["split", "label"])["unit"].nunique()
    unmeasured = []
    for name in classes:
        validation_units = units.get(("val", name), 0)
        if validation_units < FEWEST_HELD_OUT:
            unmeasured.append(name)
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


def _write_candidate(run: Run, network: Trained, request: Request) -> Candidate:
    """Write the fine-tuned model beside its run: as the model came in, or cut, as an export."""
    folder = run.results / "candidate"
    shutil.rmtree(folder, ignore_errors=True)
    if request.shrink:
        about = export.export(run, folder, onnx=False)
        facts = read_json(folder / "model.json")
        del facts["accuracy"]  # of the run's stand-in images; repair.json has the real figures
        write_json(folder / "model.json", facts)
        exported = GivenModel(folder, Settings({}))
        return Candidate(exported, savings=[export.describe_savings(about)])

    flags = network.source.settings.flags()
    original = Model(network.source.file, Settings(flags), to_train=True)
    tuned = Trained.of(original)
    weights = {}
    for key, value in run.weights().items():
        weights[key.removeprefix("body.")] = value
    tuned.load_state_dict(weights)
    folder.mkdir()
    tuned.save(folder)
    return Candidate(GivenModel(folder, Settings(flags)), savings=[])
