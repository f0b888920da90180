"""The commands that take a model: export, predict, evaluate, audit and compare."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfp.cli.sources import add_source_options, count, reading_options, workers
from sfp.core.errors import UserError

if TYPE_CHECKING:
    from sfp.audit.of_source import Sources
    from sfp.deploy.readers.model import Model

GATE_FAILED = 3  # an exit status that no error uses
MODEL = "a run, an export, a timm or transformers folder or hub name, ONNX, or safetensors"
COLUMNS = {"path": "prediction-path", "predicted": "prediction", "confidence": "confidence"}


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
    audit = commands.add_parser("audit", help="show where a model fails, and why")
    compare = commands.add_parser("compare", help="show where a new model is worse, or better")
    for each, command in ((evaluate, _evaluate), (audit, _audit), (compare, _compare)):
        for name in ("old", "new") if each is compare else ("model",):
            each.add_argument(name, type=Path, help=f"{MODEL}; or a table of predictions")
        each.add_argument("source", type=Path, help="anything that sfp pack reads")
        _add_model_options(each)
        group = each.add_argument_group("for a table of predictions with unusual headings")
        for flag in COLUMNS.values():
            group.add_argument(f"--{flag}-column", metavar="NAME")
        add_source_options(each)
        each.set_defaults(command=command)
    evaluate.add_argument(
        "--out", type=Path, help="a CSV with each image, or NAME.json with the figures"
    )
    for flag in ("--min-accuracy", "--min-worst-group"):
        evaluate.add_argument(
            flag, type=_percent, metavar="P", help="in percent; below it, exit with 3"
        )
    compare.add_argument(
        "--fail-if-worse", action="store_true", help="exit with 3 if it is worse anywhere"
    )
    for each in (audit, compare):
        each.add_argument("--out", type=Path, required=True, metavar="DIR")
        each.add_argument(
            "--backbone",
            metavar="NAME",
            help="whose features are searched; default: facebook/dinov2-small, or without "
            "transformers resnet18.a1_in1k",
        )
        each.add_argument(
            "--data-dir", type=Path, metavar="DIR", help="holds the backbone's folder"
        )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a model that sfp did not train; these win over its own")
    group.add_argument(
        "--architecture", "--arch", metavar="NAME", help="of weights, in timm or torchvision"
    )
    group.add_argument(
        "--classes", nargs="+", metavar="NAME", help="in order; or a file with one on each line"
    )
    group.add_argument(
        "--input-size", "--size", type=_shape, metavar="N", help="a side, or HEIGHTxWIDTH"
    )
    group.add_argument(
        "--crop", type=_crop, metavar="SHARE", help="of the centre, such as 0.875; or squash"
    )
    for name in ("mean", "std"):
        group.add_argument(f"--{name}", type=float, nargs="+", help="of pixels in [0, 1]")
    group.add_argument("--bgr", action="store_true", default=None, help="it takes blue first")


def _shape(text: str) -> tuple[int, int]:
    height, _, width = text.lower().partition("x")
    return count(height), count(width or height)


def _crop(text: str) -> float | str:
    if text != "squash" and not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError("is a share of the side, above 0 and at most 1; or squash")
    return text if text == "squash" else float(text)


def _percent(text: str) -> float:
    if not (float(text) == 0 or 1 <= float(text) <= 100):
        raise argparse.ArgumentTypeError(f"is in percent, such as 90, and cannot be {text}")
    return float(text)


def _classes(given: list[str]) -> list[str]:
    classes = given[0].split(",") if len(given) == 1 else given
    if len(classes) == 1:
        from sfp.deploy.readers.prediction_files import classes_in

        if not Path(given[0]).is_file():
            raise UserError(f"--classes: there is no file {given[0]}, and one class is too few.")
        classes = classes_in(Path(given[0]))
    if len(set(classes)) < len(classes):
        raise UserError("--classes names a class twice.")
    return classes


def _model(path: Path, options: argparse.Namespace) -> "Model":
    from sfp.deploy.readers.model import Model
    from sfp.deploy.readers.settings import Flags

    settings = {name: getattr(options, name) for name in ("mean", "std", "crop", "bgr")}
    if any(len(settings[name] or [0]) not in (1, 3) for name in ("mean", "std")) or 0 in (
        options.std or ()
    ):
        raise UserError("--mean and --std take one number or three, and --std none that is 0.")
    settings |= {
        "size": options.input_size,
        "classes": options.classes and _classes(options.classes),
    }
    columns = {
        role: getattr(options, f"{flag.replace('-', '_')}_column", None)
        for role, flag in COLUMNS.items()
    }
    given = [{key: value for key, value in each.items() if value} for each in (settings, columns)]
    return Model(path, Flags(options.architecture, *given))


def _sources(options: argparse.Namespace) -> "Sources":
    from sfp.audit.of_source import Sources

    features = options.backbone, options.data_dir
    return Sources(
        options.source,
        reading_options(options),
        *features,
        options.skip_bad_images,
        workers(options),
    )


def _evaluate(options: argparse.Namespace) -> None:
    from sfp.deploy.scores import describe_evaluation, evaluate

    least = {"accuracy": options.min_accuracy, "worst_group": options.min_worst_group}
    facts = evaluate(
        _model(options.model, options),
        options.source,
        reading_options(options),
        options.out,
        options.skip_bad_images,
        workers(options),
        {name: value for name, value in least.items() if value is not None},
    )
    print(describe_evaluation(facts))
    if facts["missed"]:
        sys.exit(GATE_FAILED)


def _show(facts: dict[str, Any], used: list[str], out: Path) -> None:
    warnings = [f"warning: {note}" for note in facts["warnings"]]
    print(*facts["summary"], *(f"{line}." for line in used), *warnings, sep="\n")
    print(f"Report: {out / 'report.html'}")


def _audit(options: argparse.Namespace) -> None:
    from sfp.audit.of_source import audit

    facts = audit(_model(options.model, options), _sources(options), options.out)
    _show(facts, facts["used"], options.out)


def _compare(options: argparse.Namespace) -> None:
    from sfp.audit.compare import compare

    old, new = (_model(path, options) for path in (options.old, options.new))
    facts = compare(old, new, _sources(options), options.out)
    used = [f"The {name} model. {line}" for name, lines in facts["used"].items() for line in lines]
    _show(facts, used, options.out)
    if options.fail_if_worse and facts["verdict"] in ("worse", "mixed"):
        sys.exit(GATE_FAILED)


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
    print(describe_export(export(run, out, onnx=not options.no_onnx)), f"\nWritten to {out}")


def _predict(options: argparse.Namespace) -> None:
    from sfp.deploy.scores import predict

    predict(_model(options.model, options), options.images, options.out)
