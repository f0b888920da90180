"""Classify images with the export in this folder, without the sfp package:

    python predict.py IMAGE... > predictions.csv

It needs numpy and pillow, and onnxruntime; or torch, if there is no model.onnx.
"""

import csv
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

HERE = Path(__file__).parent


def open_rgb(path: Path, white: int) -> Image.Image:
    """Open an image upright, with 8 bits, and with any transparency laid on white."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):  # it has 16 bits
        levels = np.asarray(image) / (white / 255)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def prepare(path: Path, settings: dict[str, Any]) -> np.ndarray:
    """Turn an image file into the model's input: channels x size x size, in [0, 1]."""
    image = open_rgb(path, settings.get("white") or 65535)

    # Pillow antialiases as it shrinks. A resize that does not will change predictions.
    side = settings["stored_size"]
    if settings["fit"] == "crop":
        image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
    else:
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    planes = np.asarray(image, np.float32).transpose(2, 0, 1)
    if settings["channels"] == 1:
        planes = planes.mean(axis=0, keepdims=True).round()

    margin = round(side * (1 - settings["crop"]) / 2)
    centre = slice(margin, side - margin)
    pixels = planes[: settings["channels"], centre, centre] / 255
    size = (settings["size"], settings["size"])
    resampling = Image.Resampling[settings.get("filter", "bilinear").upper()]
    resized = [Image.fromarray(plane.copy()).resize(size, resampling) for plane in pixels]
    return np.array(resized, np.float32).clip(0, 1)


def load() -> Callable[[np.ndarray], Any]:
    """Return a function from a batch of prepared images to their logits."""
    if (HERE / "model.onnx").exists():
        import onnxruntime

        session = onnxruntime.InferenceSession(HERE / "model.onnx")
        return lambda images: session.run(None, {"images": images})[0]
    import torch

    program = torch.export.load(HERE / "model.pt2").module()
    return lambda images: program(torch.from_numpy(images)).detach().numpy()


def images_in(path: Path) -> list[Path]:
    """List the images in a folder. A file lists as itself."""
    suffixes = Image.registered_extensions()
    inside = [file for file in path.rglob("[!.]*") if file.suffix.lower() in suffixes]
    return sorted(inside) or [path]


def main() -> None:
    """Print a CSV with each image's class and probabilities."""
    record = json.loads((HERE / "model.json").read_text(encoding="utf-8"))
    classes = record["classes"]
    model = load()
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["path", "predicted", *(f"p({name})" for name in classes)])
    for argument in sys.argv[1:]:
        for path in images_in(Path(argument)):
            image = prepare(path, record["preprocessing"])
            (logits,) = model(image[None])
            odds = np.exp(logits - logits.max())
            probabilities = [f"{share:.6g}" for share in odds / odds.sum()]
            out.writerow([path, classes[logits.argmax()], *probabilities])


if __name__ == "__main__":
    main()
