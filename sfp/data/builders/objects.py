"""ColoredObject and SceneObject: COCO objects cut out onto colours or Places365 scenes."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from sfp.core.errors import UserError
from sfp.data.builders import bias
from sfp.data.builders.built import Built
from sfp.data.builders.coco import CLASSES, Instance, choose_instances, cut_out
from sfp.data.images import load_all, load_square
from sfp.data.listing import File, Listing
from sfp.data.sources import catalog
from sfp.specs.recipes import Objects
from sfp.store.datasets import SPLITS, Meta

DEFAULT_BIAS = {"colored_object": (0.8, 0.6, 0.0), "scene_object": (0.9, 0.7, 0.0)}
SIZE = 64  # pixels
DIMMING = 0.75  # of the colours. Scenes are not dimmed
VAL_SHARE = 0.1
TEST_SHARE = 0.2


def build_objects(recipe: Objects, coco: Listing, places: Listing | None, workers: int) -> Built:
    """Build ten kinds of object, each of which tends to lie on one background.

    The backgrounds are scenes if `places` is given, and otherwise colours.
    """
    instances, caveats = choose_instances(coco, recipe.per_class)
    labels = np.array([instance.label for instance in instances])
    coefficients = recipe.bias or DEFAULT_BIAS[recipe.builder]
    mapping = bias.random_mapping(recipe.mapping_seed)
    if places and recipe.mapping_seed == 0:
        mapping = np.arange(10)  # the customary pairing: boats on beaches, and so on

    rng = bias.random_state(recipe.seed)
    split = bias.stratified_split(
        strata=labels,
        val=VAL_SHARE,
        test=TEST_SHARE,
        rng=rng,
    )
    index = bias.biased_index(
        labels=labels,
        split=split,
        bias=coefficients,
        mapping=mapping,
        rng=rng,
    )
    index["file"] = [instance.file for instance in instances]

    if places:
        scenes = _deal_scenes(places, index, rng)
        pictures = len(set(scenes))
        if pictures < len(scenes):
            caveats.append(f"{len(scenes):,} images share {pictures:,} pictures of scenes")
        load_scene = partial(load_square, size=SIZE)
        backgrounds = list(load_all(load_scene, scenes, workers))
    else:
        dimmed = (bias.PALETTE * DIMMING).round().astype(np.uint8)
        colors = dimmed[index["attribute"]]
        backgrounds = list(colors[:, :, None, None])  # one pixel each, which blending spreads

    meta = Meta(
        classes=CLASSES,
        envs=bias.env_names(coefficients),
        attributes=catalog.SCENES if places else list(bias.COLORS),
        aligned=mapping.tolist(),
        caveats=caveats,
    )
    return Built(_composed(instances, backgrounds, workers), index, meta)


def _composed(
    instances: list[Instance],
    backgrounds: list[np.ndarray],
    workers: int,
) -> Iterator[np.ndarray]:
    """Yield each object, cut out and laid on its background."""
    cut = partial(cut_out, size=SIZE)
    cutouts = list(load_all(cut, instances, workers))
    for (pixels, opacity), background in zip(cutouts, backgrounds, strict=True):
        yield bias.blend(pixels, background, opacity)


def _deal_scenes(places: Listing, index: pd.DataFrame, rng: np.random.RandomState) -> list[File]:
    """Return a picture of each row's scene. No picture serves two splits."""
    pools = {}
    for scene, files in enumerate(_pictures_by_scene(places)):
        if len(files) < len(SPLITS):
            raise UserError(f"Places365 has only {len(files)} images of {catalog.SCENES[scene]}")
        one_stratum = np.zeros(len(files))
        split = bias.stratified_split(
            strata=one_stratum,
            val=VAL_SHARE,
            test=TEST_SHARE,
            rng=rng,
        )
        for name in SPLITS:
            rows = rng.permutation(np.flatnonzero(split == name))
            shuffled = [files[row] for row in rows]
            pools[scene, name] = itertools.cycle(shuffled)
    cells = zip(index["attribute"], index["split"], strict=True)
    return [next(pools[cell]) for cell in cells]


def _pictures_by_scene(places: Listing) -> list[list[File]]:
    """Return each scene's pictures, from the training set if it is there."""
    by_scene = [places.find(catalog.scene_images(scene)) for scene in catalog.SCENES]
    if not all(by_scene):
        by_scene = _validation_pictures(places)
    pictures = []
    for found in by_scene:
        pictures.append([found[name] for name in sorted(found)])
    return pictures


def _validation_pictures(places: Listing) -> list[dict[str, File]]:
    """Return each scene's pictures by name. The validation set has them all in one folder."""
    scene_of_number = {}
    for category, number in _read_pairs(places.one(catalog.PLACES_CATEGORIES)):
        scene_of_number[number] = category[len("/b/") :]  # as in /b/beach

    pictures = places.find(catalog.PLACES_VAL_IMAGES)
    by_scene: dict[str, dict[str, File]] = {scene: {} for scene in catalog.SCENES}
    for name, number in _read_pairs(places.one(catalog.PLACES_VAL_LIST)):
        scene = scene_of_number.get(number, "")
        if scene in by_scene and name in pictures:
            by_scene[scene][name] = pictures[name]
    return list(by_scene.values())


def _read_pairs(file: File) -> list[list[str]]:
    lines = file.read().decode("utf-8-sig").splitlines()
    return [line.split() for line in lines if line.strip()]
