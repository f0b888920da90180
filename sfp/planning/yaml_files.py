"""YAML files to one mapping, with the mistakes that YAML lets pass made into errors."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from sfp.core.errors import UserError
from sfp.core.files import decode

MOST_BYTES, MOST_VALUES, MOST_DEPTH = 2_000_000, 200_000, 50
# In the indentation, or after a key, a dash or a comma; not in a comment or in quotes.
ODD_SPACE = re.compile(r"""(?m)^(?: *|[^#"'\n]*?(?:\w:|^ *-|\[[^\]\n]*,) *)[\u00a0\u2007\u202f]""")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key '{key.value}' appears twice; merge or rename them"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"there is no {path} here. Run this in a project folder (sfp init DIR).")
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES:,} bytes. Put each study in its own file.")
    if (text := decode(path.read_bytes())) is None:
        raise UserError(f"{path} is not YAML text. Save it as UTF-8.")
    if odd := ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.end()) + 1
        raise UserError(f"{path}, line {line}: a non-breaking space. Replace it with a plain one.")
    try:
        loaded = _load(text.replace("\t", " ") if path.suffix == ".json" else text, path) or {}
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        has_tab = "\t" in "".join(text.splitlines()[number : number + 1])
        problem = "a tab, which YAML does not allow here. Use spaces." if has_tab else error.problem
        raise UserError(f"{path}, line {number + 1}: {problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not YAML text. Save it as UTF-8.") from None
    if not isinstance(loaded, dict):
        raise UserError(f"{path} must hold keys and values, such as 'data_dir: DIR'.")
    return loaded


def _load(text: str, path: Path) -> Any:
    """Events are counted first, so that aliases which multiply are never expanded."""
    sizes: dict[str, float] = {}
    opened: list[tuple[str | None, float]] = []
    total = 0.0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(str(event.anchor), 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[str(event.anchor)] = math.inf  # for an alias inside its own anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[str(anchor)] = total - before
        total += 1
        if total > MOST_VALUES or len(opened) > MOST_DEPTH:
            raise UserError(
                f"{path} holds over {MOST_VALUES:,} values once its aliases are expanded, or nests "
                f"over {MOST_DEPTH} deep. Use extends in place of aliases of aliases."
            )
    return yaml.load(text, _Loader)


from sfp.specs.merging import merged as overlaid  # noqa: E402, F401 MOVED
