import io
import shutil

import pandas as pd
import pytest

from sfp.report.figures import canvas
from sfp.report.tables import formats
from tests.helpers import run_command

NAMES = [
    "A&B_c 100% #1 $x$ {y} ~^\\input{z}",
    "[x]",
    "*y",
    "η-SFP Δ café 模型",
    "a|b <i>",
    "=1+1",
    "-x",
]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_latex_compiles_with_any_name(tmp_path):
    (tmp_path / "t.tex").write_text(
        formats.to_latex(pd.DataFrame({"M_1": NAMES, "v": "1 ± 2"}), NAMES)
    )
    (tmp_path / "p.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    )
    assert "Output written" in run_command("pdflatex", "-halt-on-error", "p.tex", cwd=tmp_path)


def test_latex_spelling():
    assert formats.latex_text("η_é 5%") == r"$\eta$\_\'{e} 5\%"


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    text = formats.to_csv(pd.DataFrame({"name": ["=1+1", "@x", "-1", "SFP+IRM"], "value": -1.5}))
    table = pd.read_csv(io.StringIO(text))
    assert table["name"].tolist() == ["'=1+1", "'@x", "-1", "SFP+IRM"]
    assert table["value"].sum() == -6


def test_markdown_keeps_its_columns():
    assert formats.to_markdown(pd.DataFrame({"m": ["a|b <i>"]}), []).endswith("| a\\|b \\<i\\> |\n")


def test_a_method_has_one_colour_and_pairs_are_told_apart():
    assert len({canvas.color(method) for method in canvas.COLORS}) == len(canvas.COLORS)
    assert canvas.color("SFP+IRM") == canvas.color("SFP")
    assert canvas.variants(["ERM", "SFP", "SFP+IRM"]) == {"ERM": 0, "SFP": 0, "SFP+IRM": 1}
