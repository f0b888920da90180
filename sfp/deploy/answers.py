"""Any model's answers to labelled images, with what a reader should know of them."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.data.packing import ROLES
from sfp.data.packing.decoding import decoded
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.packing.source import read_source
from sfp.deploy.assumptions import check_answers, check_input
from sfp.deploy.readers.class_names import spelt_as_labels
from sfp.deploy.readers.forms import is_table
from sfp.deploy.readers.prediction_files import read_predictions
from sfp.deploy.readers.settings import Settings
from sfp.deploy.scores import contents_of, is_near_chance, with_units

if TYPE_CHECKING:
    from sfp.deploy.readers.model import Model


def read_usable(source: Labelled) -> Reading:
    """Read a source, without the images that cannot be decoded if the user asked for that."""
    reading = read_source(source)
    if source.skip_bad:
        for _ in decoded(source, reading, size=1, white=None):
            pass  # going through them drops the bad ones from the reading
    return reading


def open_checked(
    path: Path, settings: Settings, listed: pd.DataFrame, to_train: bool = False
) -> "Model":
    """Open a model for a source's images, and check on a sample what had to be assumed of it.

    Afterwards `settings["classes"]` names its outputs as the source spells them.
    """
    from sfp.deploy.readers.model import Model  # which imports torch, as a table need not

    model = Model(path, settings, to_train)
    files = list(listed["file"])
    labels = listed["label"].to_numpy()
    classes = model.classes(files[0], labels)
    settings["classes"] = spelt_as_labels(classes, labels)
    check_input(model, files, labels)
    return model


def answered(path: Path, settings: Settings, listed: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each image, with `predicted`, `confidence`, `correct` and its `unit`.

    Args:
        path: A model, or a table of predictions.
        settings: The flags. They gain what the model states, and what is assumed.
        listed: The images of a source's reading.
    """
    images = listed.filter(ROLES)
    images = images.assign(path=listed["written"])
    images = images.reset_index(drop=True)
    labels = images["label"].to_numpy()
    if is_table(path):
        images = images.join(read_predictions(path, settings, listed))
        written = list(images["predicted"])
        images["predicted"] = spelt_as_labels(written, labels)
        if "classes" in settings:
            settings["classes"] = spelt_as_labels(settings["classes"], labels)
    else:
        model = open_checked(path, settings, listed)
        probabilities = model.probabilities(list(listed["file"]))
        classes = np.array(settings["classes"])
        images["predicted"] = classes[probabilities.argmax(axis=1)]
        images["confidence"] = probabilities.max(axis=1)
    predicted = images["predicted"].to_numpy()
    check_answers(path, settings, predicted, labels)
    images["correct"] = images["label"] == images["predicted"]
    return with_units(images, contents_of(listed))


def warnings_of(images: pd.DataFrame, settings: Settings, reading: Reading) -> list[str]:
    """Return a sentence for each thing that qualifies a score on these answered images."""
    notes = []
    if is_near_chance(images):
        assumed = [key for key in settings if settings.is_assumed(key)]
        advice = "Check the model's settings"
        if assumed:
            advice += f", above all the assumed {first_few(assumed)}"
        notes.append(f"The score is near chance or below it. {advice}.")

    notes += _notes_on_classes(images)
    notes += _notes_on_independence(images)
    notes += [f"{caveat}." for caveat in reading.caveats]
    return notes


def _notes_on_classes(images: pd.DataFrame) -> list[str]:
    """Name the labels that are never answered, and the answers that are no label."""
    notes = []
    labels = set(images["label"])
    answers = set(images["predicted"])
    if labels - answers:
        never = first_few(sorted(labels - answers))
        notes.append(f"The model never answers {never}. Does it know each by that name?")
    if answers - labels:
        strange = first_few(sorted(answers - labels))
        notes.append(f"No image is labelled {strange}, so those answers count as wrong.")

    return notes


def _notes_on_independence(images: pd.DataFrame) -> list[str]:
    """Say if the images include training images, copies, or several of one subject."""
    notes = []
    splits = set(images.get("split", ()))
    if "train" in splits and len(splits) > 1:
        notes.append("The total includes training images. To leave them out, use --split-map.")
    once = "Tests and intervals count each once."
    copies = len(images) - images["content"].nunique()
    if copies:
        notes.append(f"{copies:,} images are copies of others. {once}")
    if "subject" in images and not images["subject"].is_unique:
        subjects = images["subject"].nunique()
        notes.append(f"The images are of {subjects:,} subjects. {once}")
    return notes
