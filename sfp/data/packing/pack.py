"""`sfp pack`: the user's images to a dataset folder."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few, unknown
from sfp.data.listing import File
from sfp.data.packing.answers import out_of_the_test, read_answers
from sfp.data.packing.decoding import NEARLY_BLACK, Survey, survey
from sfp.data.packing.holding import complete_split, needs_drawing
from sfp.data.packing.reading import Labelled, Reading, numbered_names
from sfp.data.packing.source import read_source
from sfp.store.datasets import NOT_ASKED, SPLITS, Augmentation, Meta, dataset_writer
from sfp.store.sources import record_sources

FEW_CLASSES = 5  # so few may be real, even with one training image each


def pack(
    source: Labelled,
    out: Path,
    size: int,
    seed: int = 0,
    augment: Augmentation = "none",
    aligned: Mapping[str, str] | None = None,
    answers: Path | None = None,
) -> None:
    """Write a dataset, and print what was understood. A fault leaves no output.

    Args:
        source: The images, and how to read them.
        out: The dataset folder to write.
        size: The side of the stored images, in pixels.
        seed: Of the split, where the source leaves any of it to be drawn.
        augment: How training will augment the images.
        aligned: For each class, the attribute that the shortcut pairs it with.
        answers: A file of attributes for some images, as `sfp ask` writes it.
    """
    reading = read_source(source)
    _check_before_decoding(source, reading, seed, answers)

    with dataset_writer(out) as writer:
        listed_files = list(reading.images["file"])
        found = survey(source, reading, size, writer)
        if found.is_nearly_black:
            reading.caveats.append(
                f"The images are nearly black: none is above {NEARLY_BLACK} of 255"
            )
        index, meta = _index_and_names(
            reading=reading,
            found=found,
            seed=seed,
            answers_file=answers,
        )
        _check_classes(source.path, reading.images["label"], index["split"])
        meta.augment = augment
        meta.white = found.white
        meta.caveats = reading.caveats
        meta.aligned = _paired_attributes(meta, aligned) if aligned else []

        digests = _digests_on_disk(listed_files, reading, found)
        other_inputs = [answers] if answers else []
        record_sources(writer.folder, source.path, digests, others=other_inputs)
        meta = writer.finish(index, meta)
    print(_describe(out, index, meta, reading))


def _digests_on_disk(listed: list[File], reading: Reading, found: Survey) -> dict[str, str | None]:
    """Return the digest of each image that is a file of its own.

    One that was skipped has None, so that mending it rebuilds the dataset.
    """
    decoded_digests = dict(zip(reading.images["file"], found.digests, strict=True))
    return {str(file): decoded_digests.get(file) for file in listed if file.is_on_disk()}


def _check_before_decoding(
    source: Labelled,
    reading: Reading,
    seed: int,
    answers: Path | None,
) -> None:
    """Refuse at once what would otherwise be refused after minutes of decoding."""
    images = reading.images
    if seed and not needs_drawing(images):
        raise UserError(
            f"--seed has no effect, since {source.path} gives its own split. Remove it."
        )
    all_training = pd.Series("train", index=images.index)
    split = images.get("split", all_training)
    _check_classes(source.path, images["label"], split)
    if answers is None:
        return
    may_train = images[split == "train"]
    if any(may_train.get("attribute", ())):
        raise UserError(
            f"{source.path} has attributes of training images, and so has --answers. Remove that "
            "flag, or leave the source's out with --ignore-column."
        )
    read_answers(answers, reading)


def _check_classes(source: Path, labels: pd.Series, split: pd.Series) -> None:
    """Refuse labels that no model could learn, which nearly always means a misread source."""
    sizes = labels.value_counts()
    class_count = len(sizes)
    if class_count < 2:
        raise UserError(f"{source} has only the class '{sizes.index[0]}'; two are needed.")

    training_sizes = labels[split == "train"].value_counts()
    has_lone_images = (sizes == 1).mean() > 0.5
    has_many_classes = len(training_sizes) > FEW_CLASSES
    trains_on_lone_images = has_many_classes and (training_sizes == 1).mean() > 0.5
    if has_lone_images or trains_on_lone_images:
        examples = first_few(sorted(sizes.index))
        raise UserError(
            f"{source} gives {class_count:,} classes for {len(labels):,} images, "
            f"most with one image to train on: {examples}. These look like the images' "
            "own names. Name another --label-column, or give --labels-from-names a pattern that "
            "finds the label, such as '.*_(.+)' for the last part of a name."
        )

    trained = sorted(training_sizes.index)
    tested = sorted(set(labels[split == "test"]))
    if trained and tested and set(trained).isdisjoint(tested):
        raise UserError(
            f"{source}: no test class has a training image. Training has {first_few(trained)}; "
            f"the test has {first_few(tested)}. Give each class one name, or write a manifest."
        )


def _index_and_names(
    reading: Reading,
    found: Survey,
    seed: int,
    answers_file: Path | None,
) -> tuple[pd.DataFrame, Meta]:
    """Return the dataset's index, and the names that its numbers stand for."""
    # The split is drawn before the answers are seen, so that `sfp ask` can foresee it.
    drawn = complete_split(reading, found, seed)
    images = reading.images.assign(split=drawn["split"], path=reading.images["written"])

    if answers_file:
        answers = read_answers(answers_file, reading)
        is_asked = answers["asked"] != NOT_ASKED
        images["split"] = out_of_the_test(drawn, answers, reading)
        from_source = images.get("attribute", "")
        images["attribute"] = answers["attribute"].where(is_asked, from_source)
        images["asked"] = answers["asked"]
        answered = (answers["attribute"] != "").sum()
        reading.notes.append(f"{answered:,} of {is_asked.sum():,} questions have an answer")

    # `holdout` needs to know of copies, but only of those in two domains.
    if "env" in images:
        domains_of_picture = images["env"].groupby(drawn["picture"]).nunique()
        if domains_of_picture.max() > 1:
            images["picture"] = drawn["picture"]

    numbers, names = numbered_names(images)
    carried_over = images.filter(["split", "asked", "path", "subject", "picture"])
    index = numbers.join(carried_over)
    meta = Meta(
        classes=names["label"],
        envs=names.get("env", []),
        attributes=names.get("attribute", []),
    )
    return index, meta


