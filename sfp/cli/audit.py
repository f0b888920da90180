"""The commands that examine a model: audit, compare and repair."""

import argparse
import sys
from pathlib import Path
from typing import Any

from sfp.cli.models import MISSED, add_scoring_arguments, model_of, share
from sfp.cli.sources import source_of


def add_audit_commands(commands: Any) -> None:
    audit = commands.add_parser("audit", help="show where a model fails, and why")
    compare = commands.add_parser("compare", help="show where a new model is worse, or better")
    repair = commands.add_parser("repair", help="train a model further, against its shortcut")
    add_scoring_arguments(audit, "model")
    add_scoring_arguments(compare, "old", "new")
    add_scoring_arguments(repair, "model")
    compare.add_argument("--fail-if-worse", action="store_true", help="anywhere: exit with 3")
    repair.add_argument("--shrink", type=share, default=0, metavar="SHARE", help="of channels")
    repair.add_argument("--seed", type=int, default=0)
    for each in (audit, compare, repair):
        each.add_argument("--out", type=Path, required=True, metavar="DIR")
        each.add_argument("--backbone", help="whose features are searched; default: DINOv2-small")
        each.add_argument("--data-dir", type=Path, help="holds the backbone's folder, for offline")
        each.set_defaults(command=_examine)


def _examine(options: argparse.Namespace) -> None:
    from sfp.audit.of_source import Examiner

    paths = [options.model] if "model" in options else [options.old, options.new]
    models, out = [model_of(path, options) for path in paths], options.out
    examiner = Examiner(source_of(options), options.backbone, options.data_dir)
    if "shrink" in options:
        from sfp.audit.repair import repair

        facts = repair(models[0][0], models[0][1], examiner, out, options.shrink, options.seed)
    else:
        facts = examiner.report(models, out, "compare.json" if models[1:] else "audit.json", {})
    warnings = [f"warning: {note}" for note in facts["warnings"]]
    print(*facts["summary"], *facts["settings"], *warnings, sep="\n")
    print(f"Report: {options.out / 'report.html'}")
    if facts["verdict"] in ("worse", "mixed") and options.fail_if_worse:
        sys.exit(MISSED)
