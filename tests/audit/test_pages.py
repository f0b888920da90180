"""The pages, in a real browser: by keyboard, and by touch at a phone's width."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import sfp
from sfp.audit.ask import ask
from sfp.audit.user_images import UserImages
from sfp.data.packing.reading import Labelled
from tests.audit.planted import chromium
from tests.helpers import sfp_says

pytestmark = pytest.mark.slow

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True, "is_mobile": True}
VALUES = ["=land", '</script> "wet", é']


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium())


@pytest.fixture
def opened(browser):
    """Open a file offline. An error in its script fails the test."""
    errors = []

    def opened(path, device):
        page = browser.new_context(offline=True, **device).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert errors == []


@pytest.fixture(scope="module")
def wide_images(tmp_path_factory):
    """A manifest of 150 images that are twice as wide as high, under awkward names."""
    folder = tmp_path_factory.mktemp("wide")
    rng = np.random.RandomState(0)
    paths = [f"=a, <b>'s rather_long_name_of_a_file_{number}.png" for number in range(150)]
    for path in paths:
        Image.fromarray(rng.randint(256, size=(40, 80, 3), dtype=np.uint8)).save(folder / path)
    table = pd.DataFrame({"path": paths, "label": ["cat", "dog"] * 75})
    table.to_csv(folder / "list.csv", index=False)
    table.assign(predicted=table["label"]).drop(columns="label").to_csv(
        folder / "old.csv", index=False
    )
    table.assign(predicted="cat").drop(columns="label").to_csv(folder / "new.csv", index=False)
    return folder / "list.csv"


def saved(page, act, path):
    with page.expect_download() as download:
        act()
    download.value.save_as(path)
    return pd.read_csv(path, keep_default_na=False)


def scrolls(page, direction):
    """Whether the page is larger than its window, in "Width" or in "Height"."""
    side = page.viewport_size[direction.lower()]
    return page.evaluate(f"document.documentElement.scroll{direction}") > side


def test_all_questions_by_keyboard_over_a_reload_and_into_pack(
    opened, wide_images, offline, tmp_path
):
    sfp_says("ask", wide_images, "--values", *VALUES, "--out", tmp_path, *offline)
    blank = pd.read_csv(tmp_path / "answers.csv")
    page = opened(tmp_path / "questions.html", DESKTOP)
    first_picture = page.get_attribute("#picture", "src")

    page.keyboard.type("2u9x")  # an answer that is undone, and two keys that mean nothing
    page.keyboard.press("Control+1")
    assert page.get_attribute("#picture", "src") == first_picture
    for _ in range(3):  # a key that is held down answers once
        page.keyboard.down("1")
    page.keyboard.up("1")
    page.keyboard.type("0")
    page.reload()
    assert page.inner_text("#count") == "2 of 96 answered"
    assert page.get_attribute("#picture", "src") != first_picture

    page.keyboard.type("12" * 47 + "1")  # one too many
    assert "cannot tell: 1" in page.inner_text("#tally")
    answers = saved(page, lambda: page.keyboard.press("s"), tmp_path / "answers.csv")
    assert answers[["path", "asked"]].equals(blank[["path", "asked"]])
    assert list(answers["attribute"]) == ["'=land", "", *["'=land", VALUES[1]] * 47]

    flags = ["--size", 8, "--answers", tmp_path / "answers.csv", "--workers", 1]
    sfp_says("pack", wide_images, tmp_path / "data", *flags)
    data = sfp.load_dataset(tmp_path / "data")
    assert set(data.meta.attributes) == set(VALUES) and data.has_attribute().sum() == 95


def test_naming_the_values_and_answering_on_a_phone(opened, wide_images, backbones, tmp_path):
    ask(UserImages.read(Labelled(wide_images), "tiny_vit", backbones), [], tmp_path, count=4)
    page = opened(tmp_path / "questions.html", PHONE)
    page.fill("#names", "land")
    page.tap("text=Start")
    assert "two values" in page.inner_text("#problem")
    page.fill("#names", "land, water")
    page.tap("text=Start")

    assert not scrolls(page, "Width") and not scrolls(page, "Height")
    assert page.locator("#picture").bounding_box()["width"] > 350
    for button in page.locator("button:visible").all():
        assert button.bounding_box()["height"] >= 44
    for name in ("water", "land", "Undo", "Cannot tell", "land"):
        page.get_by_role("button", name=name).tap()
    answers = saved(page, page.locator("#save").tap, tmp_path / "answers.csv")
    assert list(answers["attribute"]) == ["water", "", "land", ""]
    assert set(answers["choices"]) == {"land|water"}


def test_values_that_are_numbers_get_letters_for_keys(opened, wide_images, offline, tmp_path):
    sfp_says("ask", wide_images, "--values", 0, 1, "--count", 3, "--out", tmp_path, *offline)
    page = opened(tmp_path / "questions.html", DESKTOP)
    page.keyboard.type("10bxa")
    answers = saved(page, lambda: page.keyboard.press("s"), tmp_path / "answers.csv")
    assert list(answers["attribute"]) == ["1", "", "0"]


@pytest.mark.parametrize("models", [["new.csv"], ["old.csv", "new.csv"]], ids=["audit", "compare"])
def test_pictures_keep_their_shape_show_their_names_and_enlarge(
    opened, wide_images, offline, tmp_path, models
):
    command = "audit" if len(models) == 1 else "compare"
    sfp_says(command, *map(wide_images.with_name, models), wide_images, "--out", tmp_path, *offline)
    for device in (DESKTOP, PHONE):
        page = opened(tmp_path / "report.html", device)
        figure = page.locator("figure").first
        picture = figure.locator("img")
        assert "<b>'s rather_long_name" in figure.inner_text()
        assert picture.evaluate("image => image.naturalWidth / image.naturalHeight") == 2
        assert picture.evaluate("image => getComputedStyle(image).objectFit") == "contain"

        small = picture.bounding_box()["width"]
        if device is PHONE:
            picture.tap()
        else:
            page.keyboard.press("Tab")
            page.keyboard.press("Space")
        assert picture.bounding_box()["width"] > 3 * small
        assert not scrolls(page, "Width")
