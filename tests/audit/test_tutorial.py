"""docs/own-model.md, run as written but on a tiny backbone."""

import re

import pytest

from sfp.core.files import read_json
from tests.helpers import ROOT, sfp_says

pytestmark = pytest.mark.slow


def test_audit_ask_repair_compare(offline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/own-model.md").read_text()
    commands = []
    said = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, {})
        elif language == "sh" and block.startswith("sfp"):
            _, command, *arguments = block.split()
            said = sfp_says(command, *arguments, *(offline if command != "evaluate" else []))
            commands.append(command)
        elif language == "text":
            assert _first_line_without_figures(said) == _first_line_without_figures(block)

    assert commands == ["audit", "ask", "repair", "compare", "evaluate"]
    assert read_json(tmp_path / "comparison/compare.json")["verdict"] == "mixed"
    assert read_json(tmp_path / "scores.json")["accuracy"] > 88


def _first_line_without_figures(text):
    return re.sub(r"[\d.]+", "", text.splitlines()[0])
