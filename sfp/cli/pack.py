"""The command that turns labelled images into a dataset."""

import argparse
from pathlib import Path
from typing import Any

from sfp.cli.sources import add_source_options, count, source_of


def add_pack_command(commands: Any) -> None:
    pack = commands.add_parser("pack", help="turn a manifest or image folders into a dataset")
    pack.add_argument("source", type=Path, help="a manifest, or class/ or domain/class/ folders")
    pack.add_argument("out", type=Path, help="the dataset folder to write")
    pack.add_argument("--size", type=count, required=True, help="side of the stored images")
    add_source_options(pack)
    pack.add_argument("--seed", type=int, default=0, help="of the split, where none is given")
    pack.add_argument("--augment", choices=("none", "crop", "domainbed"), default="none")
    shortcut = "the shortcut, where training images have no attributes to show it"
    pack.add_argument("--aligned", nargs="+", default=[], metavar="CLASS=ATTRIBUTE", help=shortcut)
    pack.set_defaults(command=_pack)


def _pack(options: argparse.Namespace) -> None:
    from sfp.data.packing.pack import pack
    from sfp.deploy.outputs import check_output

    check_output(options.out, [options.source])
    aligned, seed = dict(pair.partition("=")[::2] for pair in options.aligned), options.seed % 2**32
    pack(source_of(options), options.out, options.size, seed, options.augment, aligned)
