"""`sfp export`: a run's model with its pruned channels cut out, in three formats."""

import copy
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sfp.core.errors import UserError
from sfp.core.files import new_folder, write_atomic, write_json
from sfp.deploy import measures, programs
from sfp.deploy.drop_in import write_drop_in
from sfp.deploy.outputs import check_folder
from sfp.deploy.predict import Classifier, classifier_of, save_model
from sfp.devices.hardware import cpu_name
from sfp.models.cut import cut, kept_channels
from sfp.models.network import Network
from sfp.report.caveats import SPLIT_WORDS
from sfp.store.datasets import load_dataset
from sfp.store.runs import Run

Record = dict[str, Any]  # as model.json holds it
FILES = {
    *("model.safetensors", "model.json", "model.pt2", "model.onnx"),
    *("plugins", "predict.py", "drop_in"),
}
ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
BATCH = 16  # of the checks and timings
STEPS = """\
Turn the image upright by its EXIF tag, lay any transparency on white, and convert to RGB.
Make it square ({fit}) at {stored_size} pixels with Pillow's BILINEAR, which antialiases.
Keep the central {crop:g} of each side, and divide by 255.
Resize to {size} pixels: {filter}, antialiased, clipped to [0, 1].
Feed float32, N x {channels} x H x W. The model normalises it. predict.py does all this."""


def export(run: Run, out: Path, onnx: bool = True) -> Record:
    """Write the export, but only if every format gives the trained model's logits."""
    if onnx:
        _check_onnx_packages()
    check_folder(out, [run.folder], "model.json", FILES)

    trained = classifier_of(run)
    small = copy.deepcopy(trained.network)
    cut(small, kept_channels(small))
    channels_cut = _count_masked(trained.network)
    inputs = _sample_inputs(run, trained)
    with new_folder(out) as scratch, torch.no_grad():
        exported = Classifier(small, trained.classes, trained.preprocessing)
        name = run.folder.resolve().name
        record = save_model(exported, scratch, run=name, channels_cut=channels_cut)
        program = programs.traced(small, inputs)
        logits = {
            "safetensors": small(inputs),
            "pt2": programs.write_pt2(program, inputs, scratch, record),
        }
        if onnx:
            logits["onnx"] = programs.write_onnx(program, inputs, scratch, record)
        wanted = trained.network(inputs)
        record["logit_differences"] = _checked(logits, wanted, record)
        record["drop_in"] = write_drop_in(trained, inputs, scratch / "drop_in", onnx)

        networks = {
            "dense": _dense(trained),
            "trained": trained.network,
            "exported": small,
        }
        record["costs"] = measures.costs(networks, inputs)
        threads = torch.get_num_threads()
        record["timed_on"] = f"{cpu_name()}, {threads} threads, fp32, batch {BATCH}"
        record["accuracy"] = measures.accuracies(run)
        preprocessing = {"filter": "bilinear"} | trained.preprocessing
        steps = STEPS.format_map(preprocessing)
        record["preprocessing_steps"] = steps.splitlines()
        script = Path(__file__).with_name("standalone.py")
        write_atomic(scratch / "predict.py", script.read_bytes())
        write_json(scratch / "model.json", record)
    return record


def _check_onnx_packages() -> None:
    if not all(find_spec(name) for name in ONNX_PACKAGES):
        packages = " ".join(ONNX_PACKAGES)
        raise UserError(f"ONNX needs: pip install {packages}. Or pass --no-onnx.")


def _count_masked(network: Network) -> int:
    """Count the channels that the gates' masks have pruned."""
    count = 0
    for gate in network.gates:
        is_masked = gate.mask == 0
        count += int(is_masked.sum())
    return count


