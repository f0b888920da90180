"""Tables as CSV, Markdown and LaTeX. The LaTeX is compiled, and must fit its column or page."""

import io
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from sfp.core.files import write_json
from sfp.planning import search
from sfp.report import tables
from sfp.report.results import COLUMNS, Results, about_of
from sfp.report.tables import formats
from sfp.report.tables.latex import to_latex
from sfp.specs.scoring import METRICS
from sfp.specs.study import Experiment
from sfp.specs.table import Table
from tests.planning.plans import STUDIES
from tests.report.collected import plan_of

NAMES = [
    "A&B_c 100% #1 $x$ {y} ~^\\input{z}",
    "$\\input{z}$ $a^b^c$ $\\def\\x{$",
    "[x]",
    "*y",
    "η-SFP Δ café 模型",
    "a|b <i>",
    "=1+1",
    "-x",
]
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")


def rendered(cells, **more):
    """Return a table whose column `v` holds estimates."""
    return tables.Rendered(pd.DataFrame(), pd.DataFrame(cells), [], [], frozenset("v"), **more)


def compiled(folder, body):
    """Compile a two-column document, check that nothing overflows, and return its labels."""
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=folder, capture_output=True, errors="replace").stdout
    assert "Output written" in log, log[-3000:]
    assert not re.findall(r"Overfull.*|Float too large.*", log)
    return re.findall(r"newlabel\{(.*?)\}", (folder / "paper.aux").read_text())


def invented(folder, experiment, points=None, groups=None):
    """Return results with random scores, and with all that makes a table wide."""
    rng = np.random.default_rng(0)
    groups = groups or {"all": ["all"], "class": ["a"], "group": ["a, x"]}
    runs = []
    for number, method in enumerate(experiment.methods):
        facts = {"method": method, "status": "done", "channels_removed": 30 * (number % 2)}
        facts["group_labels"] = "attribute (train)" if "DRO" in method else "none"
        for holdout in experiment.holdout or [""]:
            for seed in experiment.seeds[:2]:
                runs.append(facts | {"holdout": holdout, "seed": seed, "chosen": True})
            for point in (points or {}).get(method, []):
                tried = {"seed": experiment.search_seed or 0, "settings": json.dumps(point)}
                runs.append(facts | tried | {"holdout": holdout, "chosen": False})
    runs = pd.DataFrame(runs, columns=COLUMNS["runs"]).assign(smallest_group=1234)
    for column in (*METRICS, "score"):
        runs[column] = rng.uniform(20, 70, len(runs))
    named = [(by, name) for by, names in groups.items() for name in names]
    keys = runs.loc[runs["chosen"], ["method", "seed", "holdout"]]
    curves = keys.merge(pd.DataFrame(named, columns=["by", "group"]), how="cross")
    curves = curves.assign(split="test", selected=True, accuracy=rng.uniform(20, 70, len(curves)))
    trace = keys.assign(selected=True, quantity="saliency", side="ID", value=rng.random(len(keys)))

    about = about_of(experiment) | {"groups": groups, "search_length": 0.25}
    write_json(folder / "about.json", about)
    runs.to_csv(folder / "runs.csv", index=False)
    curves.to_csv(folder / "curves.csv.gz", index=False)
    trace.to_csv(folder / "trace.csv.gz", index=False)
    return Results(folder)


def invented_for(plan, study, table, folder):
    """Return invented results for each experiment of a shipped table."""
    groups = {"all": ["all"], "class": ["a"], "group": ["a, x"]}
    for claim in table.claims:
        groups.setdefault(claim.by, [])
        if claim.group and claim.group not in groups[claim.by]:
            groups[claim.by].append(claim.group)

    results = {}
    for name in plan.study(study).sources(table):
        experiment = plan.experiment(study, name)
        points = {
            method: search.points(plan.space(study, name, method), experiment.search)
            for method in experiment.methods
        }
        results[name] = invented(folder / name, experiment, points, groups)
    return results


@pytest.mark.slow
@needs_latex
def test_every_shipped_table_fits_a_two_column_paper(tmp_path):
    plan = plan_of(tmp_path, {})
    labels = []
    for study in STUDIES:
        for name, table in plan.study(study).tables.items():
            if study == "paper_cpu" and table == plan.study("paper").tables.get(name):
                continue  # the same table
            label = f"{study}-{name}"
            results = invented_for(plan, study, table, tmp_path / label)
            made = tables.render(table, results, scale=plan.study(study).scale)
            tables.write_table(made, tmp_path / label, table.caption or name, label)
            labels.append(label)
    body = "".join(rf"Text. \input{{{label}}}\clearpage " for label in labels)
    assert compiled(tmp_path, body) == [f"tab:{label}" for label in labels]


