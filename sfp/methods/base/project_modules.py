"""Read a plug-in's file, and the modules of the project that it imports. Nothing is run."""

import ast
import os
import sys
import tokenize
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from sfp.core.errors import UserError
from sfp.store.plugins import Program, Source

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
NEVER_THE_PROJECTS = {"sfp", *sys.stdlib_module_names}


def read_program(file: Path) -> Program:
    """Read a plug-in, and follow its import statements through the project."""
    code = _read(file)
    folders = _search_path(file, code)
    modules: dict[str, Source] = {}
    wanted = _imported_names(code, package="")
    while wanted:
        found = _find(wanted.pop(), folders)
        for name, source in found.items():
            if name not in modules:
                modules[name] = source
                wanted += _imported_names(source.code, source.package(name))
    in_order = dict(sorted(modules.items()))
    return Program(code, in_order)


def _read(file: Path) -> str:
    """Return a file's code, or say why Python could not run it."""
    try:
        with tokenize.open(file) as opened:
            code = opened.read()
        ast.parse(code, str(file))
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"cannot read the plugin {file}: {error}") from None
    return code


def _search_path(file: Path, code: str) -> list[Path]:
    """List the project's folders that a plug-in can import from, the first to be tried first."""
    project = Path.cwd()
    inside = []
    for entry in sys.path:
        folder = Path(entry).absolute()
        if folder.is_relative_to(project) and not _holds_libraries(folder):
            inside.append(folder)
    beside_the_plugin = file.absolute().parent
    return [*_added_to_the_path(code), project, *inside, beside_the_plugin]


def _holds_libraries(folder: Path) -> bool:
    """Say whether a folder is, or is inside, one that packages are installed in."""
    return not LIBRARY_FOLDERS.isdisjoint(folder.parts)


def _added_to_the_path(code: str) -> list[Path]:
    """Find the folders that a line such as `sys.path.insert(0, "lib")` names."""
    folders = []
    for node in ast.walk(ast.parse(code)):
        if not isinstance(node, ast.Call):
            continue
        if not ast.unparse(node.func).startswith("sys.path."):
            continue
        for part in ast.walk(node):
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                folders.append(Path(part.value).absolute())
    return folders


def _imported_names(code: str, package: str) -> list[str]:
    """List the modules that code may import. `from a import b` may mean the module a.b."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            try:
                written = "." * node.level + (node.module or "")
                base = resolve_name(written, package)
            except ImportError:  # a relative import that Python too will refuse, if it is reached
                continue
            names.append(base)
            names += [f"{base}.{alias.name}" for alias in node.names]
    return names


def _find(name: str, folders: list[Path]) -> dict[str, Source]:
    """Return a module of the project's, with the packages that it is in; or nothing."""
    parts = name.split(".")
    if parts[0] in NEVER_THE_PROJECTS:
        return {}
    for folder in folders:
        file = _file_of(folder.joinpath(*parts))
        if file.is_file() and not _is_hidden(parts[0], folder):
            return _with_its_packages(parts, folder)
    return {}


def _with_its_packages(parts: list[str], folder: Path) -> dict[str, Source]:
    """Read the module a.b.c, and the packages a and a.b, by name."""
    sources = {}
    for length in range(1, len(parts) + 1):
        leading = parts[:length]
        name = ".".join(leading)
        sources[name] = _source(folder.joinpath(*leading))
    return sources


def _is_hidden(top_name: str, folder: Path) -> bool:
    """Say whether an installed library takes this name before the module in a folder does."""
    is_plain_folder = not _file_of(folder / top_name).is_file()
    if folder == Path.cwd() and not is_plain_folder:  # jobs have it first on Python's path
        return False
    libraries = [entry for entry in sys.path if _holds_libraries(Path(entry))]
    return PathFinder.find_spec(top_name, libraries) is not None


def _file_of(stem: Path) -> Path:
    """Return the file of the module at this path, which may not exist."""
    package = stem / "__init__.py"
    module = stem.with_name(f"{stem.name}.py")
    if module.is_file() and not package.is_file():
        return module
    return package


def _source(stem: Path) -> Source:
    """Read a module. A folder without __init__.py is a package with no code."""
    file = _file_of(stem)
    code = _read(file) if file.is_file() else ""
    return Source(os.path.relpath(file), code)  # relative, so that the project can move