def _sample_inputs(run: Run, model: Classifier) -> Tensor:
    """Return a batch to check and time on: the run's own images, or noise if they are gone."""
    folder = run.results / "data" / run.spec.data
    if (folder / "meta.json").exists():
        stored = load_dataset(folder).images
        evenly_spread = np.linspace(0, len(stored) - 1, BATCH, dtype=int)
        images = stored[evenly_spread]
    else:
        side = model.preprocessing["stored_size"]
        shape = (BATCH, model.preprocessing["channels"], side, side)
        generator = np.random.RandomState(0)
        images = generator.randint(256, size=shape)
    as_stored = torch.tensor(images).byte()
    return model.prepare(as_stored).contiguous()


def _checked(logits: Mapping[str, Tensor], wanted: Tensor, record: Record) -> dict[str, float]:
    """Return how far each format's logits are from the trained model's, and refuse if too far."""
    # Rounding can swap which of two channels the authors' gate keeps, for an image or two.
    quantile = 0.75 if _keeps_by_sample(record) else 1.0
    differences = {}
    for name, found in logits.items():
        by_image = (found - wanted).abs().amax(dim=1)
        differences[name] = float(by_image.quantile(quantile))
    allowed = programs.tolerance(wanted)
    if not all(each <= allowed for each in differences.values()):
        raise UserError(f"not exported: logits differ from the trained model's: {differences}")
    return differences


def _keeps_by_sample(record: Record) -> bool:
    """Whether each image keeps channels of its own, as under the authors' gate."""
    has_authors_gate = record["model"].get("gate") == "authors"
    return has_authors_gate and bool(record["gated_channels"])


def _dense(model: Classifier) -> Network:
    """Build the same architecture without gates: what one would deploy without this package."""
    network = Network(
        model.network.spec.replace(gates=False),
        channels=model.preprocessing["channels"],
        size=model.preprocessing["size"],
        classes=len(model.classes),
        results=model.network.results,
        backbone=model.network.backbone,
    )
    return network.eval()


def describe_export(record: Record) -> str:
    """Word what was exported, for the terminal."""
    lines = []
    if _keeps_by_sample(record) and not record["channels_cut"]:
        lines.append("Nothing was cut: under the authors' gate, each image keeps its own channels.")
    table = pd.DataFrame(record["costs"]).T
    table = table.astype({"parameters": int, "flops": int})
    difference = max(record["logit_differences"].values())
    lines += [
        table.to_string(),
        "dense: the same architecture without gates. FLOPs are for one image.",
        describe_savings(record),
        f"Logits are within {difference:.1e} of the trained model's.",
        _describe_accuracy(record["accuracy"]),
    ]
    if record["drop_in"]:
        lines.append(record["drop_in"])
    return "\n".join(lines)


def describe_savings(record: Record) -> str:
    """Say in a sentence what the exported model costs beside the dense one."""
    dense = record["costs"]["dense"]
    exported = record["costs"]["exported"]
    share = exported["flops"] / dense["flops"]
    speed = dense["milliseconds"] / exported["milliseconds"]
    savings = f"{share:.1%} of the dense FLOPs, and {speed:.2f} times as fast"
    return f"Exported: {savings} ({record['timed_on']})."


def _describe_accuracy(accuracies: Mapping[str, Mapping[str, float]]) -> str:
    """Give the model's accuracies beside its ERM's, with a warning if it is worse."""
    own = accuracies["model"]
    text = f"Accuracy: {_by_split_in_words(own)}."
    if "ERM" not in accuracies:
        return text
    erm = accuracies["ERM"]
    text += f" Its ERM: {_by_split_in_words(erm)}."
    loss = erm.get("val", 0) - own.get("val", 0)
    if loss > 0:
        text += (
            f"\nwarning: it is {loss:.1f} points worse than its ERM on validation data. Giving up "
            "a shortcut costs some of that, so compare them where the shortcut fails: sfp audit."
        )
    return text


def _by_split_in_words(accuracies: Mapping[str, float]) -> str:
    parts = []
    for split, value in accuracies.items():
        name = SPLIT_WORDS[split]
        parts.append(f"{name} {value:.1f}%")
    return ", ".join(parts)
