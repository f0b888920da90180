"""Parquet, .npz, tar and WebDataset, on files that their own libraries wrote."""

import gzip
import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sfp.data.packing.reading import Labelled
from sfp.data.packing.source import read_source
from tests.helpers import sfp_says
from tests.miniatures import picture, save

PIXELS = np.random.RandomState(0).randint(256, size=(20, 8, 8, 3), dtype=np.uint8)
LABELS = np.arange(20) % 2
ROWS = {"train": slice(0, 12), "validation": slice(12, 16), "test": slice(16, 20)}
SPLIT = ["train"] * 12 + ["val"] * 4 + ["test"] * 4


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def originals(data):
    """Return the row of PIXELS that each of the dataset's images is, to the last bit."""
    rows = {image.transpose(2, 0, 1).tobytes(): row for row, image in enumerate(PIXELS)}
    return np.array([rows[image.tobytes()] for image in data.images])


def assert_is_whole(data, classes=("0", "1")):
    """Check that each image came through with its own label and split."""
    rows = originals(data)
    assert sorted(rows) == list(range(20))
    assert [data.meta.classes[n] for n in data.column("label")] == [
        classes[n] for n in LABELS[rows]
    ]
    assert list(data.index["split"]) == [SPLIT[row] for row in rows]


def write_parquet(path, rows, labels=None, **columns):
    """Write with Hugging Face's own library. Its class names are not in alphabetical order."""
    datasets = pytest.importorskip("datasets")
    images = [{"bytes": png(pixels), "path": None} for pixels in PIXELS[rows]]
    table = {"image": images, "label": LABELS[rows] if labels is None else labels, **columns}
    dataset = datasets.Dataset.from_dict(table).cast_column("image", datasets.Image())
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["reed", "moss"]))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.to_parquet(path)


