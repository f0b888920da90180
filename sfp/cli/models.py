"""The commands that take a model: export, predict, evaluate and audit."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfp.cli.sources import add_source_options, count, reading_options, workers
from sfp.core.errors import UserError

if TYPE_CHECKING:
    from sfp.deploy.answers import Model


def add_model_commands(commands: Any) -> None:
    export = commands.add_parser("export", help="write a run's model with pruned channels cut out")
    export.add_argument("run", help="a run's folder or name, from a study's runs.csv")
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
        each.add_argument(
            "model", type=Path, help="a run, an export, ONNX, safetensors, or a CSV of predictions"
        )
        each.add_argument("source", type=Path, help="anything that sfp pack reads")
        _add_model_options(each)
        add_source_options(each)
        each.set_defaults(command=command)
    evaluate.add_argument("--out", type=Path, help="a CSV with a row for each image")
    audit.add_argument("--out", type=Path, required=True, metavar="DIR")
    audit.add_argument(
        "--backbone",
        metavar="NAME",
        help=(
            "whose features are searched; default: facebook/dinov2-small, or without "
            "transformers resnet18.a1_in1k"
        ),
    )
    audit.add_argument(
        "--data-dir", type=Path, metavar="DIR", help="holds the backbone's folder, for use offline"
    )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a model that sfp did not train")
    group.add_argument(
        "--architecture",
        "--arch",
        metavar="NAME",
        help="of safetensors weights, in timm or torchvision",
    )
    group.add_argument(
        "--classes",
        nargs="+",
        default=[],
        metavar="NAME",
        help="in the order of its outputs; default: alphabetical",
    )
    group.add_argument(
        "--input-size", "--size", type=count, metavar="N", help="default: the model's own, or 224"
    )
    group.add_argument(
        "--crop",
        type=float,
        metavar="SHARE",
        help="keep the centre, such as 0.875; default: squash",
    )
    for name in ("mean", "std"):
        group.add_argument(
            f"--{name}", type=float, nargs="+", help="of pixels in [0, 1]; default: ImageNet's"
        )
    group.add_argument("--bgr", action="store_true", help="it takes blue first")


def _model(options: argparse.Namespace) -> "Model":
    from sfp.deploy.answers import open_model
    from sfp.deploy.foreign import Stated

    given = {name: tuple(values) for name in ("mean", "std") if (values := getattr(options, name))}
    if any(len(values) not in (1, 3) for values in given.values()) or 0 in given.get("std", ()):
        raise UserError("--mean and --std take one number or three, and --std none that is 0.")
    if options.crop is not None and not 0 < options.crop <= 1:
        raise UserError("--crop is a share of the side: above 0, and at most 1.")
    classes = options.classes[0].split(",") if len(options.classes) == 1 else options.classes
    if len(set(classes)) < len(classes):
        raise UserError("--classes names a class twice.")
    stated = Stated(
        options.architecture,
        tuple(classes),
        options.input_size,
        options.crop,
        bgr=options.bgr,
        **given,
    )
    return open_model(options.model, stated)


def _evaluate(options: argparse.Namespace) -> None:
    from sfp.deploy.scores import evaluate

    if options.out and options.out.resolve() == options.model.resolve():
        raise UserError(f"--out {options.out} would overwrite the model. Give a new CSV file.")
    reading = reading_options(options)
    print(
        evaluate(
            _model(options),
            options.source,
            reading,
            options.out,
            options.skip_bad_images,
            workers(options),
        )
    )


def _audit(options: argparse.Namespace) -> None:
    from sfp.deploy.audit.of_source import audit

    subject = (_model(options), str(options.model), options.source, reading_options(options))
    facts = audit(
        *subject,
        options.out,
        options.backbone,
        options.data_dir,
        options.skip_bad_images,
        workers(options),
    )
    print(*facts["summary"], *(f"warning: {note}" for note in facts["warnings"]), sep="\n")
    print(f"Report: {options.out / 'report.html'}")


def _export(options: argparse.Namespace) -> None:
    run = Path(options.run)
    if not run.exists() and (Path("results/runs") / run).exists():
        run = Path("results/runs") / run
    from sfp.store.runs import load_run

    loaded = load_run(run)  # before torch is imported, so that a wrong path fails quickly
    from sfp.deploy.export import describe_export, export

    out = options.out or Path("exports") / run.resolve().name
    print(describe_export(export(loaded, out, onnx=not options.no_onnx)), f"\nWritten to {out}")


def _predict(options: argparse.Namespace) -> None:
    from sfp.deploy.predict import predict_files

    predict_files(options.model, options.images, options.out)
