"""The commands that take a model: export, predict and evaluate."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfp.cli.sources import add_source_options, count, source_of
from sfp.core.errors import UserError

if TYPE_CHECKING:
    from sfp.deploy.readers.settings import Settings

# The exit statuses of a gate that is not passed. Errors use 1 and 2.
MISSED = 3
TOO_LITTLE_EVIDENCE = 4
FEWEST_IMAGES = 12  # with all of so many right, the 95% interval begins at 76%

MODEL_HELP = "a run, an export, a timm or transformers folder or hub name, ONNX, or safetensors"
# The settings that a flag gives as it is.
SETTINGS = ("architecture", "size", "crop", "mean", "std", "bgr", "transform_input", "scores")
COLUMN_SETTINGS = {
    "--prediction-path-column": "path column",
    "--prediction-column": "prediction column",
    "--confidence-column": "confidence column",
}


def add_model_commands(commands: Any) -> None:
    """Add the three commands to argparse's subparsers."""
    export = commands.add_parser("export", help="write a run's model with pruned channels cut out")
    export.add_argument("run", help="a run's folder or name, or STUDY.EXPERIMENT with --method")
    export.add_argument("--method", help="of the experiment")
    export.add_argument("--seed", type=int, help="default: the experiment's first")
    export.add_argument("--out", type=Path, help="default: exports/RUN")
    export.add_argument("--no-onnx", action="store_true", help="skip ONNX, which needs an extra")
    export.set_defaults(command=_export)

    predict = commands.add_parser("predict", help="classify images, and write a CSV")
    predict.add_argument("model", type=Path, help=MODEL_HELP)
    predict.add_argument("images", type=Path, nargs="+", help="files or folders")
    predict.add_argument("--out", type=Path, help="default: standard output")
    _add_model_options(predict)
    predict.set_defaults(command=_predict)

    evaluate = commands.add_parser("evaluate", help="score a model on labelled images")
    add_scoring_arguments(evaluate, "model")
    evaluate.add_argument("--out", type=Path, help="a CSV of each image, or NAME.json of figures")
    for flag in ("--min-accuracy", "--min-worst-group"):
        evaluate.add_argument(
            flag, type=_percent, default=0, metavar="P", help=f"below it, exit with {MISSED}"
        )
    add_evidence_option(evaluate)
    evaluate.set_defaults(command=_evaluate)


def add_scoring_arguments(parser: argparse.ArgumentParser, *models: str) -> None:
    """Add these models, the labelled images to score them on, and the options of both."""
    for name in models:
        parser.add_argument(name, type=Path, help=f"{MODEL_HELP}; or a table of predictions")
    parser.add_argument("source", type=Path, help="anything that sfp pack reads")
    _add_model_options(parser)
    for flag, setting in COLUMN_SETTINGS.items():
        parser.add_argument(flag, dest=setting, metavar="NAME", help="in a table of predictions")
    add_source_options(parser)


def add_evidence_option(parser: argparse.ArgumentParser) -> None:
    """Add --fewest-images, for a command that has a gate."""
    parser.add_argument(
        "--fewest-images",
        type=_count_from_zero,
        default=FEWEST_IMAGES,
        metavar="N",
        help=f"with fewer independent images in a group, a gate exits with {TOO_LITTLE_EVIDENCE}; "
        f"0 allows a missing group; default: {FEWEST_IMAGES}",
    )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a model that sfp did not train; these win").add_argument
    add("--architecture", "--arch", help="of safetensors weights, in timm or torchvision")
    add("--network", metavar="FILE.py:FUNCTION", help="returns any other network; it is run")
    add("--classes", nargs="+", help="in its outputs' order; or a file with one on each line")
    add("--input-size", "--size", dest="size", type=_height_and_width, help="a side, or HxW")
    add("--crop", type=_crop, help="the central share to keep, such as 0.875; or squash")
    add("--mean", type=float, nargs="+", help="of pixels in [0, 1]")
    add("--std", type=float, nargs="+", help="of pixels in [0, 1]")
    add("--bgr", action="store_true", default=None, help="it takes blue first")
    add(
        "--transform-input",
        action=argparse.BooleanOptionalAction,
        help="as in a GoogLeNet or an Inception that began from torchvision's weights",
    )
    add(
        "--scores",
        choices=("logits", "probabilities", "multilabel"),
        help="what it gives; multilabel is a logit for each class on its own",
    )


def _height_and_width(text: str) -> list[int]:
    height, _, width = text.lower().partition("x")
    return [count(height), count(width or height)]


def _count_from_zero(text: str) -> int:
    return 0 if text == "0" else count(text)


def _crop(text: str) -> float | str:
    return text if text == "squash" else share(text)


def share(text: str) -> float:
    """Read an argument that is above 0 and at most 1."""
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"is a share, above 0 and at most 1, and not {text}")
    return float(text)


def _percent(text: str) -> float:
    """Read a threshold. One between 0 and 1 is refused, since 0.9 is surely meant as 90."""
    if not (float(text) == 0 or 1 <= float(text) <= 100):
        raise argparse.ArgumentTypeError(f"is in percent, such as 90, and cannot be {text}")
    return float(text)


def model_of(path: Path, options: argparse.Namespace) -> tuple[Path, "Settings"]:
    """Return where a model is, and the settings that the flags give it."""
    from sfp.deploy.readers.class_names import classes_from_flag
    from sfp.deploy.readers.settings import Settings
    from sfp.store.runs import find_run

    for values in (options.mean, options.std):
        if values and len(values) not in (1, 3):
            raise UserError("--mean and --std take one number or three.")
    if options.std and min(options.std) <= 0:
        raise UserError("--std must be above 0.")
    keys = [*SETTINGS, *COLUMN_SETTINGS.values()]
    flags = {key: getattr(options, key, None) for key in keys}
    if options.classes:
        flags["classes"] = classes_from_flag(options.classes)
    if options.network:
        file, _, function = options.network.rpartition(":")
        if not file:
            raise UserError("--network takes a file and a function in it, as FILE.py:FUNCTION.")
        flags["network"] = str(Path(file).absolute())
        flags["function"] = function
    return find_run(path), Settings(flags)


def _evaluate(options: argparse.Namespace) -> None:
    from sfp.deploy.evaluate import Gates, evaluate

    model, settings = model_of(options.model, options)
    gates = Gates(options.min_accuracy, options.min_worst_group, options.fewest_images)
    found = evaluate(model, settings, source_of(options), options.out, gates)
    if found.missed:
        sys.exit(MISSED)
    if found.too_little_evidence:
        sys.exit(TOO_LITTLE_EVIDENCE)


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
    about = export(run, out, onnx=not options.no_onnx)
    print(describe_export(about))
    print(f"Written to {out}")


def _predict(options: argparse.Namespace) -> None:
    from sfp.deploy.classify import classify
    from sfp.deploy.readers.model import Model

    path, settings = model_of(options.model, options)
    classify(Model(path, settings), options.images, options.out)
