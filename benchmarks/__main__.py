"""`make bench`. Compared sides take turns. Figures are medians, with their range."""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import checkpoints, data, heads, pipeline, runs, searches, steps
from sfp.devices.hardware import Hardware

# Each takes a scratch folder, the user's data and a number of rounds, and yields lines to print.
MEASURES = {
    "runs": runs.whole_runs,
    "steps": steps.steps,
    "compile": steps.compiling,
    "checkpoints": checkpoints.checkpoints,
    "quick": pipeline.quick,
    "search": searches.once,
    "short-search": searches.short,
    "heads": heads.heads,
    "dry-run": pipeline.dry_run,
    "packing": data.packing,
    "formats": data.formats,
    "streaming": data.streaming,
}


def main() -> None:
    names = ", ".join(MEASURES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {names}")
    parser.add_argument("--data-dir", type=Path, help="holds PACS")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if set(options.only) - set(MEASURES):
        parser.error(f"choose from: {names}")
    data_dir = options.data_dir.resolve() if options.data_dir else None

    hardware = Hardware.detect()
    precision = "bf16" if hardware.bf16 else "fp32"
    threads = torch.get_num_threads()
    print(f"{hardware.name}, {threads} threads, {precision}, torch {torch.__version__}")
    for name in options.only or MEASURES:
        with tempfile.TemporaryDirectory() as work:
            for line in MEASURES[name](Path(work), data_dir, options.rounds):
                print(line, flush=True)


main()
