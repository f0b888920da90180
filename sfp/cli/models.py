"""The commands that take a model: export, predict and evaluate."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from sfp.cli.sources import add_source_options, count, source_of
from sfp.core.errors import UserError
from sfp.core.files import decode

MISSED = 3  # an exit status that no error uses
MODEL = "a run, an export, a timm or transformers folder or hub name, ONNX, or safetensors"
COLUMNS = {"prediction-path": "path", "prediction": "prediction", "confidence": "confidence"}


def add_model_commands(commands: Any) -> None:
    export = commands.add_parser("export", help="write a run's model with pruned channels cut out")
    export.add_argument("run", help="a run's folder or name, or STUDY.EXPERIMENT with --method")
    export.add_argument("--method", help="of the experiment")
    export.add_argument("--seed", type=int, help="default: the experiment's first")
    export.add_argument("--out", type=Path, help="default: exports/RUN")
    export.add_argument("--no-onnx", action="store_true", help="skip ONNX, which needs an extra")
    export.set_defaults(command=_export)

    predict = commands.add_parser("predict", help="classify images, and write a CSV")
    predict.add_argument("model", type=Path, help=MODEL)
    predict.add_argument("images", type=Path, nargs="+", help="files or folders")
    predict.add_argument("--out", type=Path, help="default: standard output")
    _add_model_options(predict)
    predict.set_defaults(command=_predict)

    evaluate = commands.add_parser("evaluate", help="score a model on labelled images")
    add_scoring_arguments(evaluate, "model")
    evaluate.add_argument("--out", type=Path, help="a CSV of each image, or NAME.json of figures")
    for flag in ("--min-accuracy", "--min-worst-group"):
        evaluate.add_argument(flag, type=_percent, metavar="P", help="below it, exit with 3")
    evaluate.set_defaults(command=_evaluate)


def add_scoring_arguments(parser: argparse.ArgumentParser, *models: str) -> None:
    """Add these models, the labelled images to score them on, and the options of both."""
    for name in models:
        parser.add_argument(name, type=Path, help=f"{MODEL}; or a table of predictions")
    parser.add_argument("source", type=Path, help="anything that sfp pack reads")
    _add_model_options(parser)
    for flag, role in COLUMNS.items():
        own = {"dest": f"{role} column", "help": "in a table of predictions"}
        parser.add_argument(f"--{flag}-column", metavar="NAME", **own)  # type: ignore[arg-type]
    add_source_options(parser)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a model that sfp did not train; these win").add_argument
    add("--architecture", "--arch", help="of safetensors weights, in timm or torchvision")
    add("--classes", nargs="+", help="in its outputs' order; or a file with one on each line")
    add("--input-size", "--size", dest="size", type=_shape, help="a side, or HEIGHTxWIDTH")
    add("--crop", type=_crop, help="the central share to keep, such as 0.875; or squash")
    for name in ("mean", "std"):
        add(f"--{name}", type=float, nargs="+", help="of pixels in [0, 1]")
    add("--bgr", action="store_true", default=None, help="it takes blue first")


def _shape(text: str) -> list[int]:
    return [count(side) for side in (text.lower().split("x", 1) * 2)[:2]]


def _crop(text: str) -> float | str:
    return text if text == "squash" else share(text)


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"is a share, above 0 and at most 1, and not {text}")
    return float(text)


def _percent(text: str) -> float:
    if not (float(text) == 0 or 1 <= float(text) <= 100):
        raise argparse.ArgumentTypeError(f"is in percent, such as 90, and cannot be {text}")
    return float(text)


def model_of(path: Path, options: argparse.Namespace) -> Any:
    """Its path, and the settings that the flags give it."""
    from sfp.deploy.readers.settings import Settings, in_order
    from sfp.store.runs import find_run

    keys = "architecture size crop mean std bgr".split() + [f"{x} column" for x in COLUMNS.values()]
    flags, classes = {key: vars(options).get(key) for key in keys}, options.classes
    if {len(options.mean or [0]), len(options.std or [0])} - {1, 3} or 0 in (options.std or ()):
        raise UserError("--mean and --std take one number or three, and --std none that is 0.")
    if classes and not classes[1:] and "," in classes[0]:
        classes = classes[0].split(",")
    elif classes and not classes[1:]:
        text = (decode(Path(classes[0]).read_bytes()) or "").strip()
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        try:
            classes = in_order(json.loads(text)) if text.startswith(("[", "{")) else lines
        except ValueError:
            raise UserError(f"{classes[0]} is no JSON list of classes. Put one a line.") from None
    if classes and len(set(classes)) < len(classes):
        raise UserError("--classes names a class twice.")
    return find_run(path), Settings(flags | {"classes": classes})


def _evaluate(options: argparse.Namespace) -> None:
    from sfp.deploy.scores import evaluate

    least = {"accuracy": options.min_accuracy or 0, "worst_group": options.min_worst_group or 0}
    model, settings = model_of(options.model, options)
    if evaluate(model, settings, source_of(options), options.out, least)["missed"]:
        sys.exit(MISSED)


def _export(options: argparse.Namespace) -> None:
    from sfp.store.runs import load_run

    name = options.run
    if options.method:
        from sfp.report.frames import load_study

        study, _, experiment = name.partition(".")
        name = load_study(study).run_of(experiment, options.method, options.seed)
    run = load_run(name)  # before torch is imported, so that a wrong path fails quickly
    from sfp.deploy.export import describe_export, export

    out = options.out or Path("exports") / run.folder.resolve().name
    print(describe_export(export(run, out, not options.no_onnx)).rstrip(), f"\nWritten to {out}")


def _predict(options: argparse.Namespace) -> None:
    from sfp.deploy.readers.model import Model, predict_files

    predict_files(Model(*model_of(options.model, options)), options.images, options.out)
