"""`sfp audit MODEL SOURCE`."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sfp.audit.features import default_backbone, views_of
from sfp.audit.findings import SIDE, Subject, write_audit
from sfp.core.errors import UserError
from sfp.data.images import load_square
from sfp.data.packing.entries import Options, Reading
from sfp.data.packing.source import read_source
from sfp.deploy.outputs import check_report_folder, inputs_of
from sfp.deploy.readers.model import Model
from sfp.deploy.scores import answered, dependence, doubts, with_units

MOST_IMAGES = 200_000


class Sources(NamedTuple):
    """Labelled images, and the backbone whose features of them are searched."""

    path: Path
    options: Options = Options()
    backbone: str | None = None
    data_dir: Path | None = None
    skip_bad: bool = False
    workers: int = 1

    def read(self) -> Reading:
        reading = read_source(self.path, self.options)
        if len(reading.entries) > MOST_IMAGES:
            raise UserError(f"{self.path} has over {MOST_IMAGES:,} images. Take a sample of them.")
        return reading


def subjects_of(models: list[Model], sources: Sources, reading: Reading) -> list[Subject]:
    path, _, backbone, data_dir, skip_bad, workers = sources
    # A model that does not fit should fail before the features' minutes are spent.
    early = [] if skip_bad else [model.answer(reading.entries, workers) for model in models]
    views, white = views_of(
        path, reading, backbone or default_backbone(), data_dir, skip_bad, workers
    )
    entries, subjects = reading.entries, []
    columns = pd.DataFrame([entry.others for entry in entries], columns=reading.other_columns)
    columns = columns.loc[:, ~columns.columns.duplicated()]

    def picture(row: int) -> Any:
        return load_square(entries[row].file, SIDE, white=white).transpose(1, 2, 0)

    for answers in early or [model.answer(entries, workers) for model in models]:
        # By their pixels, so that a copy counts as one in another file format too.
        images = with_units(
            answered(reading, answers),
            [row.tobytes() for row in views["layout"] + views["surface"].sum(1, keepdims=True)],
        )
        known = columns.assign(**images.filter(["split", "env", "attribute"]))
        caveats = [f"{caveat}." for caveat in reading.caveats]
        warnings = [*doubts(images, answers), *dependence(images), *caveats]
        subjects.append(Subject(images, known, views, picture, warnings, answers.used))
    return subjects


def audit(model: Model, sources: Sources, out: Path) -> dict[str, Any]:
    reading = sources.read()
    inputs = inputs_of(sources.path, reading, model.path)
    check_report_folder(out, inputs, ("report.html", "images.csv", "audit.json"), "audit.json")
    (subject,) = subjects_of([model], sources, reading)
    notes = [
        note.replace("columns ignored", "columns that only describe slices")
        for note in reading.notes
    ]
    about = {"model": model.name, "source": str(sources.path), "notes": notes, "used": subject.used}
    about["backbone"] = sources.backbone or default_backbone()
    return write_audit(
        subject, out, about, next_study=next_study(sources, "train" in reading.values("split"))
    )


def next_study(sources: Sources, has_training_split: bool) -> str:
    """Shell commands that train a robust head. Images that only test must never be trained on."""
    options, path = sources.options, str(sources.path.resolve())
    if not has_training_split:
        options, path = (
            Options(options.columns, label_pattern=options.label_pattern),
            "YOUR/TRAINING/IMAGES",
        )
    flags = [f"--{role}-column={name}" for role, name in options.columns.items()]
    flags += [f"--root={options.root.resolve()}"] if options.root else []
    flags += [f"--split-map={old}={new}" for old, new in options.split_map.items()]
    flags += [f"--labels-from-names={options.label_pattern}"] if options.label_pattern else []
    flags += ["--skip-bad-images"] * sources.skip_bad

    def literal(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    command = f"{{SFP}} pack {{input:q}} {{output}} --size 168 {literal(shlex.join(flags))}".strip()
    advice = "# Name your training images below. Keep the audited ones out, so that they can still test.\n"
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
