"""The user's labelled images, as `audit`, `compare`, `ask` and `repair` need them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from sfp.audit.examined import Examined
from sfp.audit.features import DEFAULT_BACKBONE, Backbone, Features, side_for
from sfp.core.errors import UserError
from sfp.data.images import open_rgb
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.deploy.answers import answered, read_usable, warnings_of
from sfp.deploy.readers.settings import Settings
from sfp.deploy.scores import with_units

MOST_IMAGES = 200_000


@dataclass(frozen=True)
class GivenModel:
    """A model or a table of predictions, with the settings by which it is read."""

    path: Path
    settings: Settings


@dataclass(frozen=True)
class UserImages:
    """Some or all of the images of a source."""

    source: Labelled
    reading: Reading
    backbone: Backbone

    @classmethod
    def read(cls, source: Labelled, backbone: str | None, data_dir: Path | None) -> Self:
        """List a source's images. Their features are computed when they are first needed."""
        reading = read_usable(source)
        count = len(reading.images)
        if count > MOST_IMAGES:
            raise UserError(f"{source.path} has over {MOST_IMAGES:,} images. Take a sample.")
        network = Backbone(
            name=backbone or DEFAULT_BACKBONE,
            data_dir=data_dir,
            side=side_for(count),
        )
        return cls(source, reading, network)

    @property
    def listed(self) -> pd.DataFrame:
        """A row for each image, with its file and its cells in the source."""
        return self.reading.images

    @property
    def inputs(self) -> list[Path]:
        """The paths that no output may replace."""
        return [self.source.path, *self.reading.tables]

    @cached_property
    def features(self) -> Features:
        """Every image's features. Those that are not cached take minutes."""
        return self.backbone.features(self.source, self.listed)

    def with_rows(self, listed: pd.DataFrame) -> Self:
        """Return these rows of `listed` alone, numbered afresh."""
        reading = replace(self.reading, images=listed.reset_index(drop=True))
        return replace(self, reading=reading)

    def picture(self, row: int) -> Image.Image:
        """Open one image, upright and in its own shape."""
        return open_rgb(self.listed["file"][row], white=self.features.white)

    def answered_by(self, model: GivenModel) -> pd.DataFrame:
        """Return a row for each image, with its `predicted` class and whether that is `correct`."""
        return answered(model.path, model.settings, self.listed)

    def examined(self, answers: pd.DataFrame, settings: Settings) -> Examined:
        """Join a model's answers to the features and columns of these images."""
        views = self.features.views
        # Copies are told by their pixels, so that one in another file format counts too.
        surface_totals = np.sum(views["surface"], axis=1, keepdims=True)
        fingerprints = views["layout"] + surface_totals
        contents = [row.tobytes() for row in fingerprints]
        images = with_units(answers, contents)

        columns = self.listed.filter(regex=f"^{OTHER}|^(split|env|attribute)$")
        columns = columns.rename(columns=lambda name: name.removeprefix(OTHER))
        warnings = warnings_of(images, settings, self.reading)
        return Examined(
            images=images,
            columns=columns,
            views=views,
            picture=self.picture,
            warnings=warnings,
        )
