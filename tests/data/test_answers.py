"""`sfp pack --answers`: a file that people fill in, and that never describes a test image."""

import numpy as np
import pytest

from sfp import UserError, load_dataset
from sfp.data.packing.answers import read_answers
from sfp.data.packing.holding import split_as_packed
from sfp.data.packing.pack import pack
from sfp.data.packing.reading import Labelled
from sfp.data.packing.source import read_source
from tests.miniatures import picture, save

PATHS = [f"{kind}/{number}.jpg" for kind in ("duck", "wren") for number in range(20)]
ANSWERS = (
    "path,attribute,asked\n"
    "duck/0.jpg,open water,random\n"
    "duck/1.jpg,open water,random\n"
    "duck/2.jpg,land,doubted\n"
    "wren/0.jpg,land,random\n"
    "wren/1.jpg,,random\n"
)


@pytest.fixture
def source(tmp_path):
    files = {path: picture(number) for number, path in enumerate(PATHS)}
    return Labelled(save(files, tmp_path / "raw"))


def written(source, text):
    file = source.path.parent / "answers.csv"
    file.write_bytes(text.encode() if isinstance(text, str) else text)
    return file


def read(source, text):
    """Return the attribute and the reason of each image that was asked about."""
    reading = read_source(source)
    answers = read_answers(written(source, text), reading).set_axis(reading.images["written"])
    asked = answers[answers["asked"] != "no"]
    return {path: tuple(row) for path, row in asked.iterrows()}


def packed(source, text=None, seed=0):
    out = source.path.parent / "out"
    pack(source, out, 8, seed, answers=written(source, text) if text else None)
    return load_dataset(out)


def test_answers_are_matched_to_their_images(source):
    assert read(source, ANSWERS) == {
        "duck/0.jpg": ("open water", "random"),
        "duck/1.jpg": ("open water", "random"),
        "duck/2.jpg": ("land", "doubted"),
        "wren/0.jpg": ("land", "random"),
        "wren/1.jpg": ("", "random"),
    }


SAVED_ANOTHER_WAY = {
    "by Excel": ANSWERS.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
    "as Unicode text": ANSWERS.replace(",", "\t").encode("utf-16"),
    "in capitals": ANSWERS.replace("1.jpg,open water,random", "1.JPG,Open Water,Random"),
    "with spaces": ANSWERS.replace("1.jpg,open water", "1.jpg , open  water "),
    "with backslashes": ANSWERS.replace("/", "\\"),
    "with longer paths": ANSWERS.replace("duck/", "raw/duck/"),
    "in words": ANSWERS.replace("1.jpg,,", "1.jpg,Cannot tell,"),
    "with a line twice": ANSWERS + "duck/2.jpg,land,doubted\n",
}


@pytest.mark.parametrize("way", SAVED_ANOTHER_WAY)
def test_a_file_saved_another_way_gives_the_same_answers(source, way):
    assert read(source, SAVED_ANOTHER_WAY[way]) == read(source, ANSWERS)


def test_a_hand_made_file_need_not_say_why_it_asked(source):
    assert read(source, "path,attribute\nduck/3.jpg,land") == {"duck/3.jpg": ("land", "unstated")}


MANY_WATERS = "path,attribute\n" + "".join(f"duck/{number}.jpg,water\n" for number in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANY_WATERS + "wren/0.jpg,watre", "line 11: .*'watre'; did you mean 'water'"),
        ("path,attribute,choices\nduck/0.jpg,lnd,land|water", "line 2: .*did you mean 'land'"),
        (ANSWERS + "duck/99.jpg,land,random", "line 7: the source has no image 'duck/99.jpg'"),
        (ANSWERS + "5.jpg,land,random", "line 7: '5.jpg' could be any of duck/5.jpg, wren/5.jpg"),
        (ANSWERS + "duck/0.jpg,land,random", "lines 2 and 7 give one image two answers"),
        (ANSWERS.replace("doubted", "dobted"), "line 4, column 'asked'.*'doubted'"),
        ("path,attribute\nduck/0.jpg,", "has no answers"),
        ("path,place\nduck/0.jpg,land", "no header with the columns path and attribute"),
    ],
)
def test_a_mistake_is_named_with_its_line(source, text, message):
    with pytest.raises(UserError, match=message):
        read(source, text)


def test_listed_choices_allow_a_rare_value_that_is_like_a_common_one(source):
    text = MANY_WATERS.replace("attribute", "attribute,choices") + "wren/0.jpg,wader,water|wader"
    assert read(source, text)["wren/0.jpg"] == ("wader", "unstated")


def test_the_dataset_keeps_the_answers_and_why_they_were_asked(source):
    data = packed(source, ANSWERS)
    rows = [list(data.paths()).index(path) for path in ("duck/0.jpg", "duck/2.jpg", "wren/1.jpg")]
    assert data.meta.attributes == ["land", "open water"]
    assert list(data.column("attribute")[rows]) == [1, 0, -1]
    assert list(data.asked()[rows]) == ["random", "doubted", "random"]
    assert data.has_attribute().sum() == 4
    assert data.meta.aligned == [1, 0]
    assert packed(source).asked() is None


@pytest.mark.parametrize("seed", [0, 1])
def test_the_split_can_be_foreseen_and_answers_leave_it_alone(source, seed):
    reading = read_source(source)
    foreseen = split_as_packed(source, reading, seed)["split"]
    questions = reading.images["written"][foreseen == "train"][::3]
    text = "path,attribute\n" + "".join(f"{path},land\n" for path in questions)
    assert list(packed(source, text, seed).index["split"]) == list(foreseen)


def test_an_answered_image_is_never_drawn_for_the_test(source):
    plain = packed(source)
    tested = plain.paths()[plain.rows("test")]
    data = packed(source, f"path,attribute\n{tested[0]},land")
    assert list(data.paths()[data.rows("test")]) == list(tested[1:])
    assert not data.has_attribute()[data.rows("test")].any()

    with pytest.raises(UserError, match="too few for a test"):
        packed(source, "path,attribute\n" + "".join(f"{path},land\n" for path in PATHS))


def test_a_sources_own_test_attributes_stay_and_cannot_be_answered(source):
    lines = ["path,label,split,attribute"]
    for number, path in enumerate(PATHS):
        cells = "test,Land" if number % 20 >= 15 else "train,"
        lines.append(f"{path},{path[:4]},{cells}")
    (source.path / "list.csv").write_text("\n".join(lines))
    manifest = Labelled(source.path / "list.csv")

    data = packed(manifest, ANSWERS)
    assert data.meta.attributes == ["Land", "open water"]
    assert data.has_attribute().sum() == 10 + 4
    with pytest.raises(UserError, match=r"line 7: 'duck/19\.jpg' is a test image"):
        packed(manifest, ANSWERS + "duck/19.jpg,land,random")


def test_a_held_out_domain_loses_its_answers(tmp_path):
    paths = [f"{domain}/{path}" for domain in ("art", "photo") for path in PATHS]
    files = {path: picture(number) for number, path in enumerate(paths)}
    source = Labelled(save(files, tmp_path / "raw"))
    data = packed(source, "path,attribute\nart/duck/0.jpg,land\nphoto/duck/0.jpg,water")
    view = data.holding_out("art")
    assert list(view.paths()[view.has_attribute()]) == ["photo/duck/0.jpg"]
    assert np.array_equal(view.asked() != "no", view.has_attribute())
