"""Images whose folders or names give their labels: class/image, or domain/class/image."""

import re
import unicodedata
from pathlib import Path

import pandas as pd

from sfp.core.errors import UserError, first_few, listing
from sfp.data.listing import File
from sfp.data.packing.masks import refuse_masks
from sfp.data.packing.patterns import NamePattern
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.packing.split_paths import (
    Folders,
    Placed,
    needs_placing,
    place_by_folders,
    shared_length,
    splits_in_names,
    unplaced_error,
)
from sfp.data.packing.splits import are_splits, rename_splits

STRAY_SHARE = 0.1  # so few images outside every split's folder are a README's pictures, say
SUBJECT_FOLDER = re.compile(r"(patient|subject|participant|person|case|video)[\W_]*\d+", re.I)


def read_tree(source: Labelled, files: list[File]) -> Reading:
    """Return these images, with the labels, domains and splits that their paths give."""
    refuse_masks(source.path, files)
    names = [file.name for file in files]
    own = {
        "file": files,
        "path": _without_extra_top(names),
        "written": names,
        "place": names,
    }
    reading = Reading(pd.DataFrame(own))

    pattern = NamePattern(source.label_pattern) if source.label_pattern else None
    if pattern:
        from_names = pd.DataFrame(map(pattern.cells, files))
        reading.images = reading.images.join(from_names)

    _split_by_folders(reading, source)
    if "split" not in reading.images:
        _split_by_names(reading)
    rename_splits(reading, source.split_map)

    images = reading.images
    if pattern:
        for file in images["file"]:
            pattern.check(file)
    folders = list(images.pop("folders"))
    if "label" not in images and not images.empty:
        _label_by_folders(reading, folders, source.path)
    elif len(set(folders)) > 1 and pattern and "/" not in pattern.text:
        reading.notes.append("the labels come from names, so the folders are no classes or domains")
    return reading


def _without_extra_top(names: list[str]) -> list[str]:
    """Drop the outer folders that hold every image, which archives often add."""
    paths = [unicodedata.normalize("NFC", name).split("/") for name in names]
    extra = shared_length(path[:-2] for path in paths)  # an image keeps the folder that it is in
    return ["/".join(path[extra:]) for path in paths]


def _split_by_folders(reading: Reading, source: Labelled) -> None:
    """Add any `split` that folders give, and the column `folders` with each image's others."""
    images = reading.images
    paths = list(images["path"])
    labels = list(images["label"]) if "label" in images else None
    placed = place_by_folders(paths, labels, source.split_map)
    images["folders"] = [place.others for place in placed]
    if "split" in images or not any(place.split for place in placed):
        return

    images["split"] = [place.split for place in placed]
    if not needs_placing(placed, source.split_map):
        return
    if not _has_few_strays(placed, source):
        raise unplaced_error(source.path, paths, placed)
    is_stray = images["split"] == ""
    strays = images["written"][is_stray]
    reading.notes.append(
        f"left out {len(strays):,} images that are in no split's folder, such as {strays.iloc[0]}"
    )
    reading.images = images.drop(index=strays.index)


def _has_few_strays(placed: list[Placed], source: Labelled) -> bool:
    """Return whether the split's folders make a whole dataset, with only a few images outside."""
    names = [place.split for place in placed]
    meanings = {source.split_map.get(name, name) for name in names}
    has_few_outside = names.count("") <= STRAY_SHARE * len(names)
    return are_splits(meanings) and has_few_outside


def _split_by_names(reading: Reading) -> None:
    images = reading.images
    labels = images["label"] if "label" in images else images["folders"].map("/".join)
    splits = splits_in_names(list(images["path"]), list(labels))
    if splits:
        images["split"] = splits
        reading.notes.append("the split comes from the files' names")


def _label_by_folders(reading: Reading, folders: list[Folders], source: Path) -> None:
    """Take each image's label from its innermost folder, and any domain from the one above."""
    idle = _idle_levels(folders)
    for name in idle.values():
        reading.notes.append(f"every path has the folder '{name}', so it is no class or domain")
    telling = []
    for own in folders:
        telling.append([name for level, name in enumerate(own) if level not in idle])

    images = reading.images
    depth = _common_depth(telling, images, source)
    images["label"] = [own[-1] for own in telling]
    if depth == 2 and "env" not in images:
        images["env"] = [own[0] for own in telling]
        _check_domains(images, source)


def _idle_levels(folders: list[Folders]) -> dict[int, str]:
    """Return the levels at which every path has one name, such as images/, if another varies."""
    distinct = set(folders)
    levels = [set(names) for names in zip(*distinct, strict=False)]
    idle = {}
    for level, names in enumerate(levels):
        if len(names) == 1:
            idle[level] = min(names)
    return idle if len(idle) < len(levels) else {}


def _common_depth(folders: list[list[str]], images: pd.DataFrame, source: Path) -> int:
    """Return how many folders lie above every image: 1 or 2. Anything else is refused."""
    depths = pd.Series(map(len, folders), index=images.index)
    if not depths.any():
        what = "its folders are splits, and hold" if "split" in images else "it holds"
        raise UserError(
            f"{source} gives no labels: {what} no class folders. If the file names hold the "
            "labels, as in diving_12.jpg, add --labels-from-names. Otherwise write a manifest: a "
            "CSV with the columns path and label."
        )
    commonest_depths = depths[depths > 0].mode()
    usual = int(commonest_depths.iloc[0])
    is_odd = (depths != usual) | (depths > 2)
    if is_odd.any():
        odd_places = list(images["place"][is_odd])
        raise UserError(
            f"{source} must hold all its images as class/image or as domain/class/image. Move "
            "these, leave them out with --exclude or --split-map, or write a manifest:"
            f"{listing(odd_places)}"
        )
    return usual


def _check_domains(images: pd.DataFrame, source: Path) -> None:
    """Refuse two levels of folders that are not domain/class, such as class/patient."""
    envs = sorted(set(images["env"]))
    labels = sorted(set(images["label"]))
    domains_of_class = images.groupby("label")["env"].nunique()
    if all(map(SUBJECT_FOLDER.fullmatch, envs)):
        doubt = f"{first_few(envs, most=3)} look like subjects"
        example = "(?P<subject>[^/]+)/(?P<label>[^/]+)"
    elif all(map(SUBJECT_FOLDER.fullmatch, labels)):
        doubt = f"{first_few(labels, most=3)} look like subjects"
        example = "(?P<label>[^/]+)/(?P<subject>[^/]+)"
    elif len(envs) > 1 and domains_of_class.max() == 1:
        doubt = f"{first_few(envs, most=3)} share no class"
        if _tests_only_new_classes(images):
            doubt += ", and no test class has a training image"
        example = "(?P<label>[^/]+)/(?P<subject>[^/]+)"
    else:
        return
    raise UserError(
        f"{source} has two levels of folders, but they are not domain/class: {doubt}. Say what "
        f"each level is (label, env, attribute or subject), as in --labels-from-names "
        f"'(?:.*/)?{example}/[^/]+$', or write a manifest."
    )


def _tests_only_new_classes(images: pd.DataFrame) -> bool:
    if "split" not in images:
        return False
    labels = images["label"]
    split = images["split"]
    trained = set(labels[split == "train"])
    tested = set(labels[split == "test"])
    return bool(tested) and trained.isdisjoint(tested)
