"""Whether a finished run learnt nothing. No pandas: `sfp status` asks too."""

import csv
import math
from collections import Counter
from pathlib import Path
from typing import Any

NEAR_CHANCE = 0.05  # of the way from chance to 100%
EXPLODED = 10  # times the loss of guessing


def collapse_of(folder: Path, provenance: dict[str, Any]) -> str:
    """Why the selected model counts as collapsed, or nothing.

    It is judged on its training images, where following a shortcut still scores well.
    """
    if provenance["status"] != "done" or provenance["selected_step"] is None:
        return ""
    count, correct, loss = Counter[str](), Counter[str](), 0.0
    with (folder / "history.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["split"] == "train" and int(row["step"]) == provenance["selected_step"]:
                count[row["label"]] += int(row["count"])
                correct[row["label"]] += int(row["correct"])
                loss += float(row["loss"])
    return judge([correct[label] / count[label] for label in count], loss / count.total())


def judge(class_accuracies: list[float], loss: float) -> str:
    classes = len(class_accuracies)
    if classes < 2:
        return ""
    if sum(class_accuracies) / classes <= 1 / classes + NEAR_CHANCE * (1 - 1 / classes):
        return "at chance"
    return "exploded loss" if loss > EXPLODED * math.log(classes) else ""
