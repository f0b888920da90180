"""Manifests as people save them, and image files in their many forms."""

import io
import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from sfp import UserError, load_dataset
from sfp.cli.commands import main
from sfp.data import images
from sfp.data.listing import File
from sfp.data.packing.pack import pack
from sfp.data.packing.reading import Labelled
from tests.miniatures import picture, save

ROWS = [
    (f"café photos/img {n}.jpg", ["NA", "007"][n % 2], ["train", "train", "val", "test"][n // 2])
    for n in range(8)
]
CLEAN = "path,label,split\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def folder(tmp_path):
    return save({row[0]: picture(n) for n, row in enumerate(ROWS)}, tmp_path / "raw")


def packed(folder, manifest, **options):
    (folder / "m.csv").write_bytes(manifest.encode() if isinstance(manifest, str) else manifest)
    pack(Labelled(folder / "m.csv", **options), folder.parent / "out", 8)
    return load_dataset(folder.parent / "out")


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "My pets, 2026\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "headers": CLEAN.replace("path,label,split", " Path , LABEL,Split "),
    "validation": CLEAN.replace(",val", ",validation"),
    "Val": CLEAN.replace(",val", ",Val"),
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "subset": CLEAN.replace("split", "Subset"),
    "training_set": CLEAN.replace(",train", ",training_set"),
    "spaces": CLEAN.replace(",", " "),
    "a note on two lines": CLEAN.replace("split\n", "split,note\n").replace(
        "2.jpg,NA,train", '2.jpg,NA,train,"a,\nb, c, d"'
    ),
    "no suffix": CLEAN.replace(".jpg", ""),
    "file_name": CLEAN.replace("path", "file_name"),
    "json lines": "\n".join(
        json.dumps(dict(zip(("file_name", "label", "split"), row, strict=True))) for row in ROWS
    ),
    "one-hot": CLEAN.replace("label", "007,NA")
    .replace(".jpg,NA", ".jpg,0,1")
    .replace(".jpg,007", ".jpg,1,0"),
    "an extra split": CLEAN + "more.jpg,NA,id_val\n",
    "reordered": "split,label,path\n" + "\n".join(",".join(row[::-1]) for row in ROWS[::-1]),
}


@pytest.mark.parametrize("name", SAME)
def test_a_manifest_saved_another_way_gives_the_same_dataset(folder, name):
    clean = packed(folder, CLEAN)
    assert clean.meta.classes == ["007", "NA"]
    assert clean.index["label"].tolist() == [1, 0] * 4
    assert packed(folder, SAME[name]).meta == clean.meta


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (
            CLEAN.replace("1.jpg,007", "1.jpg,").replace("2.jpg,NA", "2.jpg,"),
            "line 3: the label.*line 4: the label",
        ),
        (CLEAN.replace("img 1.jpg", "gone.jpg"), "line 3: .*gone.jpg: no such file"),
        (CLEAN + f"{ROWS[0][0]},NA,test\n", "line 2 and line 10: .* in two splits"),
        (CLEAN.replace("test", "tset"), "line 8: split 'tset'"),
        (CLEAN.replace("0.jpg,NA", "0.jpg,na"), "'na' .* 'NA'"),
        (CLEAN.replace("0.jpg,NA", "0.jpg,NA."), "'NA.' .* 'NA'"),
        (CLEAN.replace("label", "kind"), "no header with the columns path, label"),
        (
            CLEAN.replace("split\n", "split,note\n").replace("2.jpg,NA,train", '2.jpg,NA,train,"a'),
            "line 4: a double quote",
        ),
        (CLEAN.replace("007", "NA"), "only the class"),
        ("", "no header"),
    ],
)
def test_what_is_broken_gives_one_message_and_no_output(folder, manifest, message):
    with pytest.raises(UserError, match=f"(?s){message}"):
        packed(folder, manifest)
    assert [path.name for path in folder.parent.iterdir()] == ["raw"]


def test_a_cut_image_is_refused_unless_skipping_is_asked_for(folder):
    before = packed(folder, CLEAN).meta
    whole = picture(0, (200, 200))
    (folder / ROWS[0][0]).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(UserError, match=r"line 2: .*img 0\.jpg"):
        packed(folder, CLEAN)
    assert load_dataset(folder.parent / "out").meta == before
    assert len(packed(folder, CLEAN, skip_bad=True).images) == 7


def test_other_column_names_by_option(folder, tmp_path):
    (folder / "other.csv").write_text(CLEAN.replace("path,label", "File Name,kind"))
    options = ["--size", "8", "--path-column", "file name", "--label-column", "kind"]
    main(["pack", str(folder / "other.csv"), str(tmp_path / "other"), *options])
    assert load_dataset(tmp_path / "other").meta == packed(folder, CLEAN).meta


def test_folders_get_a_seeded_stratified_split(tmp_path):
    files = {f"top/{d}/{c}/{n}.jpg": picture(n) for d in "xy" for c in "ab" for n in range(20)}
    tree = save(files | {"top/x/a/.DS_Store": b"", "top/x/notes.txt": b""}, tmp_path / "tree")
    for name, seed in zip("abc", (0, 0, 1), strict=True):
        pack(Labelled(tree), tmp_path / name, 8, seed)
    first, again, other = (load_dataset(tmp_path / name).index for name in "abc")
    assert load_dataset(tmp_path / "a").meta.envs == ["x", "y"]
    assert first.groupby(["env", "label", "split"]).size().tolist() == [3, 14, 3] * 4
    assert first.equals(again) and not first.equals(other)


@pytest.mark.slow
def test_workers_change_nothing(tmp_path):
    tree = save({f"{n % 2}/{n}.jpg": picture(n) for n in range(260)}, tmp_path / "tree")
    for workers in (1, 2):
        pack(Labelled(tree, workers=workers), tmp_path / str(workers), 8)
    assert load_dataset(tmp_path / "1").meta == load_dataset(tmp_path / "2").meta


def test_a_folder_of_the_users_is_never_replaced(folder):
    (folder / "m.csv").write_text(CLEAN)
    with pytest.raises(UserError, match="Choose another folder"):
        pack(Labelled(folder / "m.csv"), folder, 8)
    assert (folder / ROWS[0][0]).exists()


def decoded(tmp_path, image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    (tmp_path / "image.jpg").write_bytes(buffer.getvalue())  # whatever it really is
    return images.load_square(File(tmp_path, "image.jpg"), 8)


@pytest.mark.parametrize(
    ("image", "kind", "color"),
    [
        (Image.new("L", (8, 8), 100), "PNG", [100] * 3),
        (Image.new("RGB", (8, 8), (255, 0, 51)).convert("P"), "GIF", [255, 0, 51]),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", [255] * 3),
        (Image.new("LA", (8, 8), (0, 0)), "PNG", [255] * 3),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "TIFF", [255, 0, 0]),
        (Image.new("I;16", (8, 8), 100 * 257), "PNG", [100] * 3),
    ],
)
def test_image_forms(tmp_path, image, kind, color):
    assert decoded(tmp_path, image, kind)[:, 4, 4].tolist() == color


def test_exif_rotation_is_applied(tmp_path):
    upright = Image.open(io.BytesIO(picture(0, (8, 8), "PNG")))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = decoded(tmp_path, upright.rotate(90), "PNG", exif=exif)
    assert np.array_equal(turned, decoded(tmp_path, upright, "PNG"))


def test_too_many_pixels_are_refused(tmp_path):
    with pytest.raises(UserError, match="more than 80,000,000 pixels"):
        decoded(tmp_path, Image.new("1", (9000, 9000)), "PNG")
