"""Get a model's pretrained weights into results/weights."""

from pathlib import Path

from sfp.data.sources.fetch import fetch_weights


def get_weights(origin: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """`origin` is a backbone's key, a timm tag or a file."""
    if not origin.startswith("backbone-"):
        fetch_weights(origin, target, data_dir, may_download)
        return
    from sfp.models.backbones import fetch_backbone

    name = origin.removeprefix("backbone-").replace("--", "/")
    fetch_backbone(name, target, data_dir, may_download)
