"""The user's code and weight files enter a spec by their content, never by their path."""

import ast
import difflib
import tokenize
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from sfp.core.errors import UserError, describe, unknown
from sfp.core.files import digest, file_digest, write_atomic
from sfp.methods.base.structure import Criterion, Structure
from sfp.specs.model import ModelSpec, is_hub_name
from sfp.specs.run import Plugin, RunSpec
from sfp.store.plugins import class_in, option_digest, texts_in

Written = TypeVar("Written", Plugin, ModelSpec)
RESERVED_ROLES = ("run", "data", "backbone", "weights", "selection")  # among a run's inputs


class UserFiles:
    def __init__(self, keys: dict[str, str] | None = None, results: Path | None = None) -> None:
        self.keys = keys or {}  # as written in the config -> key in specs
        copies = [results / "plugins" / f"{key}.py" for key in self.keys.values() if results]
        self._code = {path.stem: path.read_text("utf-8") for path in copies if path.exists()}

    def with_keys(self, spec: RunSpec) -> RunSpec:
        for part in ("model", "objective", "structure"):
            if getattr(spec, part).name == "plugin":
                spec = spec.replace(**{part: self._keyed(getattr(spec, part))})
        weights = spec.model.pretrained
        if weights and not is_hub_name(weights):
            model = spec.model.replace(pretrained=self._weights_key(weights))
            spec = spec.replace(model=model)
        return spec

    def with_stages(self, spec: RunSpec) -> RunSpec:
        """Write a plugin's stages into its spec, which then names its parents without the code."""
        plugin = spec.structure
        if not isinstance(plugin, Plugin) or "parent_stages" not in self._code.get(plugin.file, ""):
            return spec
        origin = self.origin(plugin.file).rpartition(":")[0]
        try:
            kind = class_in(self._code[plugin.file], plugin.cls, origin)
            stages = kind.parent_stages(SimpleNamespace(**plugin.options), spec)
            dumps = {role: self.with_stages(stage).dump() for role, stage in stages.items()}
        except UserError:
            raise
        except Exception as error:  # the user's own code
            raise UserError(f"{origin}: {plugin.cls}.parent_stages: {describe(error)}") from None
        for role in set(stages) & set(RESERVED_ROLES):
            raise UserError(f"{origin}: a stage cannot be called '{role}', which sfp uses.")
        return spec.replace(structure=plugin.replace(stages=dumps or None))

    def origin(self, key: str) -> str:
        """The path or hub name that a key stands for."""
        return next((path for path, known in self.keys.items() if known == key), key)

    def copy_plugins(self, results: Path) -> None:
        for key, code in self._code.items():
            path = results / "plugins" / f"{key}.py"
            if not path.exists() or _key_of(path.read_bytes()) != key:
                write_atomic(path, code)

    def _keyed(self, plugin: Written) -> Written:
        reference = f"{plugin.file}:{plugin.cls}"
        if reference not in self.keys:
            try:
                with tokenize.open(str(plugin.file)) as file:
                    code = file.read()
                tree = ast.parse(code, str(plugin.file))
            except (OSError, SyntaxError) as error:
                raise UserError(f"cannot read the plugin {plugin.file}: {error}") from None
            classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
            if plugin.cls not in classes:
                raise UserError(f"{plugin.file}: {unknown('class', plugin.cls, classes)}")
            _check_names(tree, str(plugin.file))
            self.keys[reference] = str(_key_of(code))
            self._code[self.keys[reference]] = code
        files: dict[str, str] = {}
        for text in texts_in(plugin.options):
            key = f"options:{text}"
            if key not in self.keys:
                self.keys[key] = option_digest(text) or ""
            files |= {text: self.keys[key]} if self.keys[key] else {}
        return plugin.replace(file=self.keys[reference], files=files or None)

    def _weights_key(self, path: str) -> str:
        if path not in self.keys:
            if not path.endswith(".safetensors"):
                raise UserError(
                    f"model.pretrained: '{path}' is neither a timm tag (resnet18.a1_in1k) nor a "
                    ".safetensors file. Pickled weights can run code, so convert them first, "
                    "with safetensors.torch.save_file."
                )
            if not Path(path).is_file():
                raise UserError(f"model.pretrained: there is no file {path}")
            self.keys[path] = f"file-{file_digest(Path(path))[:12]}"
        return self.keys[path]


def _key_of(code: str | bytes) -> str | None:
    """Unparsing drops comments and layout, so editing those retrains nothing."""
    try:
        return digest(ast.unparse(ast.parse(code if isinstance(code, str) else code.decode())))
    except (SyntaxError, ValueError):
        return None


def _refuse_repeats(nodes: list[Any], place: str) -> None:
    for name, count in Counter(node.name for node in nodes).items():
        if count > 1:
            raise UserError(f"{place} {name} twice. Rename or remove one.")


def _check_names(tree: ast.Module, file: str) -> None:
    """Python lets a second definition replace the first, and never calls a misspelt hook."""
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    _refuse_repeats(classes, f"{file} defines the class")
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    hooks = [name for base in (Structure, Criterion) for name in dir(base) if name[0] != "_"]
    parts = {"Structure", "Objective"}
    for node in classes:
        if parts.isdisjoint(ast.unparse(base).split(".")[-1] for base in node.bases):
            continue
        parts.add(node.name)
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
        plain = [each for each in methods if not each.decorator_list]
        _refuse_repeats(plain, f"{file}: {node.name} defines")
        for each in methods:
            is_idle = each.name not in {*hooks, *used} and each.name[0] != "_"
            if is_idle and (near := difflib.get_close_matches(each.name, hooks, 1, 0.8)):
                raise UserError(
                    f"{file}, line {each.lineno}: nothing calls {node.name}.{each.name}; "
                    f"did you mean the hook '{near[0]}'?"
                )
