"""Choosing objects among COCO's annotations, and cutting them out."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from sfp.core.errors import UserError, listing
from sfp.data.builders.built import count_caveats
from sfp.data.images import BadImage, open_rgb, squared
from sfp.data.listing import File, Listing
from sfp.data.sources import catalog

CLASSES = "boat airplane truck dog zebra horse bird train bus motorcycle".split()
LEAST_AREA = 10_000  # pixels
PUBLISHED_IMAGES = 118_287

Record = dict[str, Any]  # of an image or an annotation, as COCO's JSON has it


@dataclass(frozen=True)
class Instance:
    """One object in one photograph."""

    file: File
    label: int
    outline: list[list[float]] | Record  # polygons, or run lengths
    size: tuple[int, int]  # the width and height at which it was outlined


def choose_instances(coco: Listing, per_class: int) -> tuple[list[Instance], list[str]]:
    """Return up to `per_class` objects of each class, and any caveat on the raw data.

    A photograph gives its largest object of one class only, so that it is in one split.
    """
    annotations = coco.one(catalog.COCO_ANNOTATIONS)
    try:
        records = json.loads(annotations.read())
        photographs = {image["id"]: image for image in records["images"]}
        largest = _largest_objects(records)
    except (ValueError, KeyError) as error:
        raise UserError(f"{annotations} is not whole COCO annotations ({error})") from None
    found = coco.find(catalog.COCO_IMAGES)
    files = {path.split("/")[1]: file for path, file in found.items()}

    instances = []
    missing = []
    used: set[int] = set()
    rarest_first = sorted(CLASSES, key=lambda name: len(largest[name]))
    for name in rarest_first:
        unused = largest[name].keys() - used
        chosen = sorted(unused)[:per_class]
        if not chosen:
            raise UserError(f"{annotations} has no {name} of at least {LEAST_AREA} pixels")
        used.update(chosen)
        for image_id in chosen:
            photograph = photographs[image_id]
            file_name = photograph["file_name"]
            if file_name not in files:
                missing.append(file_name)
                continue
            instance = Instance(
                file=files[file_name],
                label=CLASSES.index(name),
                outline=largest[name][image_id]["segmentation"],
                size=(photograph["width"], photograph["height"]),
            )
            instances.append(instance)
    if missing:
        raise UserError(f"COCO's train2017 lacks images; get it again:{listing(missing)}")
    caveats = count_caveats("COCO", [len(photographs)], [PUBLISHED_IMAGES])
    return instances, caveats


def _largest_objects(records: Record) -> dict[str, dict[int, Record]]:
    """Return, for each class, the annotation of its largest object in each photograph."""
    names = {category["id"]: category["name"] for category in records["categories"]}
    largest: dict[str, dict[int, Record]] = {name: {} for name in CLASSES}
    smallest_first = sorted(records["annotations"], key=lambda item: (item["area"], item["id"]))
    for item in smallest_first:
        name = names[item["category_id"]]
        if name not in largest:
            continue
        if item["area"] >= LEAST_AREA and not item.get("iscrowd"):
            largest[name][item["image_id"]] = item
    return largest


def cut_out(instance: Instance, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole photograph at size x size, and the object's opacity in it."""
    image = open_rgb(instance.file, upright=False)  # outlines refer to the stored pixels
    if image.size != instance.size:
        raise BadImage(f"{instance.file}: is {image.size}, but was annotated at {instance.size}")
    encoded = coco_mask.frPyObjects(instance.outline, image.height, image.width)
    if isinstance(encoded, list):  # one for each polygon
        encoded = coco_mask.merge(encoded)
    mask = Image.fromarray(coco_mask.decode(encoded) * 255)
    opacity = mask.resize((size, size), Image.Resampling.BILINEAR)
    return squared(image, size), np.asarray(opacity)
