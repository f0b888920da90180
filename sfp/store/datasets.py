"""The dataset folder: how it is opened, checked and written.

images.npy   uint8 pixels, N x C x H x W
index.csv    each image's `split` and `label`, and any `env`, `attribute` and `asked`
meta.json    the names behind those numbers, and a digest of all three files
files.csv    each image's `path`, and any `subject` and `picture`, if it came from files
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from sfp.core.errors import UserError, first_few, unknown
from sfp.core.files import is_intact, new_folder, read_json, write_json
from sfp.specs.base import validated
from sfp.store.holdout import TIES, withheld_rows
from sfp.store.layout import DATASET_FILES as FILES

FORMAT = 1
SPLITS = ("train", "val", "test")
INDEX_COLUMNS = ("split", "label", "env", "attribute", "asked")
UNKNOWN = -1  # an attribute that nobody labelled
USUAL = 0.45  # an attribute with this share of a class is no exception in it

# Why a person was asked for an image's attribute. A hand-made file of answers need not say.
NOT_ASKED = "no"
REASONS_FOR_ASKING = ("random", "doubted", "unstated")

# All that may be in a folder that a new dataset replaces.
OWN_FILES = {
    *FILES,
    "files.csv",
    "sources.json",
    ".snakemake_timestamp",
    ".verified",
    ".sources.verified",
}

Augmentation = Literal["none", "crop", "domainbed"]


class Meta(BaseModel):
    """What meta.json holds. The index numbers classes, envs and attributes in these orders."""

    format: int = FORMAT
    classes: list[str]
    envs: list[str] = []
    attributes: list[str] = []
    aligned: list[int] = []  # for each class, the attribute that the shortcut pairs it with
    fit: Literal["squash", "crop"] = "squash"  # how a source image was made square
    crop: float = 1.0  # the central share of each side that evaluation sees
    input_size: int | None = None  # if the network sees another size than the stored one
    augment: Augmentation = "none"
    white: int | None = None  # in 16-bit files, if it is not 65535
    caveats: list[str] = []  # stamped on every figure drawn from this data
    fingerprint: str = ""  # of the raw files that a built-in dataset was made from
    digest: str = ""


@dataclass(frozen=True)
class Dataset:
    """An opened dataset folder.

    Attributes:
        folder: Where it is stored.
        images: The pixels, as uint8 in the shape N x C x H x W. They are memory-mapped.
        index: A row for each image, with its `split` and `label`, and any `env` and `attribute`.
        meta: The names of the classes, environments and attributes, among other facts.
    """

    folder: Path
    images: np.ndarray
    index: pd.DataFrame
    meta: Meta

    def rows(self, split: str) -> np.ndarray:
        """Return the numbers of the rows in `split`: train, val or test."""
        no_rows = np.zeros(0, np.int64)
        return self._rows_by_split.get(split, no_rows).copy()

    @cached_property
    def _rows_by_split(self) -> dict[str, np.ndarray]:
        return dict(self.index.groupby("split").indices)

    def column(self, name: str) -> np.ndarray:
        """Return each row's number in the column `name`: label, env or attribute."""
        return self.index[name].to_numpy(dtype=np.int64, copy=True)

    def paths(self) -> np.ndarray | None:
        """Return each row's file as its source named it, or None if it came from no files."""
        return self.file_column("path")

    def file_column(self, name: str) -> np.ndarray | None:
        """Return each row's `path` or `subject`, or None if the source had no such thing."""
        path = self.folder / "files.csv"
        if not path.exists():
            return None
        damaged = UserError(f"{path} is damaged. Delete its folder to rebuild it.")
        try:
            table = pd.read_csv(path, dtype=str, keep_default_na=False)
        except ValueError:
            raise damaged from None
        if len(table) != len(self.index) or "path" not in table:
            raise damaged
        return np.asarray(table[name]) if name in table else None

    def asked(self) -> np.ndarray | None:
        """Return why each row was asked about, or None if the dataset was packed with no answers.

        A row holds "random", "doubted", "unstated" or "no". One that was asked about still has
        an unknown attribute if the answer was "cannot tell".
        """
        if "asked" not in self.index:
            return None
        return self.index["asked"].to_numpy(dtype=object, copy=True)

    def has_attribute(self) -> np.ndarray:
        """Return whether each row's attribute is known."""
        if "attribute" not in self.index:
            return np.zeros(len(self.index), bool)
        return self.column("attribute") != UNKNOWN

    def has_side(self) -> np.ndarray:
        """Return whether each row can be called either ID or OOD."""
        if not self.meta.aligned:
            return np.zeros(len(self.index), bool)
        return self.has_attribute()

    def ood_cells(self) -> np.ndarray:
        """Return, for each class and attribute, whether that pair is out of distribution.

        It is if the attribute is neither the one that the class is paired with, nor usual in the
        class. Dark hair is paired with men in CelebA, but half of the dark-haired are women.
        """
        shares = _attribute_shares(self.index.iloc[self.rows("train")], self.meta)
        attributes = np.arange(len(self.meta.attributes))
        is_paired = attributes == np.array(self.meta.aligned)[:, None]
        return np.asarray(~is_paired & (shares < USUAL))

    def is_ood(self) -> np.ndarray:
        """Return whether each row is OOD. One whose attribute is unknown is on neither side."""
        if not self.meta.aligned:
            return np.zeros(len(self.index), bool)
        in_ood_cell = self.ood_cells()[self.column("label"), self.column("attribute")]
        return np.asarray(in_ood_cell & self.has_attribute())

    def copy(self) -> "Dataset":
        """Return one that a run may change without another's seeing it. It shares the images."""
        return replace(self, index=self.index.copy(), meta=self.meta.model_copy(deep=True))

    def holding_out(self, env: str | None) -> "Dataset":
        """Return the dataset with all of the domain `env` as its test split.

        The other domains' test images become "unused". So do their images of the held-out
        domain's subjects, and their copies of its images.
        """
        if env is None:
            return self
        if env not in self.meta.envs:
            raise UserError(f"holdout in {self.folder}: {unknown('env', env, self.meta.envs)}")
        index = self.index.copy()
        is_held_out = index["env"] == self.meta.envs.index(env)
        index["split"] = index["split"].replace("test", "unused").mask(is_held_out, "test")

        if "asked" in index:  # answers never describe test images
            is_answered_test = is_held_out & (index["asked"] != NOT_ASKED)
            index.loc[is_answered_test, "attribute"] = UNKNOWN
            index.loc[is_answered_test, "asked"] = NOT_ASKED

        view = replace(self, index=index)
        withheld = withheld_rows(self.folder, env)
        return view._withholding(withheld, env) if withheld else view

    def _withholding(self, rows: tuple[int, ...], env: str) -> "Dataset":
        """Return the dataset without the use of these rows, unless a class needs them to train."""
        index = self.index.copy()
        index.loc[index.index[list(rows)], "split"] = "unused"

        trained_before = set(self.index["label"][self.index["split"] == "train"])
        trained_now = set(index["label"][index["split"] == "train"])
        lost = [self.meta.classes[label] for label in sorted(trained_before - trained_now)]
        if lost:
            raise UserError(
                f"holdout '{env}' in {self.folder}: every training image of {first_few(lost)} "
                f"shows a subject or a picture that '{env}' also has, so none can be trained on. "
                "Drop `holdout`, and give the manifest a split column that puts some subjects' "
                f"images from '{env}' in the test, and other subjects' from elsewhere in training."
            )
        caveat = (
            f"{len(rows):,} images are not trained on, since '{env}' has their subjects or copies"
        )
        meta = self.meta.model_copy(update={"caveats": [*self.meta.caveats, caveat]})
        return replace(self, index=index, meta=meta)


