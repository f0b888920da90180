"""The many names that sources give their splits, as our three."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.data.packing.reading import Reading

WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
FILLERS = {"set", "data", "dataset", "images", "imgs", "img", "split", "seg", "dir"}
NUMBERS = {"0": "train", "1": "val", "2": "test"}  # as in Waterbirds and CelebA
SKIP = "skip"

# Between the words of PublicTest, and before the ending of testset or traindataset.
HIDDEN_GAP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=(?:data)?set$)(?<!data)")


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Return the words of a name, in lower case and without its digits."""
    spaced = HIDDEN_GAP.sub(" ", name).lower()
    return tuple(re.findall(r"[a-z]+", spaced))


def split_in(name: str) -> str | None:
    """Return the one split that a name mentions, as training_set, PublicTest and id_val do."""
    mentioned = {WORDS[word] for word in words_of(name) if word in WORDS}
    return mentioned.pop() if len(mentioned) == 1 else None


def is_plain(name: str) -> bool:
    """Return whether a name says which split it is and no more, as test_images does."""
    other_words = set(words_of(name)) - WORDS.keys() - FILLERS
    return split_in(name) is not None and not other_words


def are_splits(names: Iterable[str]) -> bool:
    """Return whether these names include a split for training, and another."""
    mentioned = {split_in(name) for name in names} - {None}
    return len(mentioned) > 1 and "train" in mentioned


def splits_among(names: set[str]) -> set[str]:
    """Return those of the names that are splits, where they might also be classes.

    A train is a vehicle, a test tube is glassware, and a ticket is valid or invalid.
    """
    mentioning = {name for name in names if split_in(name)}
    kinds = {split_in(name) for name in mentioning}
    if mentioning == names and len(kinds) > 1:
        return mentioning
    plainly_named = {split_in(name) for name in names if is_plain(name)}
    has_held_out = bool(plainly_named - {"train"})
    has_invalid = any("invalid" in words_of(name) for name in names)
    return mentioning if has_held_out and not has_invalid else set()


def rename_splits(reading: Reading, split_map: Mapping[str, str]) -> None:
    """Call each image's split train, val or test, and drop the images that are to be skipped."""
    images = reading.images
    counts = Counter[str](list(images.get("split", ())))
    _check_map_is_used(split_map, counts, images)
    if "split" not in images:
        return

    meanings = _meanings(set(counts), split_map)
    unclear = [name for name in counts if name not in meanings]
    if unclear:
        raise _unclear_splits(unclear, images, has_map=bool(split_map))
    reading.notes += _notes_on_renaming(counts, meanings, split_map)

    images = images.assign(split=images["split"].map(meanings))
    images = images[images["split"] != SKIP]
    # Leaving out a test that has no labels, say, leaves one pool for us to split.
    is_one_pool = set(images["split"]) in ({""}, {"train"})
    if is_one_pool and SKIP in split_map.values():
        images = images.drop(columns="split")
    reading.images = images


def _notes_on_renaming(
    counts: Counter[str],
    meanings: Mapping[str, str],
    split_map: Mapping[str, str],
) -> list[str]:
    """Return a note for each of the source's splits that is left out, or gets another name."""
    notes = []
    for name, count in counts.items():
        meaning = meanings[name]
        if meaning == SKIP:
            note = f"left out the {count:,} images of the split '{name}'"
            if name not in split_map:
                note += f"; to keep them, add {name}={split_in(name)} under --split-map"
            notes.append(note)
        elif meaning != name.lower():
            notes.append(f"the split '{name}' is {meaning}")
    return notes


def _check_map_is_used(
    split_map: Mapping[str, str],
    splits: Counter[str],
    images: pd.DataFrame,
) -> None:
    """Refuse a name that is no split, unless it is a folder around others that were mapped."""
    maps_some_split = any(name in splits for name in split_map)
    for name in split_map:
        if name in splits:
            continue
        is_folder = any(name in path.split("/") for path in images["path"])
        if not (is_folder and maps_some_split):
            found = ", ".join(splits) or "none"
            raise UserError(f"--split-map names '{name}', but the source's splits are: {found}.")


def _meanings(names: set[str], split_map: Mapping[str, str]) -> dict[str, str]:
    """Return what each name means, but for those that are unclear."""
    plainly_named = {split_in(name) for name in names if is_plain(name)}
    meanings = {"": ""}  # an empty cell is refused later, with its line
    for name in names:
        split = split_in(name)
        if name in split_map:
            meanings[name] = split_map[name]
        elif names == set(NUMBERS):
            meanings[name] = NUMBERS[name]
        elif split in plainly_named and not is_plain(name):  # such as id_val beside val
            meanings[name] = SKIP
        elif split:
            meanings[name] = split
    return meanings


def _unclear_splits(names: list[str], images: pd.DataFrame, has_map: bool) -> UserError:
    first_places = images.groupby("split")["place"].first()
    problems = []
    for name in names:
        problems.append(f"{first_places[name]}: split '{name}' is not train, val or test")
    advice = "Add them to" if has_map else "Correct them, or say what each is with"
    return UserError(
        f"some splits are unclear (numbers are read only when 0, 1 and 2 all occur). {advice} "
        f"--split-map, as NAME=train, NAME=val, NAME=test or NAME=skip:{listing(problems)}"
    )
