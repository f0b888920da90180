"""What `sfp pack` makes of ordinary sources, and whether its advice works when followed."""

import io
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sfp
from sfp.report.groupings import group_names
from tests.helpers import small_spec
from tests.miniatures import picture

KINDS = ("moss", "reed")


def numbered(count):
    return [f"{n}.jpg" for n in range(count)]


def test_splits_without_class_folders_are_refused_and_the_advice_works(pack):
    paths = [
        f"{part}/{kind}_{n}.jpg"
        for part in ("train", "test")
        for kind in ("diving", "pole vault")
        for n in range(4)
    ]
    with pytest.raises(SystemExit, match=r"no class folders.*--labels-from-names"):
        pack([*paths, "assets/teaser.png"])
    data, said = pack([], "--labels-from-names")
    assert data.meta.classes == ["diving", "pole vault"] and len(data.rows("test")) == 8
    assert "assets/teaser.png" in said


@pytest.mark.parametrize("layout", ["{split}/{kind}", "seg_{split}/{kind}", "art/{split}/{kind}"])
@pytest.mark.parametrize("listed", [False, True])
def test_the_users_test_images_are_never_trained_on(pack, layout, listed):
    rows = [
        (f"{layout.format(split=split, kind=kind)}/{n}.jpg", kind)
        for split in ("training_set", "TestSet")
        for kind in KINDS
        for n in range(5)
    ]
    manifest = ["path,label", *map(",".join, rows)] if listed else None
    data, _ = pack([path for path, _ in rows], manifest=manifest)
    assert ["TestSet" in path for path in data.paths()] == list(data.index["split"] == "test")
    assert not data.meta.envs


def test_a_class_called_train_is_a_class(pack):
    data, _ = pack([f"{kind}/{n}.jpg" for kind in ("car", "train") for n in range(4)])
    assert data.meta.classes == ["car", "train"]


def test_no_test_class_in_training_is_refused(pack):
    with pytest.raises(SystemExit, match="no test class has a training image"):
        pack([f"{cell}/{n}.jpg" for cell in ("train/a", "train/b", "test/c") for n in range(3)])


@pytest.mark.parametrize("prefix", ["", "/elsewhere/data/"])
def test_the_advised_root_works_and_no_given_flag_is_advised(pack, prefix):
    manifest = ["path,label", *(f"{prefix}{n}.jpg,{KINDS[n % 2]}" for n in range(8))]
    with pytest.raises(SystemExit, match="no image was found") as caught:
        pack([f"my photos/{name}" for name in numbered(8)], "--skip-bad-images", manifest=manifest)
    assert "--skip-bad-images" not in str(caught.value)
    advice = shlex.split(re.search(r"--root .*", str(caught.value))[0])
    assert len(pack([], *advice, manifest=manifest)[0].images) == 8


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_a_list_with_no_header(pack, separator):
    paths = [f"a b/{n}.jpg" for n in range(8)]
    data, _ = pack(paths, manifest=[f"{path}{separator}{n % 2}" for n, path in enumerate(paths)])
    assert data.meta.classes == ["0", "1"] and list(data.column("label")) == [0, 1] * 4


def test_a_hugging_face_folder(pack):
    lines = "\n".join(f'{{"file_name": "{n}.jpg", "label": {n % 2}}}' for n in range(6))
    files = {f"{split}/{n}.jpg": picture(n) for split in ("train", "test") for n in range(6)}
    data, _ = pack(files | {f"{split}/metadata.jsonl": lines for split in ("train", "test")})
    assert data.meta.classes == ["0", "1"] and len(data.rows("test")) == 6


def encoded(image, kind):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_ten_bits_in_sixteen_share_one_range(pack):
    files = {
        f"{KINDS[n % 2]}/{n}.tif": encoded(Image.new("I;16", (8, 8), level), "TIFF")
        for n, level in enumerate((341, 682, 1023, 0))
    }
    data, said = pack(files)
    assert sorted(data.images[:, 0, 0, 0]) == [0, 85, 170, 255] and "reach only 1023" in said


