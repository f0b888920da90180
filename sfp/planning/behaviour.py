"""A digest of the code that a function can run, so that a change to it makes its outputs again.

It follows imports through this package without running them. Comments, docstrings and layout do
not count.
"""

import ast
import importlib.util
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sfp.core.files import digest, file_digest

PACKAGE = Path(__file__).parent.parent
# A module that is imported at run time is named in a string, such as "sfp.methods".
MODULE_IN_A_STRING = re.compile(r"(?P<module>sfp\.[\w.]*)(:.*)?")
NOT_OURS = {"shipped", "__pycache__"}  # a wheel carries the workflow and the studies in the first
CODE_SUFFIXES = (".py", ".pyi", ".pyc")
HAVE_DOCSTRINGS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Source:
    """One piece of code or one template: a digest of what it does, and the files that it uses."""

    digest: str
    uses: frozenset[Path] = frozenset()


@cache
def behaviour_of(function: Callable[..., object]) -> str:
    """Return a digest of a function and of all that it imports, however indirectly.

    Args:
        function: A top-level function, which imports what it needs inside its own body.
    """
    return digest(code_behind(function), 16)


def code_behind(function: Callable[..., object]) -> dict[str, str]:
    """Return the digest of a function, and of each file that it can reach, by their names."""
    own = _read_code(inspect.getsource(function), package=PACKAGE.name)
    digests = {function.__name__: own.digest}
    waiting = set(own.uses)
    while waiting:
        path = waiting.pop()
        name = path.relative_to(PACKAGE).as_posix()
        if name not in digests:
            source = _read_file(path)
            digests[name] = source.digest
            waiting |= source.uses
    return digests


@cache
def _read_file(path: Path) -> Source:
    """Read one of the package's files, whether it is code or a template."""
    if path.suffix != ".py":
        return Source(file_digest(path))
    folder = path.parent.relative_to(PACKAGE.parent)
    code = path.read_text(encoding="utf-8")
    return _read_code(code, package=".".join(folder.parts))


def _read_code(code: str, package: str) -> Source:
    """Read code that lies in this package. Parsing it drops its comments and its layout."""
    tree = ast.parse(code)
    uses: set[Path] = set()
    for node in ast.walk(tree):
        if isinstance(node, HAVE_DOCSTRINGS):
            if ast.get_docstring(node, clean=False) is not None:
                del node.body[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for module in _modules_imported_by(node, package):
                uses.update(_files_run_by_importing(module))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            uses.update(_files_named_by(node.value))
    return Source(
        digest=digest(ast.dump(tree), 16),
        uses=frozenset(uses),
    )


def _modules_imported_by(node: ast.Import | ast.ImportFrom, package: str) -> list[str]:
    """List the modules that a statement may import: in `from a import b`, b may be one."""
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.Import):
        return names
    dots = "." * node.level
    as_written = dots + (node.module or "")
    parent = importlib.util.resolve_name(as_written, package)
    return [f"{parent}.{name}" for name in names]


def _files_run_by_importing(module: str) -> Iterator[Path]:
    """Yield the file of one of our modules, and the `__init__.py` of each package above it."""
    parts = module.split(".")
    if parts[0] != PACKAGE.name:
        return
    place = PACKAGE.parent
    for part in parts:
        as_module = place / f"{part}.py"
        as_package = place / part / "__init__.py"
        yield from _package_files() & {as_module, as_package}
        place /= part


def _files_named_by(text: str) -> list[Path]:
    """List our files that a string may stand for: a module, a whole package, or templates."""
    named = MODULE_IN_A_STRING.fullmatch(text)
    if named:
        module = named["module"].rstrip(".")
        folder = PACKAGE.parent.joinpath(*module.split("."))
        inside = [path for path in _package_files() if path.is_relative_to(folder)]
        return [*_files_run_by_importing(module), *inside]
    # One template can include another, so all those in its folder count.
    folders = {path.parent for path in _data_files() if text.endswith(path.suffix)}
    return [path for path in _data_files() if path.parent in folders]


@cache
def _package_files() -> frozenset[Path]:
    """Return the package's own files."""
    files = set()
    for path in PACKAGE.rglob("[!.]*.*"):
        folders = path.relative_to(PACKAGE).parts
        if path.is_file() and NOT_OURS.isdisjoint(folders):
            files.add(path)
    return frozenset(files)


@cache
def _data_files() -> list[Path]:
    """List the package's files that are not code, such as templates."""
    return [path for path in _package_files() if path.suffix not in CODE_SUFFIXES]
