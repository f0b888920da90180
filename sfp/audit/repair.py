"""`sfp repair MODEL SOURCE`: train a model a little further on even groups, if that helps."""

import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from sfp.audit.of_source import Examiner
from sfp.core.errors import UserError, first_few
from sfp.core.files import new_folder
from sfp.data.packing.splits import complete_split
from sfp.data.sources.fetch import CONFIGS
from sfp.deploy import export
from sfp.deploy.outputs import check_folder
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.settings import Settings
from sfp.deploy.readers.trained import Trained
from sfp.deploy.scores import as_labelled
from sfp.methods.base.heads import Folds
from sfp.methods.wla import FAINT, weak_head
from sfp.report.caveats import joined
from sfp.specs.base import merged
from sfp.specs.scoring import SMALL_CELL
from sfp.store.datasets import Meta, write_dataset
from sfp.store.runs import Run
from sfp.training.runner import train_spec

# In standard errors. Without a sign of a shortcut, a repair is as likely to harm as to help.
CLEAR, CLEAR_WITHOUT_GROUPS = 1.64, 3.0
TRAIN = {"steps": 40, "batch_size": 48, "optimizer": "adam", "weight_decay": 0, "evaluations": 1}
GAIN = "With {}, the group mean changes by {accuracy:+.1f}, with evidence of {evidence:.1f}."
RATES = {True: 1e-3, False: 1e-4}  # by whether it has BatchNorm, which bears more
HEAD = {"model": {"freeze_bn": True, "options": {"head_only": True}}, "train": {"lr": 3e-3}}
# Crops keep it from learning the few rare images by heart, but they spoil digits and text.
WHOLE = {"a short fine-tune": {}, "a short fine-tune on crops": {"train": {"augment": "crop"}}}


def repair(
    path: Path, settings: Settings, examiner: Examiner, out: Path, shrink: float, seed: int
) -> dict[str, Any]:
    model, reading = Model(path, settings, to_train=True), examiner.reading
    files = export.FILES if (out / "model.json").exists() else {"model.safetensors", "plugins"}
    files = {"report.html", *CONFIGS, *files} - {"model.onnx"}
    check_folder(out, [model.file, examiner.source.path], "repair.json", files)
    if shrink and settings.get("bgr"):
        raise UserError("--shrink writes an export, which cannot take blue first. Drop one flag.")
    table, labels = reading.images, reading.images["label"].to_numpy()
    settings["classes"] = as_labelled(model.classes(table["file"][0], [*labels]), labels)
    if odd := sorted(set(labels) ^ set(settings["classes"])):
        raise UserError(f"{path} and its images differ in {first_few(odd)}. Give both each class.")
    network = Trained(0, 0, 0, model)
    index = _split(table, network.classes, reading, seed)
    index["attribute"], groups = _groups(table, index, examiner, seed)

    held, work = index["split"], out.resolve().with_name(f".{out.resolve().name}.training")
    val, shown = index[held == "val"], "test" if (held == "test").any() else "val"
    old = model.probabilities([*table["file"][val.index]])[:, network.order]
    with redirect_stdout(None):  # each run has its log, and a bar
        runs = _train(network, index[held != "test"].join(table["file"]), work, shrink, seed)
    gains = {name: gain(old, run.probabilities()[: len(val)], val) for name, run in runs.items()}
    needed = CLEAR if index["attribute"].any() else CLEAR_WITHOUT_GROUPS
    clear = [name for name, x in gains.items() if x["evidence"] > needed and x["accuracy"] >= 0]
    chosen = max(gains if shrink else clear, key=lambda name: gains[name]["evidence"], default=None)
    lead = [
        f"Repaired, by {chosen}." if chosen else "Unchanged: no repair was clearly better.",
        f"{groups} A repair needs evidence of {needed:g} on the {len(val):,} held-out images.",
        *(GAIN.format(name, **each) for name, each in gains.items()),
    ]
    with new_folder(out) as scratch:
        lead += _write(network, runs.get(str(chosen)), scratch, shrink)
        new = Settings({} if chosen and shrink else settings.flags())
        about = {"verdict": "repaired" if chosen else "unchanged", "repair": chosen, "gains": gains}
        about |= {"new": str(out), "lead": [*lead, f"On the images held out as {shown}:"]}
        about["settings"] = settings.describe()
        reading.images = table[held == shown].reset_index(drop=True)
        facts = examiner.report([(path, settings), (scratch, new)], scratch, "repair.json", about)
    shutil.rmtree(work)
    return facts