def test_rarer_formats_are_read_and_other_files_are_named(pack):
    grey = Image.new("RGB", (16, 16), (90, 90, 90))
    kinds = {"heic": "HEIF", "heif": "HEIF", "jp2": "JPEG2000", "mpo": "JPEG"}
    files = {
        f"{KINDS[n % 2]}/a.{suffix}": encoded(grey, kinds[suffix]) for n, suffix in enumerate(kinds)
    }
    data, said = pack(files | {"moss/scan.dcm": b""})
    assert np.abs(data.images.astype(int) - 90).max() < 3 and len(data.images) == 4
    assert "moss/scan.dcm" in said


@pytest.mark.parametrize(
    ("labels", "attribute", "words"),
    [
        (["1", "01"], "a", "1 and 01 are kept apart"),
        (["NA", "moss"], "a", "'NA' counts as a label"),
        (["moss", "moss|reed"], "a", "several labels"),
        (KINDS, "{}.5", "looks continuous"),
    ],
)
def test_doubtful_names_get_a_caveat(pack, labels, attribute, words):
    manifest = [
        "path,label,attribute,note",
        *(f"{n}.jpg,{labels[n % 2]},{attribute.format(n)},x" for n in range(12)),
    ]
    data, said = pack(numbered(12), manifest=manifest)
    assert re.search(words, data.meta.caveats[0]) and f"warning: {data.meta.caveats[0]}" in said
    assert "columns ignored: note" in said


@pytest.mark.parametrize("blank", ["", "unknown", "NA"])
@pytest.mark.parametrize("skewed", [True, False])
def test_attributes_known_only_for_held_out_images(pack, tmp_path, blank, skewed):
    rows = [("train", n % 2, None) for n in range(8)] + [
        ("test", n % 2, n // 2 % 2) for n in range(8)
    ]
    rows += [("val", n % 2, 1 - n % 2 if skewed else n // 2 % 2) for n in range(40)]
    manifest = ["path,split,label,attribute"]
    manifest += [
        f"{n}.jpg,{s},{KINDS[y]},{blank if a is None else 'xy'[a]}"
        for n, (s, y, a) in enumerate(rows)
    ]
    data, _ = pack(numbered(len(rows)), manifest=manifest)
    assert data.meta.attributes == ["x", "y"] and data.meta.aligned == ([1, 0] if skewed else [])
    if not skewed:
        data, _ = pack([], "--aligned", "moss=y", "reed=x", manifest=manifest)
    test = data.index.iloc[data.rows("test")]
    assert list(group_names(test, data, "side") == "OOD") == list(
        test["label"] == test["attribute"]
    )
    with pytest.raises(sfp.UserError, match="needs the attribute of every train image"):
        sfp.train_spec(small_spec("dense", "dro"), data.folder, tmp_path)
    run = sfp.train_spec(small_spec(selection="val_worst_group"), data.folder, tmp_path)
    assert run.provenance["score"] is not None


def test_a_usual_attribute_is_not_ood(tmp_path):
    """CelebA's shares: only blond men are the exception."""
    cells = np.repeat(range(4), [44, 41, 14, 1])
    index = pd.DataFrame({"split": "train", "label": cells // 2, "attribute": cells % 2})
    meta = sfp.Meta(classes=["dark", "blond"], attributes=["female", "male"])
    sfp.write_dataset(tmp_path / "d", np.zeros((100, 1, 2, 2), np.uint8), index, meta)
    assert list(sfp.load_dataset(tmp_path / "d").is_ood()) == list(cells == 3)


def test_an_edited_dataset_is_refused(pack):
    data, _ = pack([f"{KINDS[n % 2]}/{n}.jpg" for n in range(8)])
    index = data.folder / "index.csv"
    index.write_text(index.read_text().replace("train,0", "train,1", 1))
    with pytest.raises(sfp.UserError, match="changed since it was written"):
        sfp.load_dataset(data.folder)


def test_a_level_with_one_name_is_neither_a_class_nor_a_domain(pack):
    splits = ("train", "test")
    data, _ = pack([f"{split}/n0{n % 2}/images/{n}.jpg" for split in splits for n in range(8)])
    assert data.meta.classes == ["n00", "n01"]
    assert not data.meta.envs
