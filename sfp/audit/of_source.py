"""The user's models on the user's images, for `sfp audit`, `sfp compare` and `sfp repair`."""

from pathlib import Path
from typing import Any

from sfp.audit.compare import write_comparison
from sfp.audit.features import DEFAULT_BACKBONE, views_of
from sfp.audit.findings import PICTURE, Subject, write_audit
from sfp.core.errors import UserError
from sfp.data.images import load_square
from sfp.data.packing.reading import OTHER, Labelled
from sfp.deploy.outputs import check_folder
from sfp.deploy.scores import answered, read_usable, warnings_of, with_units

MOST_IMAGES = 200_000


class Examiner:
    def __init__(self, source: Labelled, backbone: str | None, data_dir: Path | None) -> None:
        self.source, self.reading = source, read_usable(source)
        self.backbone, self.data_dir = backbone or DEFAULT_BACKBONE, data_dir
        if len(self.reading.images) > MOST_IMAGES:
            raise UserError(f"{source.path} has over {MOST_IMAGES:,} images. Take a sample.")

    def views(self) -> Any:
        return views_of(self.source, self.reading.images, self.backbone, self.data_dir)

    def report(self, models: list[Any], out: Path, file: str, about: dict[str, Any]) -> Any:
        """Audit one model, or compare two. Each is a path and its settings."""
        reading, paths = self.reading, [path for path, _ in models]
        inputs = [*(path for path in paths if path != out), self.source.path, *reading.tables]
        check_folder(out, inputs, file, {"report.html", "images.csv"}, replaced_whole=False)
        # A model that does not fit should fail before the features' minutes are spent.
        answers = [answered(path, settings, reading.images) for path, settings in models]
        views, white = self.views()
        known = reading.images.filter(regex=f"^{OTHER}|^(split|env|attribute)$")
        known = known.rename(columns=lambda name: name.removeprefix(OTHER))
        # By their pixels, so that a copy counts as one in another file format too.
        contents = list(map(bytes, views["layout"] + views["surface"].sum(1, keepdims=True)))

        def picture(row: int) -> Any:
            return load_square(reading.images["file"][row], PICTURE, white=white).transpose(1, 2, 0)

        subjects, used = [], []
        for name, (_, settings), each in zip(("Old", "New"), models, answers, strict=False):
            images = with_units(each, contents)
            warnings = warnings_of(images, settings, reading)
            subjects.append(Subject(images, known, views, picture, warnings))
            used += [f"{name} model. " * len(models[1:]) + line for line in settings.describe()]
        facts = {"source": str(self.source.path), "backbone": self.backbone, "settings": used}
        if models[1:]:
            facts |= {"old": str(paths[0]), "new": str(paths[1])} | about
            return write_comparison(subjects[0], subjects[1], out / file, facts)
        notes = [note.replace("columns ignored", "other columns") for note in reading.notes]
        return write_audit(subjects[0], out, facts | {"model": str(paths[0]), "notes": notes})
