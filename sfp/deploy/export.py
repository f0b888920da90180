"""`sfp export`: a run's model with its pruned channels cut out, in three formats."""

import copy
import importlib.util
import json
import logging
import shutil
import timeit
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from sfp.core.errors import UserError
from sfp.core.files import new_folder, write_atomic, write_json
from sfp.deploy.drop_in import save_drop_in
from sfp.deploy.outputs import check_folder
from sfp.deploy.predict import Classifier, classifier_of, save_model
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.settings import Settings
from sfp.deploy.readers.trained import Trained
from sfp.devices.hardware import cpu_name
from sfp.models.cut import cut, kept_channels
from sfp.models.network import Network
from sfp.report.caveats import SPLIT_WORDS
from sfp.report.groupings import metrics
from sfp.report.results import Results
from sfp.store.datasets import load_dataset
from sfp.store.runs import Run, load_run

FILES = set("model.safetensors model.json model.pt2 model.onnx plugins predict.py drop_in".split())
TOLERANCE = 1e-4  # on logits
BATCH = 16  # of the checks and timings
STEPS = """\
Turn the image upright by its EXIF tag, lay any transparency on white, and convert to RGB.
Make it square ({fit}) at {stored_size} pixels with Pillow's BILINEAR, which antialiases.
Keep the central {crop:g} of each side, and divide by 255.
Resize to {size} pixels: {filter}, antialiased, clipped to [0, 1].
Feed float32, N x {channels} x H x W. The model normalises it. predict.py does all this."""


def export(run: Run, out: Path, onnx: bool = True) -> dict[str, Any]:
    """Write the export, only if every format gives the trained model's logits."""
    if onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("ONNX needs: pip install onnx onnxscript onnxruntime. Or pass --no-onnx.")
    check_folder(out, [run.folder], "model.json", FILES)

    trained = classifier_of(run)
    small = copy.deepcopy(trained.network)
    cut(small, kept_channels(small))
    shape = (BATCH, trained.preprocessing["channels"], *[trained.preprocessing["stored_size"]] * 2)
    images, data = np.random.RandomState(0).randint(256, size=shape), run.results / "data"
    if (data / run.spec.data / "meta.json").exists():  # the run's own images test more than noise
        images = load_dataset(data / run.spec.data).images
    rows = np.linspace(0, len(images) - 1, BATCH, dtype=int)
    inputs = trained.prepare(torch.tensor(images[rows]).byte()).contiguous()
    masked = sum(int((gate.mask == 0).sum()) for gate in trained.network.gates)
    with new_folder(out) as scratch, torch.no_grad():
        model = Classifier(small, trained.classes, trained.preprocessing)
        about = save_model(model, scratch, run=run.folder.resolve().name, channels_cut=masked)
        logits = _write_programs(small, inputs, scratch, onnx, json.dumps(about))
        wanted = trained.network(inputs)
        # Rounding can swap which of two channels the authors' gate keeps, for an image or two.
        quantile = 0.75 if keeps_by_sample(about) else 1.0
        gaps = {name: (got - wanted).abs().amax(1) for name, got in logits.items()}
        differences = {name: float(each.quantile(quantile)) for name, each in gaps.items()}
        if not max(differences.values()) <= _tolerance(wanted):
            raise UserError(f"not exported: logits differ from the trained model's: {differences}")
        about["logit_differences"] = differences
        about["drop_in"] = _write_drop_in(trained, inputs, scratch / "drop_in", onnx)
        models = {"dense": _dense(trained), "trained": trained.network, "exported": small}
        about["costs"] = costs(models, inputs)
        about["timed_on"] = f"{cpu_name()}, {torch.get_num_threads()} threads, fp32, batch {BATCH}"
        erm = _erm_of(run)
        about["accuracy"] = {"model": _accuracies(run)} | ({"ERM": _accuracies(erm)} if erm else {})
        steps = STEPS.format(**{"filter": "bilinear"} | trained.preprocessing)
        about["preprocessing_steps"] = steps.splitlines()
        write_atomic(scratch / "predict.py", Path(__file__).with_name("standalone.py").read_bytes())
        write_json(scratch / "model.json", about)
    return about


def _tolerance(logits: Tensor) -> float:
    """Rounding grows with the logits themselves, so very large ones get more room."""
    return TOLERANCE * max(1, float(logits.abs().max()) / 10)


def _write_drop_in(model: Classifier, inputs: Tensor, folder: Path, onnx: bool) -> str:
    """It is kept only if its library loads it, to the same logits. Returns what to say of it."""
    spec, body = model.network.spec, model.network.body
    if not (spec.backbone or spec.name.startswith("resnet") or isinstance(body, Trained)):
        return ""
    if model.network.gates:
        return "No drop_in/: other libraries have no gates. For one, train with model.gates: false."
    folder.mkdir()
    if isinstance(body, Trained):
        body.save(folder)
        return f"drop_in/ has the form of {body.source.path.name}, and takes the same input."
    try:
        view, images = save_drop_in(model, folder), model.network.normalised(inputs).contiguous()
        own, wanted = Model(folder, Settings({})).loaded.network.cpu(), model.network(inputs)
        about = json.dumps({"classes": model.classes, "preprocessing": view})
        found = _write_onnx(_program(own, images), images, folder, about) if onnx else own(images)
        if not (getattr(found, "logits", found) - wanted).abs().max() <= _tolerance(wanted):
            raise ValueError("its classifier gives other logits")
    except (ValueError, RuntimeError, UserError) as error:
        shutil.rmtree(folder)
        return f"No drop_in/: its own library does not run it as it was trained ({error!s:.200})."
    return "drop_in/ loads in the network's own library. Its files alone take normalised images."