@pytest.mark.slow
class TestParquet:
    @pytest.mark.parametrize(
        "layout", ["data/{}-00000-of-00001.parquet", "default/{}/0000.parquet"]
    )
    def test_a_repository_keeps_its_class_names_and_splits(self, pack, layout):
        for split, rows in ROWS.items():
            write_parquet(f"raw/{layout.format(split)}", rows)
        data, said = pack({"README.md": "# Plants", "teaser.jpg": picture(0)})
        assert_is_whole(data, classes=("reed", "moss"))
        assert "README.md" in said

    def test_a_lone_training_file_is_split_by_its_subjects(self, pack):
        patients = [f"p{row % 10}" for row in range(20)]
        write_parquet("train.parquet", slice(20), patient_id=patients, place=[0] * 10 + [1] * 10)
        data, _ = pack([], "--attribute-column", "place", source="train.parquet")
        assert list(data.column("attribute")) == list(originals(data) // 10)
        assert data.index["split"].groupby(originals(data) % 10).nunique().max() == 1
        assert len(data.rows("test")) == 4

    def test_withheld_test_labels_are_named(self, pack):
        write_parquet("raw/train.parquet", slice(16))
        write_parquet("raw/test.parquet", slice(16, 20), labels=[-1] * 4)
        data, _ = pack([], *pack.advice(pack.refusal([]), "--split-map .*"))
        assert sorted(originals(data)) == list(range(16))
        assert len(data.rows("test")) == 2

    @pytest.mark.parametrize(
        ("names", "message"),
        [
            (["train-00000-of-00002"], "1 of the 2 files"),
            (["small/train", "large/train"], "several folders (large, small)"),
            (["train-0", "unlabeled-0"], "split 'unlabeled' is not train"),
        ],
    )
    def test_shards_that_make_no_one_dataset_are_refused(self, pack, names, message):
        for name in names:
            write_parquet(f"raw/{name}.parquet", slice(20))
        assert message in pack.refusal([])

    def test_a_second_column_of_images_needs_a_choice(self, pack):
        write_parquet("a.parquet", slice(20), mask=[png(PIXELS[0])] * 20, split=SPLIT)
        assert "image and mask" in pack.refusal([], source="a.parquet")
        data, _ = pack([], "--path-column", "image", source="a.parquet")
        assert_is_whole(data, classes=("reed", "moss"))

    def test_a_cut_file_is_named(self, pack):
        write_parquet("a.parquet", slice(20))
        Path("a.parquet").write_bytes(Path("a.parquet").read_bytes()[:-100])
        assert "a.parquet is not a whole Parquet file" in pack.refusal([], source="a.parquet")


def by_split(images_key, labels_key, images=PIXELS, labels=LABELS):
    arrays = {}
    for split, rows in ROWS.items():
        arrays[images_key.format(split)] = images[rows]
        arrays[labels_key.format(split)] = labels[rows]
    return arrays


ARRAYS = {
    "MedMNIST": by_split("{}_images", "{}_labels", labels=LABELS[:, None].astype(np.uint8)),
    "Keras": by_split("x_{}", "y_{}"),
    "channels first": by_split("X_{}", "Y_{}", images=PIXELS.transpose(0, 3, 1, 2).copy()),
    "one-hot": by_split("{}_x", "{}_y", labels=np.eye(2)[LABELS]),
    "one table": {"images": PIXELS, "labels": LABELS * 1.0, "split": np.array(SPLIT, "S")},
}


@pytest.mark.parametrize("layout", ARRAYS)
def test_arrays_come_through_whole(pack, layout):
    np.savez_compressed("a.npz", **ARRAYS[layout])
    data, _ = pack([], source="a.npz")
    assert_is_whole(data)


def test_grey_arrays_and_their_attributes(pack):
    np.savez("a.npz", images=PIXELS[..., 0], labels=LABELS, site=LABELS[::-1], names=["a", "b"])
    data, said = pack([], "--attribute-column", "site", source="a.npz")
    assert np.array_equal(data.images[:, 2], PIXELS[..., 0])
    assert np.array_equal(data.column("attribute"), LABELS[::-1])
    assert "left out: names" in said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": np.zeros((20, 8, 8, 8), np.uint8)}, "volumes"),
        ({"images": PIXELS / 255}, "float64, which has no standard range"),
        ({"images": np.asfortranarray(PIXELS)}, "Fortran"),
        ({"images": PIXELS.reshape(20, -1)}, "no array of images"),
        ({"masks": PIXELS}, "several arrays of images"),
        ({"labels": np.ones((20, 14), np.uint8)}, "no single 1"),
        ({"labels": LABELS[:19]}, "not one label for each"),
        ({"labels": LABELS.astype(object)}, "pickled objects, which are never loaded"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(pack, changes, message):
    np.savez("a.npz", **{"images": PIXELS, "labels": LABELS} | changes)
    assert message in pack.refusal([], source="a.npz")


def test_memory_does_not_hold_an_array(tmp_path):
    images = np.zeros((100, 256, 256, 3), np.uint8)
    np.savez_compressed(tmp_path / "a.npz", images=images, labels=np.arange(100) % 2)
    tracemalloc.start()
    read_source(Labelled(tmp_path / "a.npz"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.nbytes / 5


FOLDERS = {f"./plants/{SPLIT[n]}/{LABELS[n]}/{n}.png": png(PIXELS[n]) for n in range(20)}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_tar_of_folders_is_read_as_the_folders_are(pack, tmp_path, name):
    captions = {path.replace(".png", ".txt"): "a plant" for path in FOLDERS}
    save(FOLDERS | captions | {"./plants/._test": b"x"}, tmp_path / name)
    data, _ = pack([], source=name)
    assert_is_whole(data)
    assert data.meta == pack(FOLDERS)[0].meta


@pytest.mark.parametrize("length", [3 * 1024, 3 * 1024 + 600])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_tar_that_is_cut_even_between_files_is_refused(pack, tmp_path, length, compress):
    whole = save(FOLDERS, tmp_path / "a.tar").read_bytes()
    Path("a.tar").write_bytes(compress(whole[:length]))
    assert "not a whole archive" in pack.refusal([], source="a.tar")


def write_shard(path, rows, fields):
    """Write with WebDataset's own library. `fields(row)` gives all but a sample's image."""
    webdataset = pytest.importorskip("webdataset")
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "wb") as file, webdataset.TarWriter(file) as writer:
        for key, row in enumerate(range(20)[rows]):
            writer.write({"__key__": f"{key:04}", "png": PIXELS[row], **fields(row)})


def test_shards_are_split_by_their_names(pack):
    shards = {**ROWS, "train": slice(6), "train-1": slice(6, 12)}
    for name, rows in shards.items():
        name = name if "-" in name else f"{name}-0"
        write_shard(f"raw/plants1k-{name}.tar", rows, lambda row: {"cls": int(LABELS[row])})
    data, _ = pack([])
    assert_is_whole(data)


def test_one_shard_with_its_facts_in_json(pack):
    def fields(row):
        facts = {"label": int(LABELS[row]), "split": SPLIT[row], "scene": {"wet": row < 10}}
        return {"json": facts, "extra.pyd": {"a pickle": row}}

    write_shard("a.tar", slice(20), fields)
    data, said = pack([], "--attribute-column", "scene.wet", source="a.tar")
    assert_is_whole(data)
    assert list(data.column("attribute")) == list(originals(data) < 10)
    assert "no plain values: extra.pyd" in said


def test_a_sample_with_two_images_needs_a_choice(pack):
    def fields(row):
        return {"cls": int(LABELS[row]), "seg.png": PIXELS[0], "split.txt": SPLIT[row]}

    write_shard("a.tar", slice(20), fields)
    message = pack.refusal([], source="a.tar")
    data, _ = pack([], *pack.advice(message, "--path-column .*"), source="a.tar")
    assert_is_whole(data)


def test_a_sample_without_a_label_is_named(pack):
    write_shard("a.tar", slice(20), lambda row: {"cls": row % 2} if row != 7 else {})
    assert "a.tar, sample 0007: the label is empty" in pack.refusal([], source="a.tar")


@pytest.mark.parametrize(
    ("name", "advice"), [("a.h5", "image files"), ("a.7z", "Unpack"), ("a.pkl", "never loaded")]
)
def test_other_formats_are_told_what_to_become(pack, name, advice):
    assert advice in pack.refusal({name: b"\x00\x01"}, source=f"raw/{name}")


def test_a_model_is_scored_on_arrays(pack):
    np.savez("a.npz", images=PIXELS, labels=LABELS)
    rows = [f"images/{row:07},{LABELS[row] if row < 15 else 1 - LABELS[row]}" for row in range(20)]
    Path("answers.csv").write_text("\n".join(["path,predicted", *rows]))
    assert "75.0%" in sfp_says("evaluate", "answers.csv", "a.npz")
