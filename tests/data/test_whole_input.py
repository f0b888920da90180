"""`sfp pack` uses all that it is given, or says what it cannot use and how to go on."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from tests.miniatures import picture, save, waterbirds

KINDS = ("moss", "reed")
PATHS = [f"{kind}/{kind}{number}.jpg" for kind in KINDS for number in range(8)]
PHOTOGRAPHS = {path: picture(number, (48, 48)) for number, path in enumerate(PATHS)}


@pytest.mark.parametrize("source", ["birds", "birds.zip", "birds.tar.gz"])
def test_a_table_beside_the_folders_is_used_when_its_columns_are_named(pack, tmp_path, source):
    save(waterbirds(), tmp_path / source)
    assert "metadata.csv" in pack.refusal([], source=source)
    data, _ = pack([], "--label-column", "y", "--attribute-column", "place", source=source)
    assert data.meta.classes == data.meta.attributes == ["0", "1"]
    assert list(data.index.value_counts()) == [2] * 12


def lines(template):
    return "\n".join(template.format(path=path, n=n, odd=n % 2) for n, path in enumerate(PATHS))


TABLES_THAT_SAY_MORE = {
    "labels.csv": "path,label\n" + lines("{path},{odd}"),
    "info/sites.tsv": ("file\tplace\n" + lines("{path}\t{odd}")).encode("utf-16"),
    "images.txt": lines("{n} {path}"),
    "meta/test.txt": lines("{path}").replace(".jpg", ""),
    "splits.json": '{"test": ["' + '", "'.join(PATHS) + '"]}',
    "labels.xlsx": b"PK\x03\x04",
    "LABELS.XLSX": b"PK\x03\x04",
}


@pytest.mark.parametrize("name", TABLES_THAT_SAY_MORE)
def test_a_table_that_may_say_more_than_the_folders_is_refused_by_name(pack, name):
    message = pack.refusal(PHOTOGRAPHS | {name: TABLES_THAT_SAY_MORE[name]})
    assert name in message
    data, _ = pack([], *pack.advice(message, r"--exclude .*"))
    assert data.meta.classes == list(KINDS)


HARMLESS = {
    "labels.csv": "path,label\n" + "\n".join(f"{path},{path[0]}" for path in PATHS),
    "LICENSE.txt": lines("{path} CC-BY by someone"),
    "files.txt": lines("{path}"),
    "classes.txt": "moss\nreed",
    "moss/moss0.txt": "a caption of moss0.jpg",
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_file_that_adds_nothing_changes_nothing(pack, name):
    alone, _ = pack(PHOTOGRAPHS)
    data, said = pack({name: HARMLESS[name]})
    assert data.meta == alone.meta
    assert name in said


def test_a_table_for_each_split_beside_one_folder_of_images(pack):
    files = {f"images/{number}.jpg": picture(number) for number in range(21)}
    for split, numbers in {"train": range(10), "test": range(10, 20)}.items():
        rows = [f"{number},{KINDS[number % 2]}" for number in numbers]
        files[f"{split}.csv"] = "\n".join(["id,label", *rows])
    data, said = pack(files)
    assert sorted(map(int, data.paths()[data.rows("test")])) == list(range(10, 20))
    assert "1 images that no table lists, such as images/20.jpg" in said


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        (["--label-column", "y"], "--label-column"),
        (["--subject-column", "patient"], "--subject-column"),
        (["--ignore-column", "fold"], "--ignore-column"),
        (["--root", "raw"], "--root"),
        (["--split-map", "extra=train"], "--split-map"),
        (["--exclude", "*.gif"], "--exclude"),
        (["--aligned", "moss=wet", "reed=dry"], "--aligned"),
        (["--labels-from-names", r"(\D+)(?P<atribute>\d)"], "did you mean 'attribute'"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_an_error(pack, options, flag):
    assert flag in pack.refusal(PHOTOGRAPHS, *options)


def test_a_seed_is_an_error_where_the_source_gives_the_whole_split(pack):
    splits = ("train", "val", "test")
    paths = [f"{split}/{kind}/{n}.jpg" for split in splits for kind in KINDS for n in range(2)]
    assert "--seed has no effect" in pack.refusal(paths, "--seed", 3)


def mask(seed, kind="PNG"):
    pixels = np.zeros((48, 48), np.uint8)
    pixels[8 : 20 + seed, 10:30] = 255
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("photograph_at", "mask_at"),
    [
        ("{kind}/{n}.jpg", "{kind}/{n}_mask.png"),
        ("{kind}/{n}.jpg", "{kind}/{n}_Segmentation.jpg"),
        ("{kind}/{n}.jpg", "{kind}/{n}.png"),
        ("{kind}/{n}_rgb.jpg", "{kind}/{n}_gt.png"),
        ("{kind}/images/{n}.jpg", "{kind}/masks/{n}.png"),
        ("images/{kind}/{n}.jpg", "segmentations/{kind}/{n}.jpg"),
    ],
)
def test_masks_are_refused_by_name_and_the_advice_leaves_them_out(pack, photograph_at, mask_at):
    files = {}
    for n in range(12):
        kind = KINDS[n % 2]
        files[photograph_at.format(kind=kind, n=n)] = picture(n, (48, 48))
        files[mask_at.format(kind=kind, n=n)] = mask(n, "JPEG" if "jpg" in mask_at else "PNG")
    message = pack.refusal(files)
    assert "12 of its images seem to be masks" in message
    data, _ = pack([], *pack.advice(message, r"--exclude '.*?'"))
    assert len(data.images) == 12
    assert data.meta.classes == list(KINDS)


def test_mask_can_be_a_class(pack):
    data, _ = pack([f"{kind}/{number}.jpg" for kind in ("mask", "no_mask") for number in range(4)])
    assert data.meta.classes == ["mask", "no_mask"]


def test_a_class_for_each_image_is_refused_and_the_advice_works(pack):
    paths = [f"cell{number}_{number % 2}.jpg" for number in range(12)]
    message = pack.refusal(paths, "--labels-from-names")
    assert "12 classes for 12 images" in message
    data, _ = pack([], "--labels-from-names", re.search(r"such as '(.*?)'", message)[1])
    assert data.meta.classes == ["0", "1"]


def test_a_class_for_each_number_that_every_split_repeats_is_refused(pack):
    paths = [f"{split}/{n}_{n % 2}.jpg" for split in ("train", "val", "test") for n in range(8)]
    assert "8 classes for 24 images" in pack.refusal(paths, "--labels-from-names")


@pytest.mark.parametrize("layout", ["{kind}/visit{s}", "{kind}/patient{s}", "subject_{s}/{kind}"])
def test_folders_of_subjects_are_no_classes_or_domains(pack, layout):
    folders = [layout.format(kind=KINDS[s % 2], s=s) for s in range(12)]
    message = pack.refusal([f"{folder}/{n}.jpg" for folder in folders for n in range(2)])
    data, _ = pack([], *pack.advice(message, r"--labels-from-names '.*'"))
    assert data.meta.classes == list(KINDS)
    assert len(set(data.file_column("subject"))) == 12


def test_a_pattern_can_add_an_attribute_to_the_folders_classes(pack):
    places = ("wet", "dry")
    paths = [f"{kind}/{n}-{places[n % 2]}.jpg" for kind in KINDS for n in range(6)]
    data, _ = pack(paths, "--labels-from-names", r"\d+-(?P<attribute>\w+)")
    assert data.meta.classes == list(KINDS)
    assert [data.meta.attributes[n] for n in data.column("attribute")] == list(places) * 6


@pytest.mark.parametrize(
    "line", ["TRAIN,{path},{odd}", "train {path} {odd}", "{path} {odd} train", "{n}\t{path}\t{odd}"]
)
def test_three_columns_need_a_header(pack, line):
    assert "Add a header" in pack.refusal(PHOTOGRAPHS, manifest=[lines(line)])


def test_labels_that_are_the_split_are_refused(pack):
    manifest = [f"{path} {('train', 'test')[n % 2]}" for n, path in enumerate(PATHS)]
    assert "name splits, not classes" in pack.refusal(PHOTOGRAPHS, manifest=manifest)
