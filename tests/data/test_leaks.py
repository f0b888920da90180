"""Under default settings, nothing that is tested on is trained on."""

import io

import numpy as np
import pytest
from PIL import Image

import sfp
from sfp.data.builders.bias import random_state, stratified_split
from sfp.data.packing.copies import picture_numbers, sketch_of
from sfp.store.holdout import withheld_rows
from tests.miniatures import picture

KINDS = ("moss", "reed")


def photograph(seed):
    return Image.open(io.BytesIO(picture(seed, (96, 96), "PNG")))


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def splits_by(data, key):
    """Return the splits of the images that share each value of `key(path)`."""
    keys = [key(path) for path in data.paths()]
    return data.index["split"].groupby(keys).agg(set)


def paths_tested(data):
    return set(data.paths()[data.rows("test")])


COPIES = {
    "renamed.png": lambda image: saved(image, "PNG"),
    "converted.bmp": lambda image: saved(image, "BMP"),
    "compressed.jpg": lambda image: saved(image, "JPEG", quality=70),
    "shrunk.png": lambda image: saved(image.resize((64, 48)), "PNG"),
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("top", ["", "train/"])
def test_copies_stay_in_one_split(pack, copy, top):
    files = {}
    for number in range(30):
        folder = f"{top}{KINDS[number % 2]}"
        files[f"{folder}/{number}-.png"] = saved(photograph(number), "PNG")
        files[f"{folder}/{number}-{copy}"] = COPIES[copy](photograph(number))
    if top:
        files |= {f"test/{kind}/{kind}-.jpg": picture(99) for kind in KINDS}
    data, _ = pack(files)
    assert all(len(splits) == 1 for splits in splits_by(data, lambda path: path.split("-")[0]))
    assert len(data.rows("val")) == 8


def test_a_source_without_copies_keeps_the_plain_draw(pack):
    data, _ = pack([f"{kind}/{number:02}.jpg" for kind in KINDS for number in range(20)])
    expected = stratified_split(np.repeat([0, 1], 20), 0.15, 0.15, random_state(0))
    assert list(data.index["split"]) == list(expected)


def test_images_that_all_look_alike_are_no_copies():
    """As in the inspection of parts, where each differs from the others by a speck."""
    parts = []
    for number in range(30):
        part = photograph(0).convert("RGB")
        part.putpixel((number, 40), (0, 0, 0))
        parts.append(sketch_of(part))
    assert list(picture_numbers([*parts, parts[3]])) == [*range(30), 3]


def listing(header, cell, count=40):
    """Return images, and their manifest with one more column."""
    paths = [f"{number}.jpg" for number in range(count)]
    rows = [f"{path},{KINDS[n // 4 % 2]},{cell(n)}" for n, path in enumerate(paths)]
    return paths, [f"path,label,{header}", *rows]


@pytest.mark.parametrize("header", ["patient_id", "PatientID", "Subject-No", "lesion_id", "video"])
def test_a_column_of_subjects_is_honoured(pack, header):
    paths, manifest = listing(header, lambda number: f"p{number // 4}")
    data, said = pack(paths, manifest=manifest)
    assert all(len(splits) == 1 for splits in splits_by(data, lambda path: int(path[:-4]) // 4))
    assert data.index["split"].nunique() == 3
    assert f"{header} as subject" in said


@pytest.mark.parametrize(
    ("header", "cell", "doubt"),
    [
        ("patient,lesion_id", lambda number: f"{number // 4},{number // 2}", "so may lesion_id"),
        ("patient", lambda number: number // 4 or "", "cells are empty"),
        ("study", lambda number: number % 2, "only 2 values"),
    ],
)
def test_a_doubtful_column_of_subjects_stops_the_command(pack, header, cell, doubt):
    paths, manifest = listing(header, cell)
    message = pack.refusal(paths, manifest=manifest)
    assert doubt in message
    assert "--subject-column" in message
    pack([], *pack.advice(message, r"--ignore-column \S+"), manifest=manifest)


@pytest.mark.parametrize(
    ("header", "usual", "held_out"),
    [("is_test", 0, 1), ("isTrain", True, False), ("test", "no", "yes"), ("is_training_img", 1, 0)],
)
def test_a_column_that_flags_the_split_stops_the_command(pack, header, usual, held_out):
    paths, manifest = listing(header, lambda number: usual if number < 32 else held_out)
    message = pack.refusal(paths, manifest=manifest)
    data, _ = pack([], *pack.advice(message, r"--split-column [^.]+"), manifest=manifest)
    assert paths_tested(data) == set(paths[32:])
    data, _ = pack([], "--ignore-column", header, manifest=manifest)
    assert paths_tested(data) != set(paths[32:])


@pytest.mark.parametrize(
    ("header", "values"),
    [("fold", "01234"), ("stage", ["train", "eval"]), ("part", ["val", "test"])],
)
def test_other_columns_that_may_be_a_split_stop_the_command(pack, header, values):
    paths, manifest = listing(header, lambda number: values[number % len(values)])
    assert f"--split-column {header}" in pack.refusal(paths, manifest=manifest)


def test_group_column_names_both_things_that_it_could_mean(pack, capsys):
    paths, manifest = listing("group", lambda number: number % 2)
    with pytest.raises(SystemExit):
        pack(paths, "--group-column", "group", manifest=manifest)
    complaint = capsys.readouterr().err
    assert "--attribute-column group" in complaint
    assert "--subject-column group" in complaint


def under(*folders):
    return [f"{folder}/{kind}/{n}.jpg" for folder in folders for kind in KINDS for n in range(4)]


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "folders",
    [
        ("a/x/train", "a/y/test", "b/x/train"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("1pct/train", "1pct/valid", "test"),
    ],
)
def test_a_split_is_found_at_any_depth(pack, folders, listed):
    paths = under(*folders)
    if listed:
        rows = [f"{path},{path.split('/')[-2]}" for path in paths]
        data, _ = pack(paths, manifest=["path,label", *rows])
    else:
        data, _ = pack(paths, "--labels-from-names", r".*/(?P<label>\w+)/\d+")
    assert paths_tested(data) == {path for path in paths if "test" in path}


def test_a_doubled_split_folder_is_no_domain(pack):
    data, _ = pack(under("seg_train/seg_train", "seg_test/seg_test"))
    assert not data.meta.envs
    assert len(data.rows("test")) == 8


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("folders", "unplaced"),
    [(("fit", "val", "test"), "fit"), (("train", "eval"), "eval"), (("art", "test_ood"), "art")],
)
def test_images_outside_the_split_folders_are_never_pooled(pack, folders, unplaced, listed):
    paths = under(*folders)
    manifest = ["path,label", *(f"{path},{path.split('/')[1]}" for path in paths)]
    message = pack.refusal(paths, manifest=manifest if listed else None)
    assert f"--split-map {unplaced}=train" in message


def test_align_and_conflict_beside_valid_and_test(pack):
    """The layout of the biased datasets of Lee et al. (2021): names are INDEX_LABEL_BIAS."""
    paths = [f"1pct/align/{n % 2}/{n}_{n % 2}_{n % 2}.jpg" for n in range(12)]
    paths += [f"1pct/conflict/{n % 2}/{n}_{n % 2}_{1 - n % 2}.jpg" for n in range(2)]
    paths += [
        f"{split}/{n}_{n % 2}_{n // 2}.jpg" for split in ("1pct/valid", "test") for n in range(4)
    ]
    pattern = ("--labels-from-names", r"\d+_(?P<label>\d)_(?P<attribute>\d)")
    message = pack.refusal(paths, *pattern)
    data, _ = pack([], *pattern, *pack.advice(message, r"--split-map [^(]+"))
    assert data.index["split"].value_counts().to_dict() == {"train": 14, "val": 4, "test": 4}
    assert data.meta.attributes == ["0", "1"]
    assert data.meta.aligned == [0, 1]


def test_a_folder_called_test_is_no_class(pack):
    paths = [f"{folder}/{number}.jpg" for folder in (*KINDS, "test") for number in range(8)]
    assert "name splits (test)" in pack.refusal(paths)
    data, _ = pack([], "--split-map", "test=skip")
    assert data.meta.classes == list(KINDS)
    assert len(data.rows("test")) == 2


@pytest.mark.parametrize(
    "classes", [("car", "test_tube", "train"), ("invalid", "valid"), ("bus", "bullet_train")]
)
@pytest.mark.parametrize("tops", [[""], ["train/", "test/"]])
def test_classes_that_only_sound_like_splits_are_classes(pack, classes, tops):
    data, _ = pack([f"{top}{name}/{n}.jpg" for top in tops for name in classes for n in range(4)])
    assert set(data.meta.classes) == set(classes)


def test_a_split_in_the_files_names_is_kept(pack):
    splits = ("train", "test")
    paths = [f"{kind}/{split}_{n}.jpg" for kind in KINDS for split in splits for n in range(4)]
    data, _ = pack(paths)
    assert paths_tested(data) == {path for path in paths if "test" in path}


def with_domains(pack, subject_of, content_of=lambda number: number):
    """Pack 60 images, which take turns in the domains A, B and C."""
    files = {f"{number}.jpg": picture(content_of(number)) for number in range(60)}
    rows = [f"{n}.jpg,{KINDS[n // 30]},{'ABC'[n % 3]},{subject_of(n)}" for n in range(60)]
    data, _ = pack(files, manifest=["path,label,env,subject", *rows])
    return data


def test_holdout_never_trains_on_a_test_subject(pack):
    data = with_domains(pack, lambda number: f"p{number // 3}" if number < 12 else number)
    view = data.holding_out("A")
    subjects = view.file_column("subject")
    seen = np.concatenate([view.rows("train"), view.rows("val")])
    assert len(view.rows("test")) == 20
    assert set(subjects[seen]).isdisjoint(subjects[view.rows("test")])
    assert list(withheld_rows(data.folder, "A")) == [
        row
        for row in range(60)
        if subjects[row][0] == "p" and data.index["split"][row] != "test" and data.index["env"][row]
    ]
    assert "not trained on" in view.meta.caveats[-1]


def test_holdout_never_trains_on_a_copy_of_a_test_image(pack):
    data = with_domains(pack, str, lambda number: number // 3 if number < 12 else number)
    view = data.holding_out("A")
    seen = {view.images[row].tobytes() for row in view.rows("train")}
    assert not any(view.images[row].tobytes() in seen for row in view.rows("test"))


def test_holdout_is_refused_when_every_subject_is_in_every_domain(pack):
    data = with_domains(pack, lambda number: number // 3)
    with pytest.raises(sfp.UserError, match="every training image of moss, reed shows a subject"):
        data.holding_out("A")


def test_holdout_withholds_nothing_when_subjects_keep_to_their_domains(pack):
    data = with_domains(pack, lambda number: f"{number % 3} {number // 6}")
    assert withheld_rows(data.folder, "A") == ()
    assert not data.holding_out("A").meta.caveats
