"""`sfp audit MODEL SOURCE`."""

import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.core.errors import UserError
from sfp.data.images import load_square
from sfp.data.packing.entries import Options
from sfp.data.packing.source import read_source
from sfp.deploy.answers import Model
from sfp.deploy.audit.features import default_backbone, views_of
from sfp.deploy.audit.findings import Subject
from sfp.deploy.audit.page import SIDE, write_audit
from sfp.deploy.scores import answered, doubts

OUTPUTS = ("report.html", "images.csv", "audit.json")
MOST_IMAGES = 200_000


def audit(
    model: Model,
    name: str,
    source: Path,
    options: Options,
    out: Path,
    backbone: str | None = None,
    data_dir: Path | None = None,
    skip_bad: bool = False,
    workers: int = 1,
) -> dict[str, Any]:
    """`name` is what the page calls the model."""
    taken = [file for file in OUTPUTS if (out / file).exists()]
    if out.is_file() or (taken and "audit.json" not in taken):
        raise UserError(f"{out} holds files that are not an audit's. Choose another --out.")
    reading, backbone = read_source(source, options), backbone or default_backbone()
    if len(reading.entries) > MOST_IMAGES:
        raise UserError(f"{source} has over {MOST_IMAGES:,} images. Audit a sample of them.")
    # A model that does not fit should fail before the features' minutes are spent.
    early = None if skip_bad else model(reading.entries, workers)
    views, white = views_of(source, reading, backbone, data_dir, skip_bad, workers)
    answers, entries = early or model(reading.entries, workers), reading.entries

    images = answered(reading, answers)
    columns = pd.DataFrame([entry.others for entry in entries], columns=reading.other_columns)
    columns = columns.loc[:, ~columns.columns.duplicated()]
    columns = columns.assign(
        **{role: images[role] for role in ("split", "env", "attribute") if role in images}
    )

    def picture(row: int) -> Any:
        return load_square(entries[row].file, SIDE, white=white).transpose(1, 2, 0)

    warnings = [*doubts(images, answers), *(f"{caveat}." for caveat in reading.caveats)]
    about = {"model": name, "source": str(source), "backbone": backbone, "notes": reading.notes}
    subject = Subject(images, columns, views, picture, warnings)
    return write_audit(subject, out, about, next_study=next_study(source, options, skip_bad))


def next_study(source: Path, options: Options, skip_bad: bool) -> str:
    """Shell commands that train the label-free methods on these images."""
    flags = [f"--{role}-column={name}" for role, name in options.columns.items()]
    flags += [f"--root={options.root.resolve()}"] if options.root else []
    flags += [f"--split-map={old}={new}" for old, new in options.split_map.items()]
    flags += [f"--labels-from-names={options.label_pattern}"] if options.label_pattern else []
    flags += ["--skip-bad-images"] * skip_bad

    def literal(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    command = f"{{SFP}} pack {{input:q}} {{output}} --size 168 {literal(shlex.join(flags))}".strip()
    return (
        "sfp init robust && cd robust\n"
        "cat >> Snakefile <<'END'\n"
        f"rule my_images:\n    input: {literal(str(source.resolve()))!r}\n"
        f'    output: dataset("mine")\n    shell: {command!r}\n'
        "END\n"
        "cat > studies/robust.yaml <<'END'\n"
        "experiments:\n  frozen: {extends: real.frozen, dataset: mine, methods: [ERM, SFP-C]}\n"
        "END\n"
        "snakemake robust --cores all"
    )
