"""What is on a picture, and what is in its caption."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

import sfp
from sfp import UserError
from sfp.report.figures import looks, sensitivity, source, text
from sfp.report.figures.kinds import DRAWERS
from sfp.report.results import Results
from sfp.specs.base import validated
from sfp.specs.figure import KINDS, Figure, title_of
from sfp.specs.study import Experiment
from sfp.specs.style import Style
from sfp.store.datasets import load_dataset
from tests.report.drawing import collected, draw, layout_faults

TWO_CLASSES = {"cat": [90, 92, 94], "dog": [70, 72, 74]}
LONG_NAME = "a_very_long_name_of_a_class_that_has_no_space_in_it"
# How a linear colour looks without red or green cones, from Machado, Oliveira and Fernandes (2009).
COLOUR_BLINDNESS = {
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}


@pytest.fixture
def pets(tmp_path):
    return {"e": collected(tmp_path / "e", TWO_CLASSES)}


def absent(left_out=""):
    return Results.absent(Experiment(dataset="d", methods=["ERM", "SFP"]), left_out)


def texts_in(axes):
    return [each.get_text() for each in axes.texts if each.get_text()]


def test_every_kind_has_a_function_that_draws_it():
    assert tuple(DRAWERS) == KINDS


def test_a_bar_has_its_mean_its_interval_and_a_dot_for_each_seed(tmp_path):
    results = {"e": collected(tmp_path / "e", {"a": [11, 98, 99], "b": [50, 52, 54]})}
    (axes,) = draw(tmp_path, results, kind="bars", by="class").panels

    bars = sorted(axes.patches, key=lambda bar: bar.get_x())
    assert [bar.get_height() for bar in bars] == pytest.approx([69.33, 68.33, 52, 51], abs=0.01)
    assert len({bar.get_hatch() for bar in bars}) == 2

    *whiskers, dots = axes.collections
    segments = [segment for each in whiskers for segment in each.get_segments()]
    segments.sort(key=lambda segment: segment[0, 0])
    assert segments[0][:, 1].tolist() == [0, 100]  # no further than an accuracy can go
    assert segments[2][:, 1] == pytest.approx([47.03, 56.97], abs=0.01)  # 4.303 x 2 / sqrt(3)

    expected_seeds = [[11, 98, 99], [10, 97, 98], [50, 52, 54], [49, 51, 53]]
    for bar, segment, seeds in zip(bars, segments, expected_seeds, strict=True):
        left, right = bar.get_x(), bar.get_x() + bar.get_width()
        assert segment[0, 0] == pytest.approx((left + right) / 2)
        assert sorted(y for x, y in dots.get_offsets() if left < x < right) == seeds


def test_of_hundreds_of_classes_the_worst_are_shown_and_all_are_saved(tmp_path):
    scores = {f"c{n}": [100 - n / 4] for n in range(300)}
    picture = draw(tmp_path, {"e": collected(tmp_path / "e", scores)}, kind="bars", by="class")
    ticks = [tick.get_text() for tick in picture.panels[0].get_xticklabels()]
    assert ticks == [f"c{n}" for n in range(299, 275, -1)]
    assert len(picture.numbers) == 600
    assert "its 24 worst groups" in picture.read("caption.txt")


def test_panels_of_a_quantity_share_a_scale_that_step_0_does_not_set(tmp_path, pets):
    picture = draw(tmp_path, pets, kind="curves", by="class", quantities=["accuracy", "loss"])
    cat, dog, cat_loss, dog_loss = (axes.get_ylim() for axes in picture.panels)
    assert cat == dog
    assert 55 < cat[0] < 61.03  # the lowest end of an interval after step 0 is 66 - 4.97
    assert cat_loss == dog_loss
    assert cat_loss[1] < 0.5  # the untrained loss is 0.9
    assert picture.panels[0].lines[0].get_xydata().tolist() == [[0, 10], [1, 87], [2, 92]]
    assert picture.numbers["x"].min() == 0
    assert layout_faults(picture.canvas) == []


def test_a_picture_is_clean_and_its_caveats_are_in_its_caption_once(tmp_path):
    about = {"caveats": ["A subset of 5% & no_more"], "warnings": ["Few images"]}
    told = {"group_labels": {"DRO": "attribute (train)"}}
    results = {
        name: collected(tmp_path / name, TWO_CLASSES, ("ERM", "DRO"), told, **about)
        for name in ("a", "b")
    }
    picture = draw(tmp_path, results, kind="curves", caption=r"With $\eta=1$ for $5 to $10")

    assert picture.stamp == ""
    assert picture.legend == ["ERM", "DRO†"]
    caption = picture.read("caption.txt")
    assert caption.startswith(r"With $\eta=1$ for $5 to $10. Lines are means over 3 seeds")
    assert "95%" in caption and "† Told the groups" in caption
    assert caption.count("Few images") == caption.count("A subset") == 1

    snippet = picture.read("tex")
    assert r"\begin{figure*}" in snippet
    assert r"With $\eta=1$ for \$5 to \$10" in snippet and r"5\% \& no\_more" in snippet
    pdf = (tmp_path / "f.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_what_must_not_be_printed_is_stamped(tmp_path):
    about = {"selection": "oracle", "caveats": ["Miniature or altered data, not the published X"]}
    unfinished = {"status": {"SFP": "missing"}, "accuracy": {"SFP": None}}
    results = {"e": collected(tmp_path / "e", TWO_CLASSES, runs=unfinished, **about)}
    picture = draw(tmp_path, results, kind="bars", rehearsal=True)

    stamp = picture.stamp.replace("\n", " ")
    assert stamp == "Rehearsal · Partial study · Oracle selection · Stand-in data"
    assert texts_in(picture.panels[0]) == ["missing"]
    assert r"\begin{figure}" in picture.read("tex")
    assert layout_faults(picture.canvas) == []


@pytest.mark.parametrize("kind", ["bars", "curves"])
def test_an_experiment_that_is_left_out_is_marked_and_is_no_partial_study(tmp_path, pets, kind):
    results = {"office": absent("too large"), **pets}
    titles = {"office": "OfficeHome", "e": "Pets"}
    picture = draw(tmp_path, results, kind=kind, experiments=titles)
    assert texts_in(picture.panels[0]) == ["not run"]
    assert picture.stamp == ""
    assert "OfficeHome (too large)" in picture.read("caption.txt")
    assert picture.panels[-1].get_ylabel() == "Test accuracy (%)"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "theory"])
def test_every_kind_can_be_drawn_with_no_results_at_all(tmp_path, kind):
    picture = draw(tmp_path, {"e": absent()}, kind=kind)
    assert picture.canvas.gaps
    assert picture.stamp == "Partial study"


def test_a_method_that_the_results_lack_is_named(tmp_path, pets):
    picture = draw(tmp_path, pets, kind="curves", methods=["SFP", "DRO"])
    assert picture.legend == ["SFP"]
    assert picture.canvas.gaps == ["DRO (missing)"]
    assert "There are no results of DRO" in picture.read("caption.txt")


def test_a_trend_has_each_experiment_at_its_x_and_says_that_it_shows_test_scores(tmp_path, pets):
    results = {"mild": collected(tmp_path / "mild", {"cat": [95, 97, 99]}), **pets}
    (axes,) = draw(tmp_path, results, kind="trend", x=[0.5, 0.9], splits=["val"]).panels
    assert axes.lines[0].get_xydata().tolist() == [[0.5, 97], [0.9, 82]]
    assert axes.get_ylabel() == "Test accuracy (%)"


def test_the_keys_set_the_size_the_limits_the_labels_and_the_legend(tmp_path, pets):
    keys = {"width": 5, "height": 3, "columns": 1, "x_label": "Passes", "y_label": "$a_t$"}
    keys |= {"x_limits": [1, None], "y_limits": [None, 20], "legend": "lower right"}
    picture = draw(tmp_path, pets, kind="curves", by="class", **keys)

    above, below = picture.panels
    assert picture.canvas.figure.get_size_inches().tolist() == [5, 3]
    assert (above.get_xlabel(), below.get_xlabel(), below.get_ylabel()) == ("", "Passes", "$a_t$")
    assert above.get_xlim()[0] == 1
    assert above.get_ylim()[0] < above.get_ylim()[1] == 20  # although every value lies above 20
    assert below.get_legend() and not picture.canvas.figure.legends


def test_limits_in_the_wrong_order_are_refused():
    with pytest.raises(UserError, match=r"y_limits: .*low below high"):
        validated(Figure, {"kind": "bars", "experiments": ["e"], "y_limits": [9, 1]}, "figure")


@pytest.mark.parametrize(
    ("classes", "methods", "settings"),
    [
        (24, 1, {"kind": "bars", "width": 3}),
        (8, 9, {"kind": "bars", "legend": "right"}),
        (5, 6, {"kind": "curves", "legend": "bottom", "rehearsal": True}),
    ],
)
def test_long_labels_never_collide(tmp_path, classes, methods, settings):
    scores = {f"{LONG_NAME} of number {n}": [60, 70] for n in range(classes)}
    names = [f"method number {n} with a long name" for n in range(methods)]
    results = {"e": collected(tmp_path / "e", scores, names)}
    assert layout_faults(draw(tmp_path, results, by="class", **settings).canvas) == []


@pytest.mark.parametrize(
    ("name", "typeset"),
    [
        (r"SFP ($\eta = 1$)", r"SFP ($\eta = 1$)"),
        ("$5 to $10", r"\$5 to \$10"),
        ("$5-$10", r"\$5-\$10"),
        (r"$\nonsense$ <b>", r"\$\nonsense\$ <b>"),
        ("50% a_b $x$ $", r"50% a_b $x$ \$"),
    ],
)
def test_only_a_well_formed_formula_is_mathematics(name, typeset):
    assert text.typeset(name) == typeset


def test_a_formula_is_never_broken_across_lines():
    assert text.wrapped("a gain of $a + b + c$", 0.5, 8) == "a gain of\n$a + b + c$"


def test_the_style_sets_names_and_colours_and_a_missing_glyph_is_named(tmp_path, capsys):
    results = {"e": collected(tmp_path / "e", TWO_CLASSES, ("_mine", "SFP+IRM", "$\\x$"))}
    style = Style(names={"SFP+IRM": "模型"}, colors={"SFP": "#ff0000"})
    picture = draw(tmp_path, results, style, kind="curves")
    assert picture.legend == ["_mine", "模型", r"\$\x\$"]
    assert to_rgb(picture.panels[0].lines[1].get_color()) == (1, 0, 0)
    assert capsys.readouterr().out.count("the font lacks 模型") == 1

    with pytest.raises(UserError, match="DejaVu Serif"):
        draw(tmp_path, results, Style(font="DejaVu Serf"), kind="curves")
    with pytest.raises(UserError, match="no colour"):
        draw(tmp_path, results, Style(colors={"SFP": "bleu"}), kind="curves")


def test_methods_that_share_a_figure_differ_in_colour_marker_and_hatching():
    line_ups = [["SFP+IRM", "IRM"], ["ERM", "MRM", "MOD", "SFP", "SFP+VREx", "mine"], ["DRO"]]
    dealt = looks.deal_looks(line_ups, colors={})
    for line_up, part in itertools.product(line_ups, ("color", "marker", "hatch")):
        assert len({getattr(dealt[method], part) for method in line_up}) == len(line_up)
    assert dealt["SFP+IRM"] == dealt["SFP"]  # they share no figure

    many = [f"m{n}" for n in range(40)]
    assert len(set(looks.deal_looks([many], colors={}).values())) == 40


@pytest.mark.parametrize("blindness", COLOUR_BLINDNESS)
def test_the_usual_colours_stay_apart_for_the_colour_blind(blindness):
    usual = [looks.PALETTE[place].color for place in set(looks.USUAL_PLACES.values())]
    linear = np.array([to_rgb(color) for color in usual]) ** 2.2
    seen = (linear @ np.array(COLOUR_BLINDNESS[blindness]).T).clip(0, 1) ** (1 / 2.2)
    distances = [np.linalg.norm(one - other) for one, other in itertools.combinations(seen, 2)]
    assert min(distances) > 0.15


def test_samples_are_drawn_beside_curves_or_the_caption_says_why_not(tmp_path, pets):
    index = pd.DataFrame({"split": "train", "label": [0, 0, 1, 1], "attribute": [0, 1, 0, 1]})
    meta = sfp.Meta(classes=["cat", "dog"], attributes=["indoors", "outdoors"])
    images = [np.full((3, 4, 4), shade, np.uint8) for shade in (0, 50, 100, 150)]
    sfp.write_dataset(tmp_path / "d", images, index, meta)

    data = load_dataset(tmp_path / "d")
    picture = draw(tmp_path, pets, dataset=data, kind="curves", with_samples=True)
    sheet = picture.canvas.figure.subfigs[0].axes[0]
    assert [image.get_array().max() for image in sheet.images] == [0, 100, 50, 150]
    assert "not shown" not in picture.read("caption.txt")

    without = draw(tmp_path, pets, kind="curves", with_samples=True)
    assert len(without.canvas.figure.axes) == 1
    assert "The sample images are not shown" in without.read("caption.txt")


def test_groups_and_figures_are_named_in_words():
    groups = ["test (0)", "env 2 (0.7)", "photo", "blond, male"]
    shown = [source.shown_name(group, {"male": "men"}) for group in groups]
    assert shown == ["no bias", "bias 0.7", "photo", "blond, men"]
    titles = [title_of(name) for name in ("fig08a", "fig10", "by_class", "figs")]
    assert titles == ["Figure 8a", "Figure 10", "By class", "Figs"]


@pytest.mark.parametrize(
    ("removed", "count", "verdict"),
    [
        (range(10, 20), "10 of 10", "is more than chance"),
        (range(0, 20, 2), "5 of 10", "is no more than chance"),
        (range(10), "0 of 10", "is fewer than chance"),
    ],
)
def test_the_caption_says_whether_the_colour_channels_were_removed(removed, count, verdict):
    channels = pd.DataFrame({"layer": 1, "attribute": range(20), "label": 10})
    channels["kept"] = ~channels.index.isin(removed)
    sentence = sensitivity.removal(channels, "colour")
    assert sentence.startswith(count)
    assert sentence.endswith(verdict)
