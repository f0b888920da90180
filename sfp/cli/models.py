"""The commands that take a model: export, predict, evaluate and audit."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfp.cli.sources import add_source_options, count, reading_options, workers
from sfp.core.errors import UserError

if TYPE_CHECKING:
    from sfp.deploy.foreign import Stated
    from sfp.deploy.scores import Labelled


def add_model_commands(commands: Any) -> None:
    export = commands.add_parser("export", help="write a run's model with pruned channels cut out")
    export.add_argument("run", help="a run's folder or name, or STUDY.EXPERIMENT with --method")
    export.add_argument("--method", help="of the experiment")
    export.add_argument("--seed", type=int, help="default: the experiment's first")
    export.add_argument("--out", type=Path, help="default: exports/RUN")
    export.add_argument("--no-onnx", action="store_true", help="skip ONNX, which needs an extra")
    export.set_defaults(command=_export)

    predict = commands.add_parser("predict", help="classify images, and write a CSV")
    predict.add_argument("model", type=Path, help="an export or a run")
    predict.add_argument("images", type=Path, nargs="+", help="files or folders")
    predict.add_argument("--out", type=Path, help="default: standard output")
    predict.set_defaults(command=_predict)

    evaluate = commands.add_parser("evaluate", help="score a model on labelled images")
    audit = commands.add_parser("audit", help="show where a model fails, and why")
    for each, command in ((evaluate, _evaluate), (audit, _audit)):
        each.add_argument("model", type=Path, help="a run, an export, ONNX, weights or predictions")
        each.add_argument("source", type=Path, help="anything that sfp pack reads")
        _add_model_options(each)
        add_source_options(each)
        each.set_defaults(command=command)
    evaluate.add_argument("--out", type=Path, help="a CSV with a row for each image")
    audit.add_argument("--out", type=Path, required=True, metavar="DIR")
    audit.add_argument("--backbone", help="whose features are searched; default: DINOv2-small")
    audit.add_argument("--data-dir", type=Path, help="holds the backbone's folder, for use offline")


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a model that sfp did not train").add_argument
    add("--architecture", "--arch", help="of safetensors weights, in timm or torchvision")
    add("--classes", nargs="+", default=[], help="in its outputs' order; default: alphabetical")
    add("--input-size", "--size", type=count, metavar="N", help="default: the model's own, or 224")
    add("--crop", type=float, help="the central share to keep, such as 0.875; default: squash")
    for name in ("mean", "std"):
        add(f"--{name}", type=float, nargs="+", help="of pixels in [0, 1]; default: ImageNet's")
    add("--bgr", action="store_true", help="it takes blue first")


def _stated(options: argparse.Namespace) -> "Stated":
    from sfp.deploy.foreign import Stated

    given: Any = {name: tuple(own) for name in ("mean", "std") if (own := getattr(options, name))}
    if any(len(values) not in (1, 3) for values in given.values()) or 0 in given.get("std", ()):
        raise UserError("--mean and --std take one number or three, and --std none that is 0.")
    if options.crop is not None and not 0 < options.crop <= 1:
        raise UserError("--crop is a share of the side: above 0, and at most 1.")
    classes = options.classes[0].split(",") if len(options.classes) == 1 else options.classes
    if len(set(classes)) < len(classes):
        raise UserError("--classes names a class twice.")
    network = options.architecture, tuple(classes)
    return Stated(*network, options.input_size, options.crop, bgr=options.bgr, **given)


def _source(options: argparse.Namespace) -> "Labelled":
    from sfp.deploy.scores import Labelled

    reading = reading_options(options)
    return Labelled(options.source, reading, options.skip_bad_images, workers(options))


def _evaluate(options: argparse.Namespace) -> None:
    from sfp.deploy.scores import evaluate

    print(evaluate(options.model, _stated(options), _source(options), options.out))


def _audit(options: argparse.Namespace) -> None:
    from sfp.audit.of_source import audit

    subject = options.model, _stated(options), _source(options)
    facts = audit(*subject, options.out, options.backbone, options.data_dir)
    print(*facts["summary"], *(f"warning: {note}" for note in facts["warnings"]), sep="\n")
    print(f"Report: {options.out / 'report.html'}")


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
    from sfp.deploy.predict import predict_files

    predict_files(options.model, options.images, options.out)