def load_dataset(folder: str | Path) -> Dataset:
    """Open the dataset in `folder` without reading its images into memory.

    Raises:
        UserError: If the folder is no dataset, or has changed since it was written.
    """
    folder = Path(folder)
    for name in FILES:
        if not (folder / name).is_file():
            raise UserError(f"{folder} is not a dataset: it has no {name}. Make one with sfp pack.")
    meta_file = folder / "meta.json"
    meta = validated(Meta, read_json(meta_file, FORMAT), str(meta_file))
    try:
        images = np.load(folder / "images.npy", mmap_mode="r", allow_pickle=False)
        index = pd.read_csv(folder / "index.csv")
        _check_images(images.shape, images.dtype, len(index))
        _check_index(index, meta)
        compute_digest = partial(_content_digest, folder, images, meta)
        if not is_intact(folder, FILES, meta.digest, compute_digest):
            raise ValueError("its files have changed since it was written")
    except (ValueError, EOFError) as error:
        raise UserError(f"{folder} is damaged: {error}. Delete it to rebuild it.") from None
    return Dataset(folder, images, index, meta)


def write_dataset(
    folder: str | Path, images: Iterable[np.ndarray], index: pd.DataFrame, meta: Meta
) -> None:
    """Store a dataset, whole or not at all.

    Args:
        folder: The folder to write. It may hold an earlier dataset, and nothing else.
        images: Square uint8 arrays in the shape C x H x W, one for each row of `index`.
        index: The columns `split` and `label`, and optionally `env`, `attribute` and `path`.
        meta: The names that the index's numbers stand for.
    """
    with dataset_writer(Path(folder)) as writer:
        for image in images:
            writer.add(image)
        writer.finish(index, meta)


