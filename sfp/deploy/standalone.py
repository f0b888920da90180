"""Classify images with the export in this folder, without the sfp package:

    python predict.py IMAGE... > predictions.csv

It needs numpy and pillow, and onnxruntime; or torch, if there is no model.onnx.
"""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

HERE = Path(__file__).parent


def prepare(path: str, settings: dict[str, Any]) -> np.ndarray:
    """An image file as the model's input: channels x size x size, in [0, 1]."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):  # 16 bits
        levels = np.asarray(image) / ((settings.get("white") or 65535) / 255)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    # Pillow antialiases as it shrinks. A resize that does not will change predictions.
    square = ImageOps.fit if settings["fit"] == "crop" else Image.Image.resize
    side, size = settings["stored_size"], settings["size"]
    image = square(image.convert("RGB"), (side, side), Image.Resampling.BILINEAR)
    pixels = np.asarray(image, np.float32)
    if settings["channels"] == 1:
        pixels = pixels.mean(2, keepdims=True).round()
    margin = round(side * (1 - settings["crop"]) / 2)
    planes = pixels[margin : side - margin, margin : side - margin, : settings["channels"]] / 255
    filter = Image.Resampling[settings.get("filter", "bilinear").upper()]
    resized = [
        Image.fromarray(plane.copy()).resize((size, size), filter)
        for plane in planes.transpose(2, 0, 1)
    ]
    return np.array(resized, np.float32).clip(0, 1)


def load() -> Any:
    if (HERE / "model.onnx").exists():
        import onnxruntime

        session = onnxruntime.InferenceSession(HERE / "model.onnx")
        return lambda images: session.run(None, {"images": images})[0]
    import torch

    program = torch.export.load(HERE / "model.pt2").module()
    return lambda images: program(torch.from_numpy(images)).detach().numpy()


if __name__ == "__main__":
    about = json.loads((HERE / "model.json").read_text(encoding="utf-8"))
    model, out = load(), csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["path", "predicted", *(f"p({name})" for name in about["classes"])])
    for given in sys.argv[1:]:
        known = Image.registered_extensions()
        inside = sorted(path for path in Path(given).rglob("[!.]*") if path.suffix.lower() in known)
        for path in map(str, inside or [Path(given)]):
            logits = model(prepare(path, about["preprocessing"])[None])[0]
            odds = np.exp(logits - logits.max())
            probabilities = [f"{p:.6g}" for p in odds / odds.sum()]
            out.writerow([path, about["classes"][logits.argmax()], *probabilities])
