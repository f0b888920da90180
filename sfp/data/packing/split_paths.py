"""The split that images' paths give, by a folder at any depth or by the files' names."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sfp.core.errors import UserError, first_few
from sfp.data.packing.splits import SKIP, is_plain, split_in, splits_among

Folders = tuple[str, ...]  # those above an image, from the outermost in


@dataclass(frozen=True)
class Placed:
    """Where an image's folders put it."""

    split: str  # the name of the folder that gives its split, or "" if none does
    others: Folders  # its folders that name no split


def place_by_folders(
    paths: Sequence[str],
    labels: Sequence[str] | None,
    split_map: Mapping[str, str],
) -> list[Placed]:
    """Find each image's split among its folders.

    Args:
        paths: The images' paths, with forward slashes.
        labels: Their labels, or None if those are to come from the folders too.
        split_map: Its keys are splits, however they are spelt.
    """
    folders_of_image = [_folders(path) for path in paths]
    distinct = set(folders_of_image)
    # A folder that holds every image tells none of them apart.
    top = shared_length(distinct)
    classes = set(labels or ())

    def names_split(name: str) -> bool:
        return split_in(name) is not None and name not in classes

    # Only the innermost folder can be a class, so only there is a name in doubt.
    in_doubt = set()
    for folders in distinct:
        has_outer_split = any(map(names_split, folders[top:-1]))
        if len(folders) > top and not has_outer_split:
            in_doubt.add(folders)
    innermost_names = {folders[-1] for folders in in_doubt}
    innermost_splits = splits_among(innermost_names)
    if labels:
        mixing_labels = _of_several_classes(folders_of_image, labels)
        innermost_splits |= set(filter(is_plain, mixing_labels))

    placed = {}
    for folders in distinct:
        outer = folders[top:-1]
        splits = [name for name in outer if names_split(name) or name in split_map]
        if folders in in_doubt:
            innermost = folders[-1]
            seems_a_split = innermost in innermost_splits and names_split(innermost)
            if innermost in split_map or seems_a_split:
                splits.append(innermost)
        placed[folders] = Placed(
            split=_decisive(splits, folders, split_map),
            others=_without(folders, splits),
        )
    return [placed[folders] for folders in folders_of_image]


def unplaced_error(source: Path, paths: Sequence[str], placed: Sequence[Placed]) -> UserError:
    """Return the refusal of a source that has only some of its images in a split's folder."""
    depths: Counter[int] = Counter()
    unplaced = []
    for path, place in zip(paths, placed, strict=True):
        if place.split:
            split_depth = _folders(path).index(place.split)
            depths[split_depth] += 1
        else:
            unplaced.append(path)
    usual_depth, _ = depths.most_common(1)[0]
    rivals = set()  # the folders that stand where the splits' folders do
    for folders in filter(None, map(_folders, unplaced)):
        depth = min(usual_depth, len(folders) - 1)
        rivals.add(folders[depth])
    splits = sorted({place.split for place in placed} - {""})

    advice = "Move them into one."
    if rivals:
        first_rivals = sorted(rivals)[:5]
        example = shlex.join(f"{name}=train" for name in first_rivals)
        advice = (
            f"Say what their folders are, as in --split-map {example} (or =val, =test or =skip)."
        )
    return UserError(
        f"{source} has folders that name splits ({first_few(splits)}), "
        f"and {len(unplaced):,} images that are in none of them, "
        f"such as {unplaced[0]}. {advice}"
    )


def needs_placing(placed: Sequence[Placed], split_map: Mapping[str, str]) -> bool:
    """Return whether some images are in no split's folder, while others are in one that is kept."""
    splits = {place.split for place in placed}
    kept = {name for name in splits if name and split_map.get(name) != SKIP}
    return "" in splits and bool(kept)


def splits_in_names(paths: Sequence[str], labels: Sequence[str]) -> list[str] | None:
    """Return the split in each file's name, if all are named like train_7.png and test_3.png."""
    splits = []
    for path in paths:
        split = split_in(PurePosixPath(path).stem)
        if split is None:
            return None
        splits.append(split)
    pairs = set(zip(labels, splits, strict=True))
    only_repeats_the_label = len(pairs) == len(set(labels))
    return None if only_repeats_the_label else splits


def shared_length(paths: Iterable[Sequence[str]]) -> int:
    """Return how many parts, from the first on, all these paths have in common."""
    length = 0
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        length += 1
    return length


def _folders(path: str) -> Folders:
    return tuple(path.split("/")[:-1])


def _of_several_classes(folders_of_image: Sequence[Folders], labels: Sequence[str]) -> set[str]:
    """Return the names of the innermost folders that cannot be classes, since they mix labels."""
    labels_in = defaultdict(set)
    for folders, label in zip(folders_of_image, labels, strict=True):
        if folders:
            labels_in[folders[-1]].add(label)
    return {name for name, found in labels_in.items() if len(found) > 1}


def _decisive(splits: list[str], folders: Folders, split_map: Mapping[str, str]) -> str:
    """Return which of the split folders above an image counts: the innermost, or a skipped one."""
    if not splits:
        return ""
    for name in splits:
        if split_map.get(name) == SKIP:
            return name
    innermost = splits[-1]
    meanings = {split_in(name) for name in splits if name not in split_map}
    if len(meanings) > 1 and innermost not in split_map:
        example = shlex.quote(f"{innermost}={split_in(innermost)}")
        raise UserError(
            f"the folders of {'/'.join(folders)}/ name two splits. Say which the inner one is, as "
            f"in --split-map {example}"
        )
    return innermost


def _without(folders: Folders, names: list[str]) -> Folders:
    """Remove each name once, so that a class called train survives in the folder train."""
    remaining = list(folders)
    for name in names:
        remaining.remove(name)
    return tuple(remaining)
