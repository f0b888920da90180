"""`sfp audit` and `sfp compare`, from the user's models and images."""

from pathlib import Path
from typing import Any

import pandas as pd

from sfp.audit.compare import write_comparison
from sfp.audit.features import default_backbone, views_of
from sfp.audit.findings import SIDE, Subject, write_audit
from sfp.core.errors import UserError
from sfp.data.images import load_square
from sfp.data.packing.source import Labelled
from sfp.deploy.outputs import check_report_folder
from sfp.deploy.readers.settings import Settings
from sfp.deploy.scores import answered, read_usable, warnings_of, with_units

MOST_IMAGES = 200_000


def examine_models(
    models: list[tuple[Path, Settings]],
    source: Labelled,
    out: Path,
    backbone: str | None,
    data_dir: Path | None,
) -> dict[str, Any]:
    """Audit one model, or compare two."""
    reading, paths = read_usable(source), [path for path, _ in models]
    if len(entries := reading.entries) > MOST_IMAGES:
        raise UserError(f"{source.path} has over {MOST_IMAGES:,} images. Take a sample of them.")
    own = "compare.json" if models[1:] else "audit.json"
    check_report_folder(out, [*paths, source.path, *reading.tables], own)
    # A model that does not fit should fail before the features' minutes are spent.
    answers = [answered(*model, reading) for model in models]
    backbone = backbone or default_backbone()
    views, white = views_of(source, reading, backbone, data_dir)
    columns = pd.DataFrame([entry.others for entry in entries], columns=reading.other_columns)
    columns = columns.loc[:, ~columns.columns.duplicated()]
    known = columns.assign(**answers[0].filter(["split", "env", "attribute"]))
    # By their pixels, so that a copy counts as one in another file format too.
    contents = [row.tobytes() for row in views["layout"] + views["surface"].sum(1, keepdims=True)]

    def subject(number: int) -> Subject:
        images = with_units(answers[number], contents)
        return Subject(
            images, known, views, picture, warnings_of(images, models[number][1], reading)
        )

    def picture(row: int) -> Any:
        return load_square(entries[row].file, SIDE, white=white).transpose(1, 2, 0)

    used = [f"{path}: {line}" for path, settings in models for line in settings.describe()]
    about: dict[str, Any] = {"source": str(source.path), "backbone": backbone, "settings": used}
    if models[1:]:
        about |= {"old": str(paths[0]), "new": str(paths[1])}
        return write_comparison(subject(0), subject(1), out, about)
    notes = [note.replace("columns ignored", "other columns") for note in reading.notes]
    return write_audit(subject(0), out, about | {"model": str(paths[0]), "notes": notes})
