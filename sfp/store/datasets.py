"""The dataset folder: images.npy, index.csv and meta.json, and files.csv if it came from files."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from sfp.core.errors import UserError, unknown
from sfp.core.files import is_intact, new_folder, read_json, write_json
from sfp.specs.base import validated
from sfp.store.freshness import DATASET_FILES as FILES

FORMAT = 1
SPLITS = ("train", "val", "test")
UNKNOWN = -1  # an attribute that nobody labelled
USUAL = 0.45  # an attribute with this share of a class is no exception in it


class Meta(BaseModel):
    format: int = FORMAT
    classes: list[str]
    envs: list[str] = []
    attributes: list[str] = []
    aligned: list[int] = []  # for each class, the attribute that the shortcut pairs it with
    fit: Literal["squash", "crop"] = "squash"  # how a source image was made square
    crop: float = 1.0  # the central share of each side that evaluation sees
    input_size: int | None = None  # if the network sees another size than the stored one
    augment: Literal["none", "crop", "domainbed"] = "none"
    white: int | None = None  # in 16-bit files, if it is not 65535
    caveats: list[str] = []  # stamped on every figure drawn from this data
    fingerprint: str = ""  # of the raw files that a built-in dataset was made from
    digest: str = ""


@dataclass(frozen=True)
class Dataset:
    """`images` is uint8, N x C x H x W and memory-mapped; `index` has a row for each image."""

    folder: Path
    images: np.ndarray
    index: pd.DataFrame
    meta: Meta

    def rows(self, split: str) -> np.ndarray:
        return self._rows.get(split, np.zeros(0, np.int64)).copy()

    @cached_property
    def _rows(self) -> dict[Any, Any]:
        return self.index.groupby("split").indices

    def column(self, name: str) -> np.ndarray:
        return self.index[name].to_numpy(dtype=np.int64, copy=True)

    def paths(self) -> np.ndarray | None:
        """Each row's file, as its source named it."""
        return self.file_column("path")

    def file_column(self, name: str) -> np.ndarray | None:
        """Each row's `path` or `subject`, if the source had them."""
        path = self.folder / "files.csv"
        if not path.exists():
            return None
        with suppress(ValueError):
            table = pd.read_csv(path, dtype=str, keep_default_na=False)
            if len(table) == len(self.index) and "path" in table:
                return np.asarray(table[name]) if name in table else None
        raise UserError(f"{path} is damaged. Delete its folder to rebuild it.")

    def ood_cells(self) -> np.ndarray:
        """Classes x attributes: whether the attribute is neither the class's pair nor usual in it.

        Dark hair is paired with men in CelebA, but half of the dark-haired are women.
        """
        within = _attribute_shares(self.index.iloc[self.rows("train")], self.meta)
        is_paired = np.arange(within.shape[1]) == np.array(self.meta.aligned)[:, None]
        return np.asarray(~is_paired & (within < USUAL))

    def has_side(self) -> np.ndarray:
        return self.has_attribute() & bool(self.meta.aligned)

    def has_attribute(self) -> np.ndarray:
        known = "attribute" in self.index
        return self.column("attribute") != UNKNOWN if known else np.zeros(len(self.index), bool)

    def is_ood(self) -> np.ndarray:
        """For each row. One whose attribute is unknown is on neither side."""
        if not self.meta.aligned:
            return np.zeros(len(self.index), bool)
        cells = self.ood_cells()[self.column("label"), self.column("attribute")]
        return np.asarray(cells & self.has_attribute())

    def copy(self) -> "Dataset":
        """One that a run may change without another's seeing it. The images are read-only."""
        return replace(self, index=self.index.copy(), meta=self.meta.model_copy(deep=True))

    def holding_out(self, env: str | None) -> "Dataset":
        """Leave one domain out: all of it is the test split, and none of it is seen before."""
        if env is None:
            return self
        if env not in self.meta.envs:
            raise UserError(f"holdout in {self.folder}: {unknown('env', env, self.meta.envs)}")
        split = self.index["split"].replace("test", "unused")
        split = split.mask(self.index["env"] == self.meta.envs.index(env), "test")
        return replace(self, index=self.index.assign(split=split))


def load_dataset(folder: str | Path) -> Dataset:
    """Open a dataset folder without reading its images into memory."""
    folder = Path(folder)
    for name in FILES:
        if not (folder / name).is_file():
            raise UserError(f"{folder} is not a dataset: it has no {name}. Make one with sfp pack.")
    meta = validated(Meta, read_json(folder / "meta.json", FORMAT), str(folder / "meta.json"))
    try:
        images = np.load(folder / "images.npy", mmap_mode="r", allow_pickle=False)
        index = pd.read_csv(folder / "index.csv")
        _check(images.shape, images.dtype, index, meta)
        compute = partial(_content_digest, folder, images, meta)
        if not is_intact(folder, FILES, meta.digest, compute):
            raise ValueError("its files have changed since it was written")
    except (ValueError, EOFError) as error:
        raise UserError(f"{folder} is damaged: {error}. Delete it to rebuild it.") from None
    return Dataset(folder, images, index, meta)


def write_dataset(
    folder: str | Path, images: Iterable[np.ndarray], index: pd.DataFrame, meta: Meta
) -> None:
    """Store uint8 C x H x W images, one for each row of `index`."""
    with dataset_writer(Path(folder)) as writer:
        for image in images:
            writer.add(image)
        writer.finish(index, meta)


