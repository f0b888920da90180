"""The features of a user's images. Each file's are computed once, for every command."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from sfp.audit import cache
from sfp.audit.appearance import LAYOUT_WIDTH, plain_views
from sfp.core.files import digest
from sfp.data.packing.decoding import decoded, white_level
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.transforms import View
from sfp.devices.hardware import Hardware
from sfp.models.backbones import fetch_backbone
from sfp.specs.model import backbone_key
from sfp.store.weights import is_whole, origin_of, read_backbone, read_seal, weights_file
from sfp.training.features import Extractor

FORMAT = 2  # of a cached row: the image's 16-bit peak, then its content, surface and layout
DEFAULT_BACKBONE = "facebook/dinov2-small" if find_spec("transformers") else "resnet18.a1_in1k"
SIDE = 140  # pixels
SMALL_SIDE = 84
MANY = 1000  # more images than this make up for a backbone's seeing them at the small side


@dataclass(frozen=True)
class Features:
    """What slices are sought in, and answers are spread by.

    Attributes:
        views: Images x features, for `content` (the backbone's), `surface` and `layout`.
        white: The value that was taken for white in 16-bit files, if not the highest.
    """

    views: dict[str, np.ndarray]
    white: int | None


@dataclass(frozen=True)
class Backbone:
    """The network that gives the `content` view.

    Attributes:
        name: A timm or Hugging Face model.
        data_dir: A folder that holds it, for work offline.
        side: The size at which it sees images, unless it takes one size alone.
    """

    name: str
    data_dir: Path | None
    side: int

    def features(self, source: Labelled, images: pd.DataFrame) -> Features:
        """Return the features of some rows of a source's reading."""
        weights = self._weights()
        about = read_backbone(weights)
        side = about["size"] if about["fixed_size"] else self.side
        keys = [str(file.digest()) for file in images["file"]]

        def rows_under(white: int | None) -> np.ndarray:
            """Return each image's row, cached or computed, with this value taken for white."""
            recipe = digest([FORMAT, about["digest"], side, white])
            maker = user_cache_path("sfp") / "audits" / recipe
            known = cache.fetch(maker, set(keys))
            missing = {key: row for row, key in enumerate(keys) if key not in known}
            if missing:
                unseen_rows = list(missing.values())
                unseen = images.iloc[unseen_rows]
                computed = _computed_rows(source, unseen, weights, side, white)
                new = dict(zip(missing, computed, strict=True))
                cache.store(maker, new)
                known |= new
            return np.stack([known[key] for key in keys])

        rows = rows_under(white=None)
        highest_peak = int(rows[:, 0].max())
        white = white_level(highest_peak)
        if white:
            rows = rows_under(white)
        content_end = 1 + about["width"]
        views = {
            "content": rows[:, 1:content_end],
            "surface": rows[:, content_end:-LAYOUT_WIDTH],
            "layout": rows[:, -LAYOUT_WIDTH:],
        }
        return Features(views, white)

    def _weights(self) -> Path:
        """Return the file of its weights, which is fetched if the cache lacks it."""
        key = backbone_key(self.name)
        origin = origin_of(key, self.data_dir)
        folder = user_cache_path("sfp")
        if origin:  # a local variant must not stand in for the published weights
            folder = folder / "local" / digest(origin)
        weights = weights_file(key, folder)
        has_other_origin = read_seal(weights).get("origin") != origin
        if has_other_origin or not is_whole(weights):
            fetch_backbone(self.name, weights, self.data_dir, may_download=True)
        return weights


def side_for(image_count: int) -> int:
    """Return the size at which a backbone sees the images of a source this large."""
    return SMALL_SIDE if image_count > MANY else SIDE


def _computed_rows(
    source: Labelled, images: pd.DataFrame, weights: Path, side: int, white: int | None
) -> np.ndarray:
    """Compute a row of the cache for each image."""
    hardware = Hardware.detect("auto", source.workers)
    extract = Extractor(weights, View(side), hardware)
    one_worker = source._replace(workers=1)  # the backbone has the cores
    decoded_side = max(side, SIDE)
    stream = decoded(one_worker, Reading(images), decoded_side, white)
    batches: list[np.ndarray] = []
    while batch := list(islice(stream, extract.batch)):
        pixels = np.stack([image.pixels for image in batch])
        peaks = np.array([[image.peak or 0] for image in batch])
        plain = plain_views(pixels)
        parts = [peaks, extract(pixels), plain["surface"], plain["layout"]]
        batches.append(np.hstack(parts))
    return np.concatenate(batches, dtype=np.float32)
