"""Read a YAML file, and refuse the mistakes that YAML itself lets pass."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from sfp.core.errors import UserError
from sfp.core.files import decode

MOST_BYTES = 2_000_000
MOST_VALUES = 200_000
MOST_DEPTH = 50

# A non-breaking space where YAML needs a plain one. In a comment or in quotes it does no harm.
ODD_SPACE = re.compile(
    r"""
    ^(?:
        \ *                                              # in the indentation, or
      | [^#"'\n]*? (?: \w: | ^\ *- | \[[^\]\n]*, ) \ *   # after a key, a dash, or a list's comma
    )
    [\u00a0\u2007\u202f]
    """,
    re.MULTILINE | re.VERBOSE,
)

_FastestLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_FastestLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice; merge or rename them"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file of keys and values, or raise a UserError that names the line at fault."""
    text = _text_of(path)
    try:
        _check_size(text, path)
        loaded = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{path}, {_fault_in(text, error)}") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not YAML text. Save it as UTF-8.") from None
    if not isinstance(loaded, dict):
        raise UserError(f"{path} must hold keys and values, such as 'data_dir: DIR'.")
    return loaded


def _text_of(path: Path) -> str:
    """Read a file's text, if it can be YAML at all."""
    if not path.is_file():
        raise UserError(f"there is no {path} here. Run this in a project folder (sfp init DIR).")
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES:,} bytes. Put each study in its own file.")
    text = decode(path.read_bytes())
    if text is None:
        raise UserError(f"{path} is not YAML text. Save it as UTF-8.")
    if odd := ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.end()) + 1
        raise UserError(f"{path}, line {line}: a non-breaking space. Replace it with a plain one.")
    if path.suffix == ".json":  # JSON is YAML, but for its tabs
        return text.replace("\t", " ")
    return text


def _fault_in(text: str, error: yaml.MarkedYAMLError) -> str:
    """Give the line of a syntax error, and its cause."""
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    if "\t" in line:
        return f"line {number + 1}: a tab, which YAML does not allow here. Use spaces."
    return f"line {number + 1}: {error.problem}"


def _check_size(text: str, path: Path) -> None:
    """Count the values that a text would give, so that aliases which multiply never expand."""
    anchor_sizes: dict[str | None, float] = {}
    open_collections: list[tuple[str | None, float]] = []  # each one's anchor, and the count there
    count = 0.0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            count += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            anchor_sizes[event.anchor] = math.inf  # for an alias inside its own anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            anchor_sizes[anchor] = count - count_at_start
        count += 1
        if count > MOST_VALUES or len(open_collections) > MOST_DEPTH:
            raise UserError(
                f"{path} holds over {MOST_VALUES:,} values once its aliases are expanded, or nests "
                f"over {MOST_DEPTH} deep. Use extends in place of aliases of aliases."
            )
