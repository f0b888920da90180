"""Whether a finished run has collapsed: it answers at chance, or its loss has exploded."""

import csv
import math
from collections import Counter
from pathlib import Path
from typing import Any

NEAR_CHANCE = 0.05  # of the way from chance to 100%
EXPLODED = 10  # times the loss of guessing


def collapse_of(folder: Path, provenance: dict[str, Any]) -> str:
    """Return why a run's selected model counts as collapsed, or "" if it does not.

    It is judged on its training images, where following a shortcut still scores well.
    """
    selected_step = provenance["selected_step"]
    if provenance["status"] != "done" or selected_step is None:
        return ""
    images = Counter[str]()
    correct = Counter[str]()
    total_loss = 0.0
    with (folder / "history.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["split"] == "train" and int(row["step"]) == selected_step:
                images[row["label"]] += int(row["count"])
                correct[row["label"]] += int(row["correct"])
                total_loss += float(row["loss"])
    class_accuracies = [correct[label] / images[label] for label in images]
    return judge(class_accuracies, total_loss / images.total())


def judge(class_accuracies: list[float], loss: float) -> str:
    """Return "at chance", "exploded loss" or "", given each class's accuracy and the mean loss."""
    classes = len(class_accuracies)
    if classes < 2:
        return ""
    chance = 1 / classes
    balanced_accuracy = sum(class_accuracies) / classes
    if balanced_accuracy <= chance + NEAR_CHANCE * (1 - chance):
        return "at chance"
    if loss > EXPLODED * math.log(classes):
        return "exploded loss"
    return ""