def _split(table: pd.DataFrame, classes: list[str], reading: Any, seed: int) -> pd.DataFrame:
    """Each image's class number and split. Copies, and a subject's images, stay together."""
    given, labels = set(table.get("split", ())), table["label"].map(classes.index)
    if "test" in given and "train" not in given:
        raise UserError("these images have a test split, and none to train on. See --split-map.")
    if not {"train", "val"} <= given:
        reading.caveats.append("The old model may have trained on the held-out images")
    units = joined([file.digest() for file in table["file"]], *table.filter(["subject"]).T.values)
    known = table.filter(["split"] * ("train" in given)).assign(subject=units)
    split = complete_split(known, labels.to_numpy(), seed, reading)
    return pd.DataFrame({"label": labels, "split": split, "unit": units})


def _groups(table: pd.DataFrame, index: pd.DataFrame, examiner: Examiner, seed: int) -> Any:
    """A number for each image, which with its class makes its group; and where it came from."""
    if "attribute" in table and table["attribute"][index["split"] != "test"].all():
        return pd.factorize(table["attribute"])[0], "The groups are those of the attribute column."
    labels, train = index["label"].to_numpy(), np.flatnonzero(index["split"] == "train")
    features = examiner.views()[0]["content"]
    weak = weak_head(Folds(features, labels, train, labels.max() + 1, seed))
    if weak["evidence"] < FAINT:
        return 0, "Weak heads found little sign of a shortcut, so each class is one group."
    return (weak["logits"].argmax(1) != labels) * 1, "Weak heads found the groups."


def _train(network: Trained, index: pd.DataFrame, work: Path, shrink: float, seed: int) -> Any:
    """Each candidate's run. A repair that was stopped goes on from their checkpoints."""
    index = pd.concat([index, index[:1].assign(split="test")])  # a run must have a test
    names = list(map(str, range(index["attribute"].max() + 1)))
    meta = Meta(classes=network.classes, attributes=names, fit=network.fit)
    write_dataset(work / "data/own", map(network.pixels, index["file"]), index, meta)
    source = network.source
    model = {"start_from": str(source.file.absolute()), "options": source.settings.flags()}
    has_batch_norm = any(isinstance(each, torch.nn.BatchNorm2d) for each in network.modules())
    train = TRAIN | {"lr": RATES[has_batch_norm], "scored_images": 1}
    spec = {"model": model | {"gates": bool(shrink)}, "objective": {"name": "balanced"}}
    candidates: dict[str, Any] = {"a refitted head": HEAD, **WHOLE}
    if shrink:
        cut = {"name": "sfp_update", "cancel": 0, "rank": "shortcut", "prune": shrink}
        candidates = {"a fine-tune that cuts channels": {"structure": cut, "train": {"steps": 120}}}
    spec |= {"train": train, "seed": seed}
    runs = {k: train_spec(merged(spec, v), work / "data/own", work) for k, v in candidates.items()}
    return {name: run for name, run in runs.items() if not run.diverged}


def gain(old: np.ndarray, new: np.ndarray, val: pd.DataFrame) -> dict[str, float]:
    """From one model's probabilities to another's, over even groups, where a tiny one counts less.

    `evidence` is the fall in Brier's score, in standard errors. On few images that tells more
    than `accuracy`. Each model gets its best temperature, so that mere caution gains nothing.
    """
    labels, groups = val["label"].to_numpy(), [val["label"], val["attribute"]]
    sizes = val["label"].groupby(groups).transform("size")
    weights = 1 / (sizes + SMALL_CELL)
    weights /= weights.sum()

    def errors(found: np.ndarray) -> pd.Series:
        def at(power: float) -> Any:
            shares = softmax(power * np.log(found.astype(float) + 1e-40), 1)
            return np.square(shares - (labels[:, None] == np.arange(found.shape[1]))).sum(1)

        return pd.Series(at(minimize_scalar(lambda p: at(p) @ weights, bounds=(0, 5)).x), val.index)

    falls = errors(old) - errors(new)
    means = falls.groupby(groups).transform("mean") * (sizes >= SMALL_CELL)  # or luck seems sure
    error = np.linalg.norm(((falls - means) * weights).groupby(val["unit"]).sum()) + 1e-6
    right = (new.argmax(1) == labels) * 100.0 - (old.argmax(1) == labels) * 100
    return {"accuracy": float(right @ weights), "evidence": float(falls @ weights / error)}


def _write(network: Trained, run: Run | None, out: Path, shrink: float) -> list[str]:
    """In the form that the model came in, unless it was cut. Returns what that saved."""
    if run and shrink:
        return [export.describe_savings(export.export(run, out, onnx=False))]
    if run:
        network.load_state_dict({k.removeprefix("body."): v for k, v in run.weights().items()})
    network.save(out)
    return []
