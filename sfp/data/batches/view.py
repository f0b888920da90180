"""How a stored image becomes what a network sees."""

from typing import Any, NamedTuple

from sfp.core.errors import UserError
from sfp.specs.run import RunSpec
from sfp.store.datasets import Dataset


class View(NamedTuple):
    size: int
    crop: float = 1.0  # the central share of each side
    filter: str = "bilinear"


def view_of(spec: RunSpec, data: Dataset, backbone: dict[str, Any] | None) -> View:
    """A backbone gets its own size, crop and filter, unless `image_size` says otherwise."""
    wanted, stored = spec.train.image_size, data.images.shape[-1]
    size = stored if wanted == "stored" else wanted
    if not backbone:
        return View(int(size or data.meta.input_size or stored), data.meta.crop)
    if size is None:
        return View(backbone["size"], min(backbone["crop"], data.meta.crop), backbone["filter"])
    if backbone["fixed_size"] and size != backbone["size"]:
        raise UserError(
            f"{backbone['name']} takes only {backbone['size']} pixels. "
            "Set train.image_size to null."
        )
    patch = backbone["config"].get("patch_size")
    patch = patch if isinstance(patch, int) else 1  # pixels past the last whole patch would be lost
    return View(max(round(int(size) / patch), 1) * patch, data.meta.crop, backbone["filter"])