def keeps_by_sample(about: dict[str, Any]) -> bool:
    return bool(about["model"].get("gate") == "authors" and about["gated_channels"])


def _write_programs(model: Network, inputs: Tensor, folder: Path, onnx: bool, about: str) -> Any:
    """Returns what each format gives on `inputs`. Each carries `about`, and takes any batch."""
    program, path = _program(model, inputs), folder / "model.pt2"
    torch.export.save(program, path, extra_files={"sfp.json": about})
    logits = {"safetensors": model(inputs), "pt2": torch.export.load(path).module()(inputs)}
    return logits | ({"onnx": _write_onnx(program, inputs, folder, about)} if onnx else {})


def _program(model: nn.Module, inputs: Tensor) -> Any:
    model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (inputs[:2].clone(),), dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of this machine
    return program


def _write_onnx(program: Any, inputs: Tensor, folder: Path, about: str) -> Tensor:
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        names: Any = {"input_names": ["images"], "output_names": ["logits"]}
        converted: Any = torch.onnx.export(program, verbose=False, **names)
        converted.model.metadata_props["sfp"] = about
        converted.save(path := str(folder / "model.onnx"), external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"images": inputs.numpy()})[0])


def _dense(model: Classifier) -> Network:
    """The same architecture without gates: what one would deploy without this package."""
    spec = model.network.spec.replace(gates=False)
    settings = model.preprocessing
    shape = (settings["channels"], settings["size"], len(model.classes))
    return Network(spec, *shape, None, model.network.results, model.network.backbone).eval()


@torch.no_grad()
def costs(models: dict[str, Any], inputs: Tensor, rounds: int = 7) -> dict[str, dict[str, float]]:
    """Timed in turns, so that a busy machine slows all alike."""
    found: dict[str, dict[str, float]] = {}
    for name, model in models.items():
        with FlopCounterMode(display=False) as counter:
            model.in_fastest_layout()(inputs[:1])
        parameters = sum(parameter.numel() for parameter in model.parameters())
        found[name] = {"parameters": parameters, "flops": counter.get_total_flops()}
    timers = [timeit.Timer(partial(model, inputs)) for model in models.values()]
    seconds = np.median([[timer.timeit(1) for timer in timers] for _ in range(rounds)], 0)
    for name, each in zip(models, seconds.tolist(), strict=True):
        found[name]["milliseconds"] = round(1000 * each, 3)
    return found


def describe_export(about: dict[str, Any]) -> str:
    table = pd.DataFrame(about["costs"]).T.astype({"parameters": int, "flops": int})
    uncut = "Nothing was cut: under the authors' gate, each image keeps its own channels.\n"
    return uncut * (keeps_by_sample(about) and not about["channels_cut"]) + (
        f"{table.to_string()}\n"
        "dense: the same architecture without gates. FLOPs are for one image.\n"
        f"{describe_savings(about)}\n"
        f"Logits are within {max(about['logit_differences'].values()):.1e} of the trained "
        f"model's.\n{describe_quality(about['accuracy'])}\n{about['drop_in']}"
    )


def describe_savings(about: dict[str, Any]) -> str:
    dense, exported = about["costs"]["dense"], about["costs"]["exported"]
    return (
        f"Exported: {exported['flops'] / dense['flops']:.1%} of the dense FLOPs, and "
        f"{dense['milliseconds'] / exported['milliseconds']:.2f} times as fast "
        f"({about['timed_on']})."
    )


def _accuracies(run: Run) -> dict[str, float]:
    counts = run.table("history").query(f"step == {run.provenance['selected_step']}")
    found = {split: metrics(rows)["accuracy"] for split, rows in counts.groupby("split")}
    return {split: round(found[split], 2) for split in ("val", "test") if split in found}


def _erm_of(run: Run) -> Run | None:
    """The one chosen in the run's experiment; else the one with its own settings."""
    names = []
    for path in sorted(run.results.glob("*/experiments/*/runs.csv")):
        runs = Results(path.parent).runs
        if run.folder.name in set(runs["run"]):
            alike = (runs["seed"] == run.spec.seed) & (runs["holdout"] == (run.spec.holdout or ""))
            names += list(runs["run"][alike & runs["chosen"] & (runs["method"] == "ERM")])
    for name in [*names, run.spec.stage().name]:
        if name != run.folder.name and (run.folder.parent / name / "model.safetensors").exists():
            return load_run(run.folder.parent / name)
    return None


def describe_quality(found: dict[str, Any]) -> str:
    def words(scores: dict[str, float]) -> str:
        return ", ".join(f"{SPLIT_WORDS[split]} {value:.1f}%" for split, value in scores.items())

    text = f"Accuracy: {words(found['model'])}."
    text += f" Its ERM: {words(found['ERM'])}." if "ERM" in found else ""
    if (loss := found.get("ERM", {}).get("val", 0) - found["model"].get("val", 0)) > 0:
        text += (
            f"\nwarning: it is {loss:.1f} points worse than its ERM on validation data. Giving up "
            "a shortcut costs some of that, so compare them where the shortcut fails: sfp audit."
        )
    return text
