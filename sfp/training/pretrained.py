"""Get a model's pretrained weights into results/weights."""

from pathlib import Path

from sfp.data.sources.fetch import fetch_weights
from sfp.specs.model import is_hub_name


def get_weights(origin: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """`origin` is a backbone's key, a timm tag or a file."""
    if not origin.startswith("backbone-"):
        fetch_weights(origin, target, data_dir, may_download)
        if not is_hub_name(origin):
            print(
                f"note: any head in {origin} is dropped, and a new one is trained. To "
                "examine that model as it is, use sfp audit."
            )
        return
    from sfp.models.backbones import fetch_backbone

    name = origin.removeprefix("backbone-").replace("--", "/")
    fetch_backbone(name, target, data_dir, may_download)
