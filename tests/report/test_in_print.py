"""The shipped reference results as their readers meet them: in a paper, and in a browser."""

import re
import shutil
import subprocess

import pytest

from sfp.core.files import ROOT
from sfp.planning.project import read_plan
from sfp.report.study import redraw
from sfp.specs.figure import title_of

pytestmark = pytest.mark.slow

STUDY = "paper_cpu"
FILLER = "This is some of the text of a paper. " * 15
# Columns of 3.33 inches on a page of 7, as the default style assumes.
PREAMBLE = r"""\documentclass[twocolumn]{article}
\usepackage{graphicx,booktabs}
\setlength{\textwidth}{7in}
\setlength{\columnsep}{0.33in}
\setlength{\oddsidemargin}{-0.25in}
\setlength{\textheight}{9in}
\setlength{\topmargin}{-0.5in}
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """A project that has the stored results of the study, and no data."""
    project = tmp_path_factory.mktemp("clone")
    (project / "config.yaml").write_text("{}")
    shutil.copytree(ROOT / "results/reference" / STUDY, project / "results/reference" / STUDY)
    return read_plan(project)


@pytest.fixture(scope="module")
def redrawn(plan):
    redraw(plan, STUDY)
    return plan.results / "redrawn" / STUDY


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_every_snippet_fits_a_paper_of_two_columns_untouched(plan, redrawn):
    study = plan.study(STUDY)
    snippets = [f"figures/{name}.tex" for name in study.figures]
    snippets += [f"tables/{name}.tex" for name in study.tables]
    body = "".join(f"{FILLER}\n\n\\input{{{path}}}\n" for path in snippets)
    paper = f"{PREAMBLE}\\begin{{document}}\n{body}\\end{{document}}\n"
    (redrawn / "paper.tex").write_text(paper)

    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=redrawn, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    assert re.findall(r"Overfull.*|Float too large.*", run.stdout) == []
    assert "pk>" not in run.stdout  # a font that pdflatex embeds as Type 3
    for name in study.figures:
        assert b"/Type3" not in (redrawn / "figures" / f"{name}.pdf").read_bytes()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_opens_with_the_tally_and_reads_on_a_phone(plan, redrawn, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    figures = plan.study(STUDY).figures
    alone = tmp_path / "report.html"  # it needs no other file
    shutil.copyfile(redrawn / "report.html", alone)

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.goto(alone.as_uri())
        assert page.locator("figure h3").all_inner_texts() == list(map(title_of, figures))
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator(".warning:visible, li:visible").count() == 0  # all are folded away

        for width, height in ((1280, 800), (390, 844)):
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            tally = page.locator("#answer .counts").first.bounding_box()
            assert tally["y"] + tally["height"] < height
            edges = "words => words.map(word => word.getBoundingClientRect().right)"
            assert max(page.locator(".claim .word").evaluate_all(edges)) <= width

        with page.expect_download() as download:
            page.locator("#figure-theory").get_by_text("PDF", exact=True).click()
        pdf = download.value.path().read_bytes()
        assert pdf == (redrawn / "figures" / "theory.pdf").read_bytes()
        browser.close()