class DatasetWriter:
    """Streams images to disk, so that memory does not grow with their number."""

    HEADER_BYTES = 128  # NumPy pads the header to this length, whatever the number of images

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = (folder / "images.npy").open("wb")
        self.restart()

    def restart(self) -> None:
        """Forget the images that were added so far."""
        self.file.seek(self.HEADER_BYTES)
        self.file.truncate()
        self._hash = hashlib.sha256()
        self._count = 0
        self._shape: tuple[int, ...] = ()

    def add(self, image: np.ndarray) -> None:
        """Append an image, which must have the shape of the first."""
        self._shape = self._shape or image.shape
        if image.dtype != np.uint8 or image.shape != self._shape:
            raise UserError(f"image {self._count} must be uint8 with shape {self._shape}")
        pixels = image.tobytes()
        self.file.write(pixels)
        self._hash.update(pixels)
        self._count += 1

    def finish(self, index: pd.DataFrame, meta: Meta) -> Meta:
        """Write all but the pixels. Return `meta`, with the shortcut's pairs if it lacked them."""
        if "path" in index:
            files = _as_csv(index.filter(["path", *TIES]))
            (self.folder / "files.csv").write_bytes(files)
        index = index.filter(INDEX_COLUMNS)
        shape = (self._count, *self._shape)
        try:
            _check_images(shape, np.dtype(np.uint8), len(index))
            _check_index(index, meta)
        except ValueError as error:
            raise UserError(f"cannot write the dataset: {error}") from None

        self.file.seek(0)
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self.file, header)

        table = _as_csv(index)
        (self.folder / "index.csv").write_bytes(table)

        if "attribute" in index and not meta.aligned:
            meta = meta.model_copy(update={"aligned": _most_enriched(index, meta)})
        self._hash.update(table + _digested_part(meta))
        stored = meta.model_dump() | {"digest": self._hash.hexdigest()}
        write_json(self.folder / "meta.json", stored)
        return meta


@contextmanager
def dataset_writer(folder: Path) -> Iterator[DatasetWriter]:
    """Yield a writer. A failure inside the block leaves whatever was at `folder` untouched."""
    if not _may_replace(folder):
        raise UserError(f"{folder} exists and is not just a dataset. Choose another folder.")
    with new_folder(folder) as scratch:
        writer = DatasetWriter(scratch)
        with writer.file:
            yield writer