class DatasetWriter:
    """Streams images to disk, so that memory does not grow with their number."""

    HEADER = 128  # NumPy pads the header to this length, whatever the number of images

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = (folder / "images.npy").open("wb")
        self.restart()

    def restart(self) -> None:
        self.file.seek(self.HEADER)
        self.file.truncate()
        self._hash = hashlib.sha256()
        self._count = 0
        self._shape: tuple[int, ...] = ()

    def add(self, image: np.ndarray) -> None:
        self._shape = self._shape or image.shape
        if image.dtype != np.uint8 or image.shape != self._shape:
            raise UserError(f"image {self._count} must be uint8 with shape {self._shape}")
        pixels = image.tobytes()
        self.file.write(pixels)
        self._hash.update(pixels)
        self._count += 1

    def finish(self, index: pd.DataFrame, meta: Meta) -> Meta:
        shape = (self._count, *self._shape)
        if "path" in index:
            paths = index.filter(["path", "subject"]).to_csv(index=False, lineterminator="\n")
            (self.folder / "files.csv").write_bytes(paths.encode(errors="replace"))
        index = index[[name for name in ("split", "label", "env", "attribute") if name in index]]
        try:
            _check(shape, np.dtype(np.uint8), index, meta)
        except ValueError as error:
            raise UserError(f"cannot write the dataset: {error}") from None
        self.file.seek(0)
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self.file, header)
        if "attribute" in index and not meta.aligned:
            meta = meta.model_copy(update={"aligned": _most_enriched(index, meta)})
        table = index.to_csv(index=False, lineterminator="\n").encode()
        (self.folder / "index.csv").write_bytes(table)
        self._hash.update(table + _described(meta))
        stored = meta.model_dump() | {"digest": self._hash.hexdigest()}
        write_json(self.folder / "meta.json", stored)
        return meta


@contextmanager
def dataset_writer(folder: Path) -> Iterator[DatasetWriter]:
    """A failure inside the block leaves whatever was at `folder` untouched."""
    ours = {"images.npy", "index.csv", "meta.json", "files.csv", "sources.json"}
    ours |= {".snakemake_timestamp", ".verified", ".sources.verified"}
    if folder.is_file() or (folder.exists() and {path.name for path in folder.iterdir()} - ours):
        raise UserError(f"{folder} exists and is not just a dataset. Choose another folder.")
    with new_folder(folder) as scratch:
        writer = DatasetWriter(scratch)
        with writer.file:
            yield writer


def _described(meta: Meta) -> bytes:
    later = {"white"} if meta.white is None else set()  # so that earlier digests stand
    values = meta.model_dump(exclude={"digest", "caveats", "fingerprint", "format", *later})
    return json.dumps(values, sort_keys=True).encode()


def _content_digest(folder: Path, images: np.ndarray, meta: Meta) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(images).data)
    digest.update((folder / "index.csv").read_bytes().replace(b"\r\n", b"\n") + _described(meta))
    return digest.hexdigest()


def count_caveats(name: str, found: Sequence[Any], published: Sequence[Any]) -> list[str]:
    """The caveat for data that are not the dataset whose name they carry."""
    if list(found) == list(published):
        return []
    print(f"warning: {name} has the counts {list(found)}; published: {list(published)}.")
    print("After mending the raw data, rebuild with: snakemake STUDY --forcerun fetch", flush=True)
    return [f"Miniature or altered data, not the published {name}"]


def _attribute_shares(rows: pd.DataFrame, meta: Meta) -> np.ndarray:
    """Within each class."""
    known = rows[rows["attribute"] != UNKNOWN]
    counts = np.zeros((len(meta.classes), len(meta.attributes)))
    np.add.at(counts, (known["label"], known["attribute"]), 1)
    return np.asarray(counts / counts.sum(1, keepdims=True).clip(1))


def _most_enriched(index: pd.DataFrame, meta: Meta) -> list[int]:
    """For each class, the attribute most over-represented in its training images.

    Without those, validation images tell if they are clearly skewed; otherwise nothing does.
    """
    known = index[index["attribute"] != UNKNOWN]
    has_training = (known["split"] == "train").any()
    rows = known[known["split"] == ("train" if has_training else "val")]
    within = _attribute_shares(rows, meta)
    excess = within - within.mean(0)
    # Three standard errors of a share.
    chance = 1.5 / np.bincount(rows["label"], minlength=len(within)).clip(1) ** 0.5
    if not has_training and (excess.max(1) < chance.clip(0.1)).all():
        return []
    return [int(best) for best in excess.argmax(1)]


def _check(shape: tuple[int, ...], dtype: np.dtype, index: pd.DataFrame, meta: Meta) -> None:
    if len(shape) != 4 or dtype != np.uint8 or shape[0] != len(index) or shape[2] != shape[3]:
        raise ValueError(f"expected {len(index)} square uint8 images, N x C x H x W, not {shape}")
    if not {"split", "label"} <= set(index) or not index["split"].isin(SPLITS).all():
        raise ValueError("the index needs a label, and a split of train, val or test, in each row")
    named = {"label": meta.classes, "env": meta.envs, "attribute": meta.attributes}
    for name, names in named.items():
        numbers = range(UNKNOWN if name == "attribute" else 0, len(names))
        if name in index and not index[name].isin(numbers).all():
            raise ValueError(f"'{name}' must number the {len(names)} names in the metadata, from 0")
