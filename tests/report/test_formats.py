import io
import shutil

import pandas as pd
import pytest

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
    """Alone it is a float with its label, and inside a float of the user's it is not."""
    table = pd.DataFrame({"M_1": NAMES, "v": "1.5 [-0.5, 3.5]"})
    (tmp_path / "t.tex").write_text(formats.to_latex(table, NAMES, NAMES[0], "s-t", {(0, "v")}))
    (tmp_path / "p.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}"
        r"\begin{table}Mine \input{t}\caption{Mine}\end{table}\end{document}"
    )
    assert "Output written" in run_command("pdflatex", "-halt-on-error", "p.tex", cwd=tmp_path)
    assert (tmp_path / "p.aux").read_text().count("newlabel{tab:s-t}") == 1


def test_latex_aligns_numbers_and_bolds_the_best():
    table = pd.DataFrame({"v": ["9.5 [-1.0, 12.0]", "10.5 [9.0, 12.0]"]})
    text = formats.to_latex(table, [], best={(1, "v")})
    assert r"9.5 {\scriptsize [$-$1.0, 12.0]}" in text and r"\textbf{10.5} {" in text


def test_latex_spelling():
    assert formats.latex_text("η_é 5%") == r"$\eta$\_\'{e} 5\%"


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    text = formats.to_csv(pd.DataFrame({"name": ["=1+1", "@x", "-1", "SFP+IRM"], "value": -1.5}))
    table = pd.read_csv(io.StringIO(text))
    assert table["name"].tolist() == ["'=1+1", "'@x", "-1", "SFP+IRM"]
    assert table["value"].sum() == -6


def test_markdown_keeps_its_columns():
    assert formats.to_markdown(pd.DataFrame({"m": ["a|b <i>"]}), []).endswith("| a\\|b \\<i\\> |\n")