def _paired_attributes(meta: Meta, aligned: Mapping[str, str]) -> list[int]:
    """Return the number of the attribute that --aligned pairs each class with."""
    if not meta.attributes:
        raise UserError("--aligned has no effect, since no image has an attribute. Remove it.")
    for name, attribute in aligned.items():
        if name not in meta.classes:
            problem = unknown("class", name, meta.classes)
            raise UserError(f"--aligned: {problem}")
        if attribute not in meta.attributes:
            problem = unknown("attribute", attribute, meta.attributes)
            raise UserError(f"--aligned: {problem}")
    for name in meta.classes:
        if name not in aligned:
            raise UserError(f"--aligned gives no attribute for the class '{name}'. Add one.")
    return [meta.attributes.index(aligned[name]) for name in meta.classes]


def _describe(out: Path, index: pd.DataFrame, meta: Meta, reading: Reading) -> str:
    """Return the account of a new dataset: its counts, its names, and what was understood."""
    class_names = np.array(meta.classes, dtype=object)[index["label"]]
    counts = pd.crosstab(class_names, index["split"])
    counts = counts.reindex(meta.classes).filter(SPLITS)  # in our order, not the alphabet's
    split_sizes = counts.sum()
    totals = ", ".join(f"{count} {split}" for split, count in split_sizes.items())
    without_titles = counts.rename_axis(index=None, columns=None)
    lines = [
        f"{out}: {len(meta.classes)} classes; {totals}",
        without_titles.to_string(max_rows=30),
    ]
    if meta.envs:
        lines.append(f"envs: {first_few(meta.envs, most=12)}")
    if meta.attributes:
        lines.append(f"attributes: {first_few(meta.attributes, most=12)}")
        lines.append(_describe_shortcut(meta))
    lines += [f"note: {note}" for note in reading.notes]
    lines += [f"warning: {caveat}" for caveat in reading.caveats]

    in_every_split = counts.reindex(columns=SPLITS, fill_value=0)
    for split, sizes in in_every_split.items():
        absent = list(sizes.index[sizes == 0])
        if absent:
            lines.append(f"warning: No {split} image of {first_few(absent)}")
    given_splits = set(reading.images.get("split", ()))
    if "test" not in counts and "val" in given_splits:
        lines.append("note: to test on the source's validation images, add --split-map NAME=test")
    return "\n".join(lines)


def _describe_shortcut(meta: Meta) -> str:
    if not meta.aligned:
        return "note: for ID and OOD sides, add --aligned CLASS=ATTRIBUTE for each class"
    paired = zip(meta.classes, meta.aligned, strict=True)
    pairs = [f"{name} with {meta.attributes[number]}" for name, number in paired]
    return f"the shortcut is taken to pair {first_few(pairs, most=12)}"
