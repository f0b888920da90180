"""`sfp predict`: any model's class and probabilities for each of some image files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import write_atomic
from sfp.data.images import SUFFIXES, is_image
from sfp.data.listing import File, list_files
from sfp.deploy.outputs import check_output
from sfp.deploy.predict import prediction_table
from sfp.deploy.readers.model import Model
from sfp.report.tables.formats import to_csv

OWN_MARK = b"path,predicted,p("


def classify(model: Model, sources: Sequence[Path], out: Path | None) -> None:
    """Write a CSV for the images in these files and folders, to `out` or to standard output."""
    files = []
    for source in sources:
        files += _images_in(source)
    check_output(out, [model.path, *sources], [OWN_MARK])
    classes = model.classes(files[0])
    probabilities = model.probabilities(files)
    table = prediction_table(files, classes, probabilities)
    print(*model.settings.describe(), sep="\n", file=sys.stderr)
    if out:
        write_atomic(out, to_csv(table))
    else:
        sys.stdout.write(to_csv(table))


def _images_in(source: Path) -> list[File]:
    """List the images of a folder or a zip. Any other file is taken for one, whatever its name."""
    files = list_files(source)
    is_zip = source.suffix.lower() == ".zip"
    if source.is_dir() or is_zip or not source.exists():
        files = [file for file in files if is_image(file.name)]
    if not files:
        raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
    return files
