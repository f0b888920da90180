"""Plugins and weight files enter a spec by their content, never by their path."""

import ast
import tokenize
from pathlib import Path

from sfp.errors import UserError, unknown
from sfp.files import digest, file_digest, write_atomic
from sfp.spec import Plugin, RunSpec, is_hub_name


class UserFiles:
    def __init__(self, keys: dict[str, str] | None = None) -> None:
        self.keys = keys or {}  # as written in the config -> key in specs
        self._code: dict[str, str] = {}

    def with_keys(self, spec: RunSpec) -> RunSpec:
        for part in ("objective", "structure"):
            plugin = getattr(spec, part)
            if isinstance(plugin, Plugin):
                keyed = plugin.replace(file=self._plugin_key(plugin))
                spec = spec.replace(**{part: keyed})
        weights = spec.model.pretrained
        if weights and not is_hub_name(weights):
            model = spec.model.replace(pretrained=self._weights_key(weights))
            spec = spec.replace(model=model)
        return spec

    def origin(self, key: str) -> str:
        """The path or hub name that a key stands for."""
        return next((path for path, known in self.keys.items() if known == key), key)

    def copy_plugins(self, results: Path) -> None:
        for key, code in self._code.items():
            if not (path := results / "plugins" / f"{key}.py").exists():
                write_atomic(path, code)

    def _plugin_key(self, plugin: Plugin) -> str:
        reference = f"{plugin.file}:{plugin.cls}"
        if reference not in self.keys:
            try:
                with tokenize.open(plugin.file) as file:
                    code = file.read()
                tree = ast.parse(code, plugin.file)
            except (OSError, SyntaxError) as error:
                raise UserError(f"cannot read the plugin {plugin.file}: {error}") from None
            classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
            if plugin.cls not in classes:
                raise UserError(f"{plugin.file}: {unknown('class', plugin.cls, classes)}")
            # Unparsing drops comments and layout, so editing those retrains nothing.
            self.keys[reference] = digest(ast.unparse(tree))
            self._code[self.keys[reference]] = code
        return self.keys[reference]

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
