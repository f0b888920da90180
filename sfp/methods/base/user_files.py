"""The user's code and weight files enter a spec by their content, never by their path."""

from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

from sfp.core.errors import UserError, describe
from sfp.core.files import file_digest, write_atomic
from sfp.methods.base.project_modules import read_program
from sfp.methods.base.slips import check_names
from sfp.specs.model import ModelSpec, is_hub_name
from sfp.specs.run import Plugin, RunSpec
from sfp.store.plugins import Program, class_in, option_digest, plugin_file, texts_in

Written = TypeVar("Written", Plugin, ModelSpec)
RESERVED_ROLES = ("run", "data", "backbone", "weights", "selection")  # among a run's inputs


class UserFiles:
    """Reads each of the user's files once, and remembers the key that stands for it in specs.

    Args:
        keys: From an earlier launch: the key of each file, as the config writes that file.
        results: The folder whose `plugins` has that launch's copies of the code.
    """

    def __init__(
        self,
        keys: dict[str, str] | None = None,
        results: Path | None = None,
    ) -> None:
        self.keys = keys or {}
        self._programs: dict[str, Program] = {}
        if results is None:
            return
        for key in self.keys.values():
            program = _read_copy(plugin_file(key, results))
            if program:
                self._programs[key] = program

    def with_keys(self, spec: RunSpec) -> RunSpec:
        """Replace each path in a spec with the key of that file's content."""
        for role in ("model", "objective", "structure"):
            part = getattr(spec, role)
            if part.name == "plugin":
                keyed = self._keyed(part)
                spec = spec.replace(**{role: keyed})
        weights = spec.model.pretrained
        if weights and not is_hub_name(weights):
            key = self._key_of_weights(weights)
            model = spec.model.replace(pretrained=key)
            spec = spec.replace(model=model)
        return spec

    def with_stages(self, spec: RunSpec) -> RunSpec:
        """Write a plug-in's stages into its spec, which then names its parents without the code."""
        plugin = spec.structure
        if not isinstance(plugin, Plugin):
            return spec
        program = self._programs.get(plugin.file)
        if not program or "parent_stages" not in program.text:  # running it would import torch
            return spec

        written = self.origin(plugin.file)  # as file:class
        file, _, _ = written.rpartition(":")
        try:
            kind = class_in(program, plugin.cls, origin=file)
            settings = SimpleNamespace(**plugin.options)
            stages = kind.parent_stages(settings, spec)
            dumps = {}
            for role, stage in stages.items():
                dumps[role] = self.with_stages(stage).dump()
        except UserError:
            raise
        except Exception as error:  # the user's own code
            place = f"{file}: {plugin.cls}.parent_stages"
            raise UserError(f"{place}: {describe(error)}") from None
        reserved = [role for role in stages if role in RESERVED_ROLES]
        if reserved:
            raise UserError(f"{file}: a stage cannot be called '{reserved[0]}', which sfp uses.")
        staged = plugin.replace(stages=dumps or None)
        return spec.replace(structure=staged)

    def origin(self, key: str) -> str:
        """Return the path that a key stands for. A hub's name stands for itself."""
        for written, known in self.keys.items():
            if known == key:
                return written
        return key

    def copy_plugins(self, results: Path) -> None:
        """Store the code that jobs will run, wherever a whole copy is not already there."""
        for key, program in self._programs.items():
            path = plugin_file(key, results)
            if not _is_whole_copy(path, program):
                write_atomic(path, program.text)

    def _keyed(self, plugin: Written) -> Written:
        """Give a plug-in the key of its code, and the digests of the files that it names."""
        files = {}
        for text in texts_in(plugin.options):
            written = f"options:{text}"
            if written not in self.keys:
                self.keys[written] = option_digest(text) or ""
            if self.keys[written]:
                files[text] = self.keys[written]
        key = self._key_of_code(str(plugin.file), str(plugin.cls))
        return plugin.replace(file=key, files=files or None)

    def _key_of_code(self, file: str, class_name: str) -> str:
        """Return a plug-in's key. The first time, read and check its code."""
        written = f"{file}:{class_name}"
        if written not in self.keys:
            program = read_program(Path(file))
            check_names(program.code, file, class_name)
            self.keys[written] = program.key
            self._programs[program.key] = program
        return self.keys[written]

    def _key_of_weights(self, path: str) -> str:
        """Return a weight file's key. The first time, check the file."""
        if path in self.keys:
            return self.keys[path]
        if not path.endswith(".safetensors"):
            raise UserError(
                f"model.pretrained: '{path}' is neither a timm tag (resnet18.a1_in1k) nor a "
                ".safetensors file. Pickled weights can run code, so convert them first, "
                "with safetensors.torch.save_file."
            )
        if not Path(path).is_file():
            raise UserError(f"model.pretrained: there is no file {path}")
        digest = file_digest(Path(path))
        self.keys[path] = f"file-{digest[:12]}"
        return self.keys[path]


def _read_copy(path: Path) -> Program | None:
    """Read a stored program, or return None if it is missing or unreadable."""
    try:
        return Program.parse(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None


def _is_whole_copy(path: Path, program: Program) -> bool:
    """Say whether a stored file holds this program, whatever its comments."""
    stored = _read_copy(path)
    try:
        return stored is not None and stored.key == program.key
    except (SyntaxError, ValueError):
        return False
