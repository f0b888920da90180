"""The command that turns labelled images into a dataset."""

import argparse
from pathlib import Path

from sfp.cli.sources import add_source_options, count, source_of

SEEDS = 2**32  # NumPy takes seeds below this


def add_pack_command(commands: argparse._SubParsersAction) -> None:
    """Add `sfp pack` and its arguments."""
    parser = commands.add_parser("pack", help="turn labelled images into a dataset")
    parser.add_argument(
        "source",
        type=Path,
        help="class folders or an archive of them, a manifest, Parquet, .npz or WebDataset",
    )
    parser.add_argument("out", type=Path, help="the dataset folder to write")
    parser.add_argument("--size", type=count, required=True, help="side of the stored images")
    add_source_options(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the split, where none is given")
    parser.add_argument(
        "--augment",
        choices=("none", "crop", "domainbed"),
        default="none",
        help="how training will augment the images",
    )
    parser.add_argument(
        "--aligned",
        nargs="+",
        action="extend",
        default=[],
        type=_class_and_attribute,
        metavar="CLASS=ATTRIBUTE",
        help="the shortcut, where training images have no attributes to show it",
    )
    parser.add_argument(
        "--answers",
        type=Path,
        metavar="FILE",
        help="the attributes of some images, as sfp ask collects them",
    )
    parser.set_defaults(command=_pack)


def _pack(options: argparse.Namespace) -> None:
    from sfp.data.packing.pack import pack
    from sfp.deploy.outputs import check_output

    check_output(options.out, [options.source])
    pack(
        source_of(options),
        options.out,
        options.size,
        seed=options.seed % SEEDS,
        augment=options.augment,
        aligned=dict(options.aligned),
        answers=options.answers,
    )


def _class_and_attribute(text: str) -> tuple[str, str]:
    name, _, attribute = text.partition("=")
    if not name or not attribute:
        raise argparse.ArgumentTypeError(f"'{text}' must be CLASS=ATTRIBUTE")
    return name, attribute