def _may_replace(folder: Path) -> bool:
    if not folder.exists():
        return True
    return folder.is_dir() and all(path.name in OWN_FILES for path in folder.iterdir())


def _as_csv(table: pd.DataFrame) -> bytes:
    text: str = table.to_csv(index=False, lineterminator="\n")
    return text.encode(errors="replace")


def _digested_part(meta: Meta) -> bytes:
    """Return the part of the metadata that can change what a run computes."""
    left_out = {"digest", "caveats", "fingerprint", "format"}
    if meta.white is None:  # datasets stored before this field existed keep their digests
        left_out.add("white")
    return json.dumps(meta.model_dump(exclude=left_out), sort_keys=True).encode()


def _content_digest(folder: Path, images: np.ndarray, meta: Meta) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(images).data)
    table = (folder / "index.csv").read_bytes().replace(b"\r\n", b"\n")
    digest.update(table + _digested_part(meta))
    return digest.hexdigest()


def _representative(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows whose attributes show how common each is. Doubted images were hand-picked."""
    known = rows[rows["attribute"] != UNKNOWN]
    return known[known["asked"] != "doubted"] if "asked" in known else known


def _attribute_shares(rows: pd.DataFrame, meta: Meta) -> np.ndarray:
    """Return each attribute's share of each class, as classes x attributes."""
    known = _representative(rows)
    counts = np.zeros((len(meta.classes), len(meta.attributes)))
    np.add.at(counts, (known["label"], known["attribute"]), 1)
    class_sizes = counts.sum(axis=1, keepdims=True)
    return np.asarray(counts / class_sizes.clip(min=1))


def _most_enriched(index: pd.DataFrame, meta: Meta) -> list[int]:
    """Return, for each class, the attribute most over-represented in its training images.

    Without those, validation images tell if they are clearly skewed. Otherwise nothing does.
    """
    known = _representative(index)
    has_training = (known["split"] == "train").any()
    telling_split = "train" if has_training else "val"
    rows = known[known["split"] == telling_split]
    shares = _attribute_shares(rows, meta)
    excess = shares - shares.mean(axis=0)

    if not has_training:
        class_sizes = np.bincount(rows["label"], minlength=len(meta.classes))
        three_standard_errors = 1.5 / np.sqrt(class_sizes.clip(min=1))
        is_by_chance = excess.max(axis=1) < three_standard_errors.clip(min=0.1)
        if is_by_chance.all():
            return []
    return [int(attribute) for attribute in excess.argmax(axis=1)]


def _check_images(shape: tuple[int, ...], dtype: np.dtype, count: int) -> None:
    is_square = len(shape) == 4 and shape[2] == shape[3]
    if not is_square or dtype != np.uint8 or shape[0] != count:
        raise ValueError(f"expected {count} square uint8 images, N x C x H x W, not {shape}")


def _check_index(index: pd.DataFrame, meta: Meta) -> None:
    has_columns = "split" in index and "label" in index
    if not has_columns or not index["split"].isin(SPLITS).all():
        raise ValueError("the index needs a label, and a split of train, val or test, in each row")

    names_by_column = {"label": meta.classes, "env": meta.envs, "attribute": meta.attributes}
    for column, names in names_by_column.items():
        lowest = UNKNOWN if column == "attribute" else 0
        if column in index and not index[column].isin(range(lowest, len(names))).all():
            raise ValueError(
                f"'{column}' must number the {len(names)} names in the metadata, from 0"
            )

    reasons = (NOT_ASKED, *REASONS_FOR_ASKING)
    if "asked" in index and not index["asked"].isin(reasons).all():
        raise ValueError(f"'asked' must be one of {', '.join(reasons)} in each row")
