"""`sfp audit MODEL SOURCE`."""

import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.audit.features import default_backbone, views_of
from sfp.audit.findings import SIDE, Subject, write_audit
from sfp.core.errors import UserError
from sfp.data.images import load_square
from sfp.data.packing.entries import Options
from sfp.data.packing.source import read_source
from sfp.deploy.answers import open_model
from sfp.deploy.foreign import Stated
from sfp.deploy.outputs import check_report_folder
from sfp.deploy.scores import Labelled, answered, dependence, doubts, with_units

MOST_IMAGES = 200_000


def audit(
    model: Path,
    stated: Stated,
    source: Labelled,
    out: Path,
    backbone: str | None = None,
    data_dir: Path | None = None,
) -> dict[str, Any]:
    path, options, skip_bad, workers = source
    answer, reading = open_model(model, stated), read_source(path, options)
    if len(reading.entries) > MOST_IMAGES:
        raise UserError(f"{path} has over {MOST_IMAGES:,} images. Audit a sample of them.")
    check_report_folder(out, [model, path, *reading.tables])
    # A model that does not fit should fail before the features' minutes are spent.
    early = None if skip_bad else answer(reading.entries, workers)
    backbone = backbone or default_backbone()
    views, white = views_of(path, reading, backbone, data_dir, skip_bad, workers)
    entries = reading.entries
    answers = early or answer(entries, workers)
    # By their pixels, so that a copy counts as one in another file format too.
    pixels = views["layout"] + views["surface"].sum(1, keepdims=True)
    images = with_units(answered(reading, answers), [row.tobytes() for row in pixels])
    columns = pd.DataFrame([entry.others for entry in entries], columns=reading.other_columns)
    columns = columns.loc[:, ~columns.columns.duplicated()]
    known = columns.assign(**images.filter(["split", "env", "attribute"]))

    def picture(row: int) -> Any:
        return load_square(entries[row].file, SIDE, white=white).transpose(1, 2, 0)

    caveats = [f"{caveat}." for caveat in reading.caveats]
    warnings = [*doubts(images, answers), *dependence(images), *caveats]
    notes = [
        note.replace("columns ignored", "columns that only describe slices")
        for note in reading.notes
    ]
    return write_audit(
        Subject(images, known, views, picture, warnings),
        out,
        {"model": str(model), "source": str(path), "notes": notes, "backbone": backbone},
        next_study=next_study(source, "train" in reading.values("split")),
    )


def next_study(sources: Labelled, has_training_split: bool) -> str:
    """Shell commands that train a robust head. Images that only test must never be trained on."""
    options, path = sources.options, str(sources.path.resolve())
    if not has_training_split:
        options = Options(options.columns, label_pattern=options.label_pattern)
        path = "YOUR/TRAINING/IMAGES"
    flags = [f"--{role}-column={name}" for role, name in options.columns.items()]
    flags += [f"--root={options.root.resolve()}"] if options.root else []
    flags += [f"--split-map={old}={new}" for old, new in options.split_map.items()]
    flags += [f"--labels-from-names={options.label_pattern}"] if options.label_pattern else []
    flags += ["--skip-bad-images"] * sources.skip_bad

    def literal(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    command = f"{{SFP}} pack {{input:q}} {{output}} --size 168 {literal(shlex.join(flags))}".strip()
    advice = "# Name your training images below. Leave the audited ones out, for testing.\n"
    return advice * (not has_training_split) + (
        "sfp init robust && cd robust\n"
        "cat >> Snakefile <<'END'\n"
        f"rule my_images:\n    input: {literal(path)!r}\n"
        f'    output: dataset("mine")\n    shell: {command!r}\n'
        "END\n"
        "cat > studies/robust.yaml <<'END'\n"
        "experiments:\n  frozen: {extends: real.frozen, dataset: mine, methods: [ERM, SFP-C]}\n"
        "END\n"
        "snakemake robust --cores all"
    )
