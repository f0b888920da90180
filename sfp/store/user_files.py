"""The user's code and weight files enter a spec by their content, never by their path."""

import ast
import sys
import tokenize
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from sfp.core.errors import UserError, describe, unknown
from sfp.core.files import digest, file_digest, write_atomic
from sfp.specs.model import ModelSpec, is_hub_name
from sfp.specs.parts import Plugin
from sfp.specs.run import RunSpec

Written = TypeVar("Written", Plugin, ModelSpec)


def stored_class(key: str, name: str, results: Path) -> Any:
    """From the copy of its file that was frozen at launch."""
    path = results / "plugins" / f"{key}.py"
    if not path.is_file():
        raise UserError(f"the code of {name} is not at {path}. Copy it from the run's project.")
    return class_in(path.read_text(encoding="utf-8"), name, str(path))


def class_in(code: str, name: str, origin: str) -> Any:
    module_name = f"sfp_plugin_{digest(code)}"
    if module_name not in sys.modules:
        module = sys.modules[module_name] = ModuleType(module_name)
        module.__file__ = origin
        try:
            exec(compile(code, origin, "exec"), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    return getattr(sys.modules[module_name], name)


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
        return spec.replace(structure=plugin.replace(stages=dumps or None))

    def origin(self, key: str) -> str:
        """The path or hub name that a key stands for."""
        return next((path for path, known in self.keys.items() if known == key), key)

    def copy_plugins(self, results: Path) -> None:
        for key, code in self._code.items():
            if not (path := results / "plugins" / f"{key}.py").exists():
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
            # Unparsing drops comments and layout, so editing those retrains nothing.
            self.keys[reference] = digest(ast.unparse(tree))
            self._code[self.keys[reference]] = code
        return plugin.replace(file=self.keys[reference])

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