@pytest.mark.slow
@needs_latex
def test_every_kind_of_table_fits_a_two_column_paper_and_a_float_of_the_users(tmp_path):
    methods = ["ERM", "DRO", "SFP", "SparseIRM+VREx"]
    experiment = Experiment(dataset="d", methods=methods)
    classes = [f"class number {number}" for number in range(30)]
    groups = {"all": ["all"], "class": classes, "group": ["a, x"], "side": ["ID", "OOD"]}
    one = {"e": invented(tmp_path / "e", experiment, groups=groups)}
    many = {f"dataset {number}": one["e"] for number in range(14)}
    cases = {
        "default": (Table(), one),
        "narrow": (Table(metric="accuracy", spread="sd", digits=1, columns=["scores"]), one),
        "sides": (Table(by="side"), one),
        "classes": (Table(by="class"), one),
        "long": (Table(metrics=list(METRICS)), dict(list(many.items())[:6])),
        "compact": (Table(kind="compact"), many),
    }
    for label, (table, results) in cases.items():
        tables.write_table(tables.render(table, results), tmp_path / label, label, label)
    body = "".join(rf"Text. \input{{{label}}}\clearpage " for label in cases)
    body += r"\begin{table}\input{default}\caption{Mine}\end{table}"
    assert compiled(tmp_path, body) == [f"tab:{label}" for label in cases]
    assert r"\begin{table}" in (tmp_path / "narrow.tex").read_text()
    assert r"\begin{table*}" in (tmp_path / "compact.tex").read_text()


@pytest.mark.slow
@needs_latex
def test_latex_compiles_with_any_name(tmp_path):
    """Alone it is a float with its label, and inside a float of the user's it is not."""
    formulas = frozenset(formats.MATHS.findall(" ".join(NAMES)))
    cells = {"Experiment": NAMES, NAMES[0]: NAMES, "v": "1.5 [-0.5, 3.5]"}
    table = rendered(cells, best={(0, "v")}, caveats=NAMES, formulas=formulas)
    (tmp_path / "t.tex").write_text(to_latex(table, " ".join(NAMES), "s-t"))
    body = r"\input{t}\begin{table*}Mine \input{t}\caption{Mine}\end{table*}"
    assert compiled(tmp_path, body) == ["tab:s-t"]


def test_latex_aligns_numbers_and_bolds_the_best():
    text = to_latex(rendered({"v": ["9.5 [-1.0, 12.0]", "10.5 ± 2.0"]}, best={(1, "v")}))
    assert r"\sfpcell{9.5}{[$-$1.0, 12.0]}" in text
    assert r"\sfpcell{\textbf{10.5}}{$\pm$ 2.0}" in text


def test_advice_to_the_author_stays_out_of_the_latex(tmp_path):
    table = rendered({"v": ["1.0"]}, caveats=["At an edge."], advice=["Widen it."])
    tables.write_table(table, tmp_path / "t", "Caption", "t")
    latex = (tmp_path / "t.tex").read_text()
    assert "At an edge." in latex and "Widen" not in latex
    assert "Widen it." in (tmp_path / "t.md").read_text()


def test_latex_spelling():
    assert formats.latex_text("η_é 5%†") == r"$\eta$\_\'{e} 5\%$\dagger$"


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        (r"SFP_2 ($\eta = 2e$)", r"SFP\_2 ($\eta = 2e$)"),
        ("$5 to $10", r"\$5 to \$10"),
        (r"$\input{z}$", r"\$\textbackslash{}input\{z\}\$"),
    ],
)
def test_only_a_well_formed_formula_is_mathematics(name, latex):
    assert formats.latex_name(name) == latex


def test_a_name_from_the_data_is_never_a_formula():
    table = rendered({"Method": ["$a$", "$b$"]}, formulas=frozenset(["$a$"]))
    text = to_latex(table)
    assert "$a$" in text and r"\$b\$" in text


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    text = formats.to_csv(pd.DataFrame({"name": ["=1+1", "@x", "-1", "SFP+IRM"], "value": -1.5}))
    table = pd.read_csv(io.StringIO(text))
    assert table["name"].tolist() == ["'=1+1", "'@x", "-1", "SFP+IRM"]
    assert table["value"].sum() == -6


def test_markdown_keeps_its_columns():
    text = formats.to_markdown(pd.DataFrame({"m": ["a|b <i>"]}), [])
    assert text.endswith("| a\\|b \\<i\\> |\n")
