"""Recognising segmentation masks among photographs, so that they are not packed as photographs."""

import posixpath
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np

from sfp.core.errors import UserError
from sfp.data.images import BadImage, open_rgb
from sfp.data.listing import File
from sfp.data.packing.splits import words_of

MASK_WORD = re.compile(
    r"(seg)?masks?|segs?|segm(ent|ented|entations?)?|gt|groundtruth|truth|anno(t|tations?)?"
    r"|labels?|labelmap|trimaps?|mattes?|alpha|depth|superpixels|saliency"
)
SAMPLED = 5  # images of each kind whose pixels are looked at
MOST_MASK_COLOURS = 32
FLAT_SHARE = 0.9  # of a mask's pixels are near its two commonest colours, even as a JPEG


def refuse_masks(source: Path, files: list[File]) -> None:
    """Raise UserError if some of these images seem to be masks of the others.

    A name such as 003_mask.png beside 003.jpg is enough. Other suspects must also look like masks,
    since "mask" can be a class.
    """
    stems = Counter(_stem(file) for file in files)
    named = [file for file in files if _mask_word(file.name)]
    companions = [file for file in files if _is_companion(file, stems)]

    beside = [file for file in companions if _has_word_of_its_own(file, stems)]
    if beside:
        raise _refusal(source, beside)
    for suspects in (companions, *_by_word(named)):
        if not suspects or not _look_like_masks(suspects):
            continue
        others = sorted(set(files) - set(suspects))
        if not _look_like_masks(others):  # or all the images are plain drawings
            raise _refusal(source, suspects)


def _stem(file: File) -> str:
    return posixpath.splitext(file.name)[0]


def _mask_word(path: str) -> str | None:
    """Return the last word of a path that could mean a mask."""
    words = [word for word in words_of(path) if MASK_WORD.fullmatch(word)]
    return words[-1] if words else None


def _by_word(files: list[File]) -> list[list[File]]:
    """Group files by their mask word, since photographs may have one too, as in seg_train/."""
    groups: dict[str | None, list[File]] = {}
    for file in files:
        word = _mask_word(file.name)
        groups.setdefault(word, []).append(file)
    return list(groups.values())


def _addition(file: File, stems: Counter[str]) -> str | None:
    """Return what a file's name adds to that of another in its folder: _mask, for 003_mask."""
    folder, name = posixpath.split(_stem(file))
    for gap in re.finditer(r"[-_. ]", name):
        before = name[: gap.start()]
        after = name[gap.end() :]
        if posixpath.join(folder, before) in stems:
            return gap[0] + after
        if posixpath.join(folder, after) in stems:
            return before + gap[0]
    return None


def _is_companion(file: File, stems: Counter[str]) -> bool:
    """Return whether a file is named after another, with more words or another suffix."""
    is_jpeg = file.name.lower().endswith((".jpg", ".jpeg"))
    is_lossless_twin = stems[_stem(file)] > 1 and not is_jpeg
    return is_lossless_twin or _addition(file, stems) is not None


def _has_word_of_its_own(file: File, stems: Counter[str]) -> bool:
    """Return whether a mask word is in what a file's name adds to that of another."""
    addition = _addition(file, stems) or ""
    return _mask_word(addition) is not None


def _look_like_masks(files: list[File]) -> bool:
    step = max(len(files) // SAMPLED, 1)
    return all(map(_looks_like_mask, files[::step]))


def _looks_like_mask(file: File) -> bool:
    """Return whether an image has few colours, or is nearly all of two shades."""
    try:
        image = open_rgb(file)
    except BadImage:  # which is reported when the images are decoded
        return False
    if image.getcolors(MOST_MASK_COLOURS):
        return True
    coarse_levels = np.asarray(image.convert("L")) // 16
    counts = np.bincount(coarse_levels.ravel())
    commonest_two = np.sort(counts)[-2:]
    return bool(commonest_two.sum() > FLAT_SHARE * coarse_levels.size)


def _glob_for(mask: str) -> str:
    """Return a glob for the masks that are named like this one: by its mask word, or its suffix."""
    word = _mask_word(mask)
    if word:
        as_spelt = re.findall(word, mask, re.IGNORECASE)[-1]
        return f"*{as_spelt}*"
    _, suffix = posixpath.splitext(mask)
    return f"*{suffix}"


def _refusal(source: Path, masks: list[File]) -> UserError:
    example = masks[0].name
    glob = _glob_for(example)
    return UserError(
        f"{source}: {len(masks):,} of its images seem to be masks of the others, such as "
        f"{example}. Leave them out, as in --exclude {shlex.quote(glob)}. If they are to be "
        "classified too, list every image in a manifest."
    )
