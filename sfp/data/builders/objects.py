"""ColoredObject and SceneObject: COCO objects cut out onto colours or Places365 scenes."""

import itertools
import json
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from sfp.core.errors import UserError, listing
from sfp.data.builders import bias
from sfp.data.builders.built import count_caveats
from sfp.data.builders.digits import Built
from sfp.data.images import BadImage, load_all, load_square, open_rgb
from sfp.data.listing import File, Listing
from sfp.data.sources import catalog
from sfp.specs.recipes import Objects
from sfp.store.datasets import SPLITS, Meta

CLASSES = "boat airplane truck dog zebra horse bird train bus motorcycle".split()
DEFAULT_BIAS = {"colored_object": (0.8, 0.6, 0.0), "scene_object": (0.9, 0.7, 0.0)}
SIZE, MIN_AREA, DIMMING = 64, 10_000, 0.75
COCO_TRAIN_IMAGES = 118_287


class Instance(NamedTuple):
    file: File
    label: int
    outline: Any
    size: tuple[int, int]  # width, height


def build_objects(recipe: Objects, coco: Listing, places: Listing | None, workers: int) -> Built:
    rng = bias.random_state(recipe.seed)
    instances, caveats = choose_instances(coco, recipe.per_class)
    labels = np.array([instance.label for instance in instances])
    coefficients = recipe.bias or DEFAULT_BIAS[recipe.builder]
    mapping = bias.random_state(recipe.mapping_seed, 2).permutation(10)
    if places and recipe.mapping_seed == 0:
        mapping = np.arange(10)  # the customary pairing: boats on beaches, and so on
    split = bias.stratified_split(labels, 0.1, 0.2, rng)
    index = bias.biased_index(labels, split, coefficients, mapping, rng)

    backgrounds: Any = bias.PALETTE[index["attribute"]][:, :, None, None]
    backgrounds = (backgrounds * DIMMING).round().astype(np.uint8)
    if places:
        pools = {cell: itertools.cycle(pool) for cell, pool in _scene_pools(places, rng).items()}
        files = [next(pools[cell]) for cell in zip(index["attribute"], split, strict=True)]
        if (pictures := len(set(files))) < len(files):
            caveats.append(f"{len(files):,} images share {pictures:,} pictures of scenes")
        backgrounds = list(load_all(partial(load_square, size=SIZE), files, workers))

    def images() -> Iterator[np.ndarray]:
        cutouts = list(load_all(_cut_out, instances, workers))
        for (pixels, mask), background in zip(cutouts, backgrounds, strict=True):
            yield bias.blend(pixels, background, mask)

    meta = Meta(
        classes=CLASSES,
        envs=bias.env_names(coefficients),
        attributes=catalog.SCENES if places else list(bias.COLORS),
        aligned=mapping.tolist(),
        caveats=caveats,
    )
    return images(), index.assign(file=[instance.file for instance in instances]), meta


def choose_instances(coco: Listing, per_class: int) -> tuple[list[Instance], list[str]]:
    """Each image's largest instance of a class. An image serves one class, so one split."""
    annotations = coco.one(catalog.COCO_ANNOTATIONS)
    try:
        data = json.loads(annotations.read())
        names = {category["id"]: category["name"] for category in data["categories"]}
        images = {image["id"]: image for image in data["images"]}
    except (ValueError, KeyError) as error:
        raise UserError(f"{annotations} is not whole COCO annotations ({error})") from None
    files = {name.split("/")[1]: file for name, file in coco.find(catalog.COCO_IMAGES).items()}
    largest: dict[str, dict[int, Any]] = {name: {} for name in CLASSES}
    for item in sorted(data["annotations"], key=lambda item: (item["area"], item["id"])):
        name = names[item["category_id"]]
        if name in largest and item["area"] >= MIN_AREA and not item.get("iscrowd"):
            largest[name][item["image_id"]] = item

    instances, missing = [], []
    used: set[int] = set()
    for name in sorted(CLASSES, key=lambda name: len(largest[name])):  # rare classes choose first
        chosen = sorted(largest[name].keys() - used)[:per_class]
        if not chosen:
            raise UserError(f"{annotations} has no {name} of at least {MIN_AREA} pixels")
        used.update(chosen)
        for image_id in chosen:
            image, outline = images[image_id], largest[name][image_id]["segmentation"]
            if file := files.get(image["file_name"]):
                size = (image["width"], image["height"])
                instances.append(Instance(file, CLASSES.index(name), outline, size))
            else:
                missing.append(image["file_name"])
    if missing:
        raise UserError(f"COCO's train2017 lacks images; get it again:{listing(missing)}")
    return instances, count_caveats("COCO", [len(images)], [COCO_TRAIN_IMAGES])


def _cut_out(instance: Instance) -> tuple[np.ndarray, np.ndarray]:
    image = open_rgb(instance.file, upright=False)  # outlines refer to the stored pixels
    if image.size != instance.size:
        raise BadImage(f"{instance.file}: is {image.size}, but was annotated at {instance.size}")
    encoded = coco_mask.frPyObjects(instance.outline, image.height, image.width)
    mask = coco_mask.decode(coco_mask.merge(encoded) if isinstance(encoded, list) else encoded)
    pixels, opacity = (
        np.asarray(layer.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
        for layer in (image, Image.fromarray(mask * 255))
    )
    return pixels.transpose(2, 0, 1), opacity


def _scene_pools(places: Listing, rng: np.random.RandomState) -> dict[tuple[int, str], list[File]]:
    """Backgrounds by scene and split, so that no picture is in two splits."""
    by_scene = [places.find(catalog.scene_images(scene)) for scene in catalog.SCENES]
    if not all(by_scene):
        by_scene = _validation_scenes(places)
    pools = {}
    for number, found in enumerate(by_scene):
        files = [found[name] for name in sorted(found)]
        if len(files) < len(SPLITS):
            raise UserError(f"Places365 has only {len(files)} images of {catalog.SCENES[number]}")
        split = bias.stratified_split(np.zeros(len(files)), 0.1, 0.2, rng)
        for name in SPLITS:
            rows = rng.permutation(np.flatnonzero(split == name))
            pools[number, name] = [files[row] for row in rows]
    return pools


def _validation_scenes(places: Listing) -> list[dict[str, File]]:
    def pairs(pattern: str) -> list[list[str]]:
        lines = places.one(pattern).read().decode("utf-8-sig").splitlines()
        return [line.split() for line in lines if line.strip()]

    numbers = {path[3:]: number for path, number in pairs(catalog.PLACES_CATEGORIES)}  # /b/beach
    images, labelled = places.find(catalog.PLACES_VAL_IMAGES), pairs(catalog.PLACES_VAL_LIST)
    return [
        {name: images[name] for name, n in labelled if n == numbers.get(scene) and name in images}
        for scene in catalog.SCENES
    ]
