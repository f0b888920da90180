"""Classifiers that this package did not train: an ONNX file, or safetensors weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sfp.core.errors import UserError, listing, unknown
from sfp.data.images import open_rgb
from sfp.data.listing import File

Logits = Callable[[np.ndarray], np.ndarray]  # from N x 3 x H x W


@dataclass(frozen=True)
class Stated:
    """What the user says of a model. The defaults are what ImageNet models usually take."""

    architecture: str | None = None
    classes: tuple[str, ...] = ()
    size: int | None = None
    crop: float | None = None  # the central share of the shorter side; otherwise it is squashed
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    bgr: bool = False

    def describe(self, size: int) -> str:
        fit = f"the central {self.crop:g} at" if self.crop else "squashed to"
        order = "BGR" if self.bgr else "RGB"
        return f"{fit} {size} px, {order} in [0, 1], less {self.mean}, over {self.std}"

    def load(self, file: File, size: int) -> np.ndarray:
        image = open_rgb(file)
        if self.crop:
            side = round(size / self.crop)
            margin = (side - size) // 2
            image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
            image = image.crop((margin, margin, margin + size, margin + size))
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) / np.float32(255)
        pixels = pixels[..., ::-1] if self.bgr else pixels
        return np.asarray((pixels - self.mean) / self.std, np.float32).transpose(2, 0, 1)


def open_onnx(path: Path, stated: Stated) -> tuple[Logits, int]:
    """With the side of its images."""
    try:
        import onnxruntime
    except ImportError:
        raise UserError("an ONNX model needs: pip install onnxruntime") from None
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # it has an exception class for each cause
        raise UserError(f"{path} is not a whole ONNX model ({str(error)[:200]}).") from None
    given = session.get_inputs()[0]
    kind = {"tensor(float)": np.float32, "tensor(float16)": np.float16}.get(given.type)
    if len(session.get_inputs()) > 1 or len(given.shape) != 4 or not kind:
        raise UserError(
            f"{path} must take one batch of float images. Give a CSV of its predictions."
        )
    channels_last = given.shape[3] in (1, 3) and given.shape[1] not in (1, 3)
    channels, side = given.shape[3 if channels_last else 1], given.shape[2]
    fixed = given.shape[0] if isinstance(given.shape[0], int) and given.shape[0] > 0 else None

    def logits(images: np.ndarray) -> np.ndarray:
        images = images.mean(1, keepdims=True) if channels == 1 else images
        images = (images.transpose(0, 2, 3, 1) if channels_last else images).astype(kind)
        step = fixed or len(images)
        padded = np.resize(images, (-(-len(images) // step) * step, *images.shape[1:]))
        try:
            parts = [
                session.run(None, {given.name: part})[0]
                for part in np.split(padded, len(padded) // step)
            ]
        except Exception as error:
            raise UserError(
                f"{path} cannot take these images; check --input-size ({error})"
            ) from None
        return np.concatenate(parts).reshape(len(padded), -1)[: len(images)].astype(np.float32)

    return logits, stated.size or (side if isinstance(side, int) and side > 0 else 224)


def open_weights(path: Path, stated: Stated) -> tuple[Logits, int]:
    import timm
    import torch
    import torchvision

    from sfp.devices.hardware import Hardware
    from sfp.models.network import misfits, read_weights

    name = stated.architecture
    if not name:
        raise UserError(
            f"{path} holds weights alone. Name their network, as in --architecture resnet18"
        )
    found = read_weights(path)
    for prefix in ("module.", "_orig_mod.", "model."):  # as training wrappers save them
        if all(key.startswith(prefix) for key in found):
            found = {key.removeprefix(prefix): value for key, value in found.items()}
    makers: list[Any] = [timm.create_model] * bool(timm.is_model(name))
    makers += [torchvision.models.get_model] * (name in torchvision.models.list_models())
    if not makers:
        raise UserError(f"--architecture: {unknown('network', name, timm.list_models())}"[:300])
    for make in makers:
        with torch.device("meta"):
            head = list(make(name).state_dict())[-1]
        model = make(name, num_classes=len(found[head]) if head in found else 1).eval()
        state = model.state_dict()
        wrong = misfits(state, found) + [key for key in found if key not in state]
        if not wrong:
            break
    else:
        raise UserError(
            f"{path} is not a {name} of timm or torchvision. These differ:{listing(wrong, 5)}"
        )
    model.load_state_dict(found, strict=False)
    size = getattr(model, "pretrained_cfg", {}).get("input_size", (224,))[-1]
    device = Hardware.for_job("fp32").device
    model.requires_grad_(False).to(device)
    return lambda x: model(torch.from_numpy(x).to(device)).cpu().numpy(), stated.size or size
