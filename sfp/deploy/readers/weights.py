"""Which stored tensor is which of a network's, whatever the network was wrapped in."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor, nn

from sfp.core.errors import UserError
from sfp.models.network import misfits

WRAPPER = re.compile(r"(?<![^.])(?:_orig_mod|module)\.")  # of torch.compile and DataParallel
# Two kinds of tensor serve only in training: a loss's weights for the classes, and these heads.
CLASS_WEIGHTS = re.compile(r"(?:^|\.)(?:criterion|loss|loss_fn|loss_func)\.(?:pos_)?weight$")
AUXILIARY_HEADS = {
    "GoogLeNet": ("aux1.", "aux2."),
    "Inception3": ("AuxLogits.",),  # in torchvision
    "InceptionV3": ("AuxLogits.",),  # in timm
}


@dataclass
class Match:
    """How a file's tensors fit a network. Each of them is placed, for training, or unused."""

    module: nn.Module
    stored: dict[str, Tensor]
    stored_names: dict[str, str]  # by the network's name for each tensor that is placed
    misfits: list[str]  # the network's tensors that the file lacks, or has in another shape
    for_training: list[str]
    unused: list[str]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The stored tensors under the network's names."""
        tensors = {}
        for name, stored in self.stored_names.items():
            tensors[name] = self.stored[stored]
        return tensors

    def save(self, folder: Path) -> None:
        """Write the network's present weights with the file's names and types."""
        present = self.module.state_dict()
        written = dict(self.stored)
        for name, stored in self.stored_names.items():
            stored_type = self.stored[stored].dtype
            copy = present[name].to("cpu", stored_type, copy=True)
            written[stored] = copy.contiguous()
        save_file(written, folder / "model.safetensors")


def match_weights(stored: dict[str, Tensor], module: nn.Module, path: Path) -> Match:
    """Find a place in the network for each of the tensors that were read from `path`."""
    auxiliary = AUXILIARY_HEADS.get(type(module).__name__, ())
    needed = {}
    for name, tensor in module.state_dict().items():
        if not name.startswith(auxiliary):
            needed[name] = tensor
    # A network's own layers may be called `module` too, so both sides are compared unwrapped.
    by_bare_name = {_unwrapped(name): name for name in stored}
    bare_needed = [_unwrapped(name) for name in needed]
    prefix = _prefix(by_bare_name, bare_needed, path)
    left = {}  # the stored names that have no place yet, by what the network would call them
    for bare, name in by_bare_name.items():
        if bare.startswith(prefix):
            left[bare.removeprefix(prefix)] = name
    stored_names = _take_places(list(needed), left)

    unplaced = stored.keys() - stored_names.values()
    for_training = set()
    for bare, name in left.items():
        if bare.startswith(auxiliary):
            for_training.add(name)
    for name in unplaced:
        if _is_class_weights(name, stored[name]):
            for_training.add(name)
    placed = {name: stored[stored_name] for name, stored_name in stored_names.items()}
    return Match(
        module,
        stored,
        stored_names,
        misfits=misfits(needed, placed),
        for_training=sorted(for_training),
        unused=sorted(unplaced - for_training),
    )


def _take_places(needed: list[str], left: dict[str, str]) -> dict[str, str]:
    """Return the stored name for each of the network's that has one, and take those from `left`."""
    stored_names = {}
    for name in needed:
        bare = _unwrapped(name)
        if bare in left:
            stored_names[name] = left.pop(bare)

    # A head that gained or lost a Sequential differs in its numbers alone, as fc.1.weight does.
    for name in needed[-2:]:
        unnumbered = _unnumbered(name)
        alike = [bare for bare in left if _unnumbered(bare) == unnumbered]
        if name not in stored_names and len(alike) == 1:
            stored_names[name] = left.pop(alike[0])
    return stored_names


def _prefix(stored: Collection[str], needed: list[str], path: Path) -> str:
    """Return what stands before the network's names in the file, such as "model."."""
    first = needed[0]
    hits = {}  # how many of the network's names each possible prefix finds
    for name in stored:
        if name == first or name.endswith(f".{first}"):
            prefix = name.removesuffix(first)
            hits[prefix] = sum(prefix + each in stored for each in needed)
    if not hits:
        return ""
    most = max(hits.values())
    best = sorted(prefix for prefix in hits if hits[prefix] == most)
    if len(best) > 1:
        both = f"'{best[0]}' and '{best[1]}'"
        raise UserError(f"{path} has networks under {both}. Save one alone.")
    return best[0]


def _unwrapped(name: str) -> str:
    return WRAPPER.sub("", name)


def _unnumbered(name: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", name)


def _is_class_weights(name: str, tensor: Tensor) -> bool:
    return tensor.ndim <= 1 and CLASS_WEIGHTS.search(name) is not None
