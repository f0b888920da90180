"""The commands that examine a model and mend it: audit, compare, ask and repair."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfp.cli.models import (
    MISSED,
    TOO_LITTLE_EVIDENCE,
    add_evidence_option,
    add_scoring_arguments,
    model_of,
    share,
)
from sfp.cli.sources import add_source_options, count, source_of

if TYPE_CHECKING:
    from sfp.audit.user_images import GivenModel, UserImages

STATUS_OF_GATE = {"failed": MISSED, "too little evidence": TOO_LITTLE_EVIDENCE}


def add_audit_commands(commands: Any) -> None:
    """Add the four commands to the subparsers of `sfp`."""
    _add_audit(commands.add_parser("audit", help="show where a model fails, and why"))
    _add_ask(commands.add_parser("ask", help="write a page that asks what a few images show"))
    _add_repair(commands.add_parser("repair", help="train a model further, against its shortcut"))
    _add_compare(commands.add_parser("compare", help="show where a new model is worse, or better"))


def _add_audit(parser: argparse.ArgumentParser) -> None:
    add_scoring_arguments(parser, "model")
    _add_shared_options(parser)
    parser.set_defaults(command=_audit)


def _add_ask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="anything that sfp pack reads")
    parser.add_argument(
        "--values",
        nargs="+",
        required=True,
        metavar="NAME",
        help="the answers to choose from, such as land water",
    )
    parser.add_argument("--count", type=count, default=96, help="of questions; default: 96")
    _add_seed(parser)
    _add_shared_options(parser)
    add_source_options(parser)
    parser.set_defaults(command=_ask)


def _add_repair(parser: argparse.ArgumentParser) -> None:
    add_scoring_arguments(parser, "model")
    parser.add_argument(
        "--answers",
        type=Path,
        metavar="FILE",
        help="from sfp ask, if the images have no attributes",
    )
    parser.add_argument(
        "--shrink",
        type=_share_to_cut,
        default=0,
        metavar="SHARE",
        help="also cut this share of the inner channels",
    )
    _add_seed(parser)
    _add_shared_options(parser)
    parser.set_defaults(command=_repair)


def _add_compare(parser: argparse.ArgumentParser) -> None:
    add_scoring_arguments(parser, "old", "new")
    parser.add_argument(
        "--fail-if-worse",
        action="store_true",
        help=f"exit with {MISSED} if it is worse anywhere, or {TOO_LITTLE_EVIDENCE} if it may be",
    )
    parser.add_argument(
        "--tolerance",
        type=_points,
        default=10,
        metavar="POINTS",
        help="a larger fall must be ruled out wherever images broke; default: 10",
    )
    add_evidence_option(parser)
    _add_shared_options(parser)
    parser.set_defaults(command=_compare)


def _add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed",
        type=_seed,
        default=0,
        help="of the split, where none is given; use one for ask, repair and pack",
    )


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--backbone", help="whose features are used; default: DINOv2-small")
    parser.add_argument("--data-dir", type=Path, help="holds the backbone's folder, for offline")


def _seed(text: str) -> int:
    return int(text) % 2**32


def _share_to_cut(text: str) -> float:
    if share(text) == 1:
        raise argparse.ArgumentTypeError("cannot be 1, which would leave no channel")
    return share(text)


def _points(text: str) -> float:
    if not 1 <= float(text) <= 100:
        raise argparse.ArgumentTypeError(f"is in points of accuracy, from 1 to 100, and not {text}")
    return float(text)


def _model(path: Path, options: argparse.Namespace) -> "GivenModel":
    from sfp.audit.user_images import GivenModel

    return GivenModel(*model_of(path, options))


def _images(options: argparse.Namespace) -> "UserImages":
    from sfp.audit.user_images import UserImages

    return UserImages.read(source_of(options), options.backbone, options.data_dir)


def _print_report(lines: list[str], out: Path) -> None:
    print(*lines, f"Report: {out / 'report.html'}", sep="\n")


def _audit(options: argparse.Namespace) -> None:
    from sfp.audit.audit import audit_model

    lines = audit_model(_model(options.model, options), _images(options), options.out)
    _print_report(lines, options.out)


def _compare(options: argparse.Namespace) -> None:
    from sfp.audit.compare import Standard, compare_models

    old = _model(options.old, options)
    new = _model(options.new, options)
    standard = Standard(options.tolerance, options.fewest_images)
    gate, lines = compare_models(old, new, _images(options), standard, options.out)
    _print_report(lines, options.out)
    if options.fail_if_worse and gate in STATUS_OF_GATE:
        sys.exit(STATUS_OF_GATE[gate])


def _ask(options: argparse.Namespace) -> None:
    from sfp.audit.ask import ask

    lines = ask(_images(options), options.values, options.out, options.count, options.seed)
    print(*lines, f"Then give {_answers_flag(options)} to sfp repair or sfp pack.", sep="\n")


def _repair(options: argparse.Namespace) -> None:
    from sfp.audit.ask import ask
    from sfp.audit.repair import has_attributes, open_network, repair
    from sfp.audit.trial import Request

    model = _model(options.model, options)
    request = Request(model, options.out, options.answers, options.shrink, options.seed)
    images = _images(options)
    if request.answers or has_attributes(images):
        _print_report(repair(request, images), options.out)
        return

    open_network(request, images)  # so that nobody answers for a model that cannot be repaired
    lines = ask(images, values=[], out=options.out, seed=options.seed)
    print("Nothing was repaired: these images have no attributes, so harm would go unseen.")
    print(*lines, f"Then run this command again with {_answers_flag(options)}.", sep="\n")
    sys.exit(TOO_LITTLE_EVIDENCE)


def _answers_flag(options: argparse.Namespace) -> str:
    """Return the flags that hand on the answers, under the split that they were asked for."""
    from sfp.audit.ask import SHEET

    flags = ["--answers", str(options.out / SHEET)]
    if options.seed:
        flags += ["--seed", str(options.seed)]
    return shlex.join(flags)
