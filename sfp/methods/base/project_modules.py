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
        for name, source in _find(wanted.pop(), folders).items():
            if name not in modules:
                modules[name] = source
                wanted += _imported_names(source.code, source.package(name))
    return Program(code, dict(sorted(modules.items())))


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
    on_python_path = [Path(entry).absolute() for entry in sys.path]
    inside = [
        folder
        for folder in on_python_path
        if folder.is_relative_to(project) and LIBRARY_FOLDERS.isdisjoint(folder.parts)
    ]
    return [*_added_to_the_path(code), project, *inside, file.absolute().parent]


def _added_to_the_path(code: str) -> list[Path]:
    """Find the folders that a line such as `sys.path.insert(0, "lib")` names."""
    folders = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("sys.path."):
            constants = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
            folders += [Path(text).absolute() for text in constants if isinstance(text, str)]
    return folders


def _imported_names(code: str, package: str) -> list[str]:
    """List the modules that code may import. `from a import b` may mean the module a.b."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # a relative import that Python too will refuse, if it is reached
                continue
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _find(name: str, folders: list[Path]) -> dict[str, Source]:
    """Return a module of the project's, with the packages that it is in; or nothing."""
    parts = name.split(".")
    if parts[0] in NEVER_THE_PROJECTS:
        return {}
    for folder in folders:
        file = _file_of(folder.joinpath(*parts))
        if file.is_file() and not _is_hidden(parts[0], folder):
            lineage = [parts[:length] for length in range(1, len(parts) + 1)]
            return {".".join(each): _source(folder.joinpath(*each)) for each in lineage}
    return {}


def _is_hidden(top_name: str, folder: Path) -> bool:
    """Say whether an installed library takes this name before the module in a folder does."""
    is_plain_folder = not _file_of(folder / top_name).is_file()
    if folder == Path.cwd() and not is_plain_folder:  # jobs have it first on Python's path
        return False
    libraries = [entry for entry in sys.path if not LIBRARY_FOLDERS.isdisjoint(Path(entry).parts)]
    return PathFinder.find_spec(top_name, libraries) is not None


def _file_of(stem: Path) -> Path:
    """Return the file of the module at this path, which may not exist."""
    package = stem / "__init__.py"
    module = stem.with_name(f"{stem.name}.py")
    return module if module.is_file() and not package.is_file() else package


def _source(stem: Path) -> Source:
    """Read a module. A folder without __init__.py is a package with no code."""
    file = _file_of(stem)
    code = _read(file) if file.is_file() else ""
    return Source(os.path.relpath(file), code)  # relative, so that the project can move
