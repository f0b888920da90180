"""YAML files to one mapping, with the mistakes that YAML lets pass made into errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from sfp.core.errors import UserError
from sfp.core.text import decode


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
    try:
        if (text := decode(path.read_bytes())) is None:
            raise yaml.YAMLError
        loaded = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UserError(f"{path}, line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not YAML text. Save it as UTF-8.") from None
    if not isinstance(loaded, dict):
        raise UserError(f"{path} must hold keys and values, such as 'data_dir: DIR'.")
    return loaded


def overlaid(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Merge deeply as Snakemake does, but into copies, so that YAML anchors stay apart."""
    result = dict(base)
    for key, value in top.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = overlaid(result[key], value) if both else value
    return result
