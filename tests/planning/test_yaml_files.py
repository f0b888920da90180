"""Mistakes in a YAML file, and the ways in which one may be saved."""

import pytest

from sfp import UserError
from sfp.planning.new_project import init_project
from sfp.planning.yaml_files import read_yaml

ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2\n", "line 2: the key 'a' appears twice"),
        ("a:\n\tb: 2", "line 2: a tab"),
        ("a:\n\u00a0 b: 2", "line 2: a non-breaking space"),
        ("a: 1\nb:\u00a02", "line 2: a non-breaking space"),
        (ALIAS_BOMB, "aliases"),
        ("a: &a [*a]", "aliases"),
    ],
    ids=["repeated", "tab", "indented", "after a key", "bomb", "circle"],
)
def test_a_fault_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_yaml(tmp_path / "c.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_another_way_reads_the_same(tmp_path, encoding):
    init_project(tmp_path)
    original = tmp_path / "config.yaml"
    copy = tmp_path / "copy.yaml"
    copy.write_bytes(original.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_yaml(copy) == read_yaml(original)
