import pandas as pd
import pytest

from sfp import UserError
from sfp.core.files import write_json
from sfp.report.figures import bars, canvas, channels
from sfp.report.figures.numbers import Source
from sfp.report.results import COLUMNS, Results
from sfp.specs.figure import Figure
from sfp.specs.style import Style


def drawn(folder, scores, style=None):
    """Bars by class. `scores` has each class's accuracy for each seed."""
    rows = [
        {"method": method, "seed": seed, "group": name, "accuracy": value}
        for method in ("ERM", "SFP")
        for name, values in scores.items()
        for seed, value in enumerate(values)
    ]
    table = pd.DataFrame(rows).assign(
        by="class", split="test", selected=True, chosen=True, status="done"
    )
    write_json(
        folder / "about.json",
        {"format": 1, "methods": ["ERM", "SFP"], "groups": {"class": list(scores)}},
    )
    for name, file in (("runs", "runs.csv"), ("curves", "curves.csv.gz")):
        table.reindex(columns=COLUMNS[name]).to_csv(folder / file, index=False)
    with canvas.styled(style or Style()) as found:
        figure = Figure(kind="bars", experiments=["e"], by="class")
        bars.bars_figure(found, Source(figure, {"e": Results(folder)}, lambda name: None))
        found.figure.draw_without_rendering()
    return found


def test_each_seed_is_a_dot_and_no_whisker_leaves_the_scale(tmp_path):
    (axes,) = drawn(tmp_path, {"a": [10, 98, 99]}).figure.axes
    whisker, dots = axes.collections[:2]
    assert whisker.get_segments()[0][:, 1].tolist() == [0, 100]
    assert dots.get_offsets()[:, 1].tolist() == [10, 98, 99]
    assert len({bar.get_hatch() for bar in axes.patches}) == 2


def test_of_hundreds_of_classes_the_worst_are_shown_and_all_are_saved(tmp_path):
    found = drawn(tmp_path, {f"c{n}": [100 - n / 3] for n in range(300)})
    ticks = [tick.get_text() for tick in found.figure.axes[0].get_xticklabels()]
    assert ticks[:2] == ["c299", "c298"] and len(ticks) == 24 and len(found.plotted) == 600


def test_the_style_sets_names_and_colours_and_a_missing_glyph_is_named(tmp_path, capsys):
    style = Style(names={"SFP": "模型"}, colors={"SFP": "#ff0000"})
    found = drawn(tmp_path, {"a": [50]}, style)
    assert found.figure.axes[0].patches[1].get_facecolor() == (1, 0, 0, 1)
    assert capsys.readouterr().out.count("the font lacks 模型") == 1
    assert found.color("SFP+IRM") == "#ff0000"
    with pytest.raises(UserError, match="DejaVu Serif"):
        drawn(tmp_path, {"a": [50]}, Style(font="DejaVu Serf"))


def test_ticks_read_as_words():
    assert list(map(canvas.in_words, ["test (0)", "env 2 (0.7)", "photo"])) == [
        "no bias",
        "bias 0.7",
        "photo",
    ]


@pytest.mark.parametrize(
    ("removed", "words"),
    [(range(10, 20), "10 of 10 .*: more than"), (range(0, 20, 2), "5 of 10 .*: no more")],
)
def test_the_figure_says_whether_the_colour_channels_were_removed(removed, words):
    table = pd.DataFrame({"layer": 1, "attribute": range(20), "label": 10})
    table["kept"] = ~table.index.isin(removed)
    assert pd.Series([channels.removal(table, "colour")]).str.match(words).all()
