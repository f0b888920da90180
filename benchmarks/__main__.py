"""`make bench`. Compared sides take turns. Figures are medians, with their range."""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import data, heads, pipeline, runs, steps
from sfp.devices.hardware import Hardware

MEASURES = {
    "runs": runs.whole_runs,
    "steps": steps.steps,
    "compile": steps.compiling,
    "quick": pipeline.quick,
    "search": pipeline.search,
    "heads": heads.heads,
    "dry-run": pipeline.dry_run,
    "packing": data.packing,
    "streaming": data.streaming,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help=f"any of: {', '.join(MEASURES)}")
parser.add_argument("--data-dir", type=Path, help="holds PACS")
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_args()
if set(options.only) - set(MEASURES):
    parser.error(f"choose from: {', '.join(MEASURES)}")

hardware = Hardware.detect()
precision = "bf16" if hardware.bf16 else "fp32"
print(f"{hardware.name}, {torch.get_num_threads()} threads, {precision}, torch {torch.__version__}")
for name in options.only or MEASURES:
    with tempfile.TemporaryDirectory() as work:
        data_dir = options.data_dir.resolve() if options.data_dir else None
        for line in MEASURES[name](Path(work), data_dir, options.rounds):
            print(line, flush=True)
