"""Catch the slips in a plug-in that Python lets pass, and that would silently change a method.

A second definition replaces the first, and a misspelt hook is never called.
"""

import ast
import difflib
from collections import Counter
from collections.abc import Iterable

from sfp.core.errors import UserError, unknown
from sfp.methods.base.structure import Criterion, Structure

_INHERITED = dir(Structure) + dir(Criterion)
HOOKS = [name for name in _INHERITED if not name.startswith("_")]


def check_names(code: str, file: str, class_name: str) -> None:
    """Raise UserError if a plug-in lacks its class, repeats a name or misspells a hook."""
    tree = ast.parse(code)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    names = [node.name for node in classes]
    if class_name not in names:
        problem = unknown("class", class_name, names)
        raise UserError(f"{file}: {problem}")
    _refuse_repeats(names, f"{file} defines the class")

    used = set()
    for part in ast.walk(tree):
        if isinstance(part, ast.Attribute):
            used.add(part.attr)
    for node in _objectives_and_structures(classes):
        _check_methods(node, file, used)


def _check_methods(node: ast.ClassDef, file: str, used: set[str]) -> None:
    """Refuse a repeated method, or one that is named nearly like a hook and is not in `used`."""
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
    # A property and its setter share a name on purpose.
    undecorated = [method.name for method in methods if not method.decorator_list]
    _refuse_repeats(undecorated, f"{file}: {node.name} defines")

    for method in methods:
        name = method.name
        if name in HOOKS or name in used or name.startswith("_"):
            continue
        near = difflib.get_close_matches(name, HOOKS, n=1, cutoff=0.8)
        if near:
            place = f"{file}, line {method.lineno}"
            problem = f"nothing calls {node.name}.{name}"
            raise UserError(f"{place}: {problem}; did you mean the hook '{near[0]}'?")


def _objectives_and_structures(classes: list[ast.ClassDef]) -> list[ast.ClassDef]:
    """Pick the classes that descend from sfp's two bases, directly or through each other."""
    known = {"Structure", "Objective"}
    found = []
    for node in classes:
        written = [ast.unparse(base) for base in node.bases]
        bases = {name.rpartition(".")[2] for name in written}  # sfp.Structure is Structure
        if bases & known:
            known.add(node.name)
            found.append(node)
    return found


def _refuse_repeats(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{place} {name} twice. Rename or remove one.")
