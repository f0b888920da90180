"""Open any model that takes images, and get its answers."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import bdtr, softmax
from timm.data import ImageNetInfo, create_transform

from sfp.core.errors import UserError, describe, first_few
from sfp.core.files import write_atomic
from sfp.data.images import SUFFIXES, is_image, open_rgb
from sfp.data.listing import File, list_files
from sfp.data.packing.pack import naturally
from sfp.data.sources.fetch import from_hub
from sfp.deploy import predict
from sfp.deploy.outputs import check_output
from sfp.deploy.readers import libraries
from sfp.deploy.readers.onnx_files import open_onnx
from sfp.deploy.readers.settings import ASSUMED, PICKLED, SCALES, Prepare, Settings, in_words
from sfp.report.tables.formats import to_csv

HUB_NAME = r"[\w-]+/[\w.-]+(@\w+)?|\w+\.\w*in\d+k\w*"
USUAL = {"size": 224, "crop": "squash", "filter": "bilinear"} | SCALES["ImageNet's statistics"]
MAIN_FILE = r"model(-0+1-of-\d+)?"
SAMPLE = 96  # images on which other usual settings are tried


class Model:
    def __init__(self, path: Path, settings: Settings, to_train: bool = False) -> None:
        self.path, self.settings = path, settings
        self.file = _file_in(path if path.exists() else _from_hub(path))
        if to_train and self.file.suffix != ".safetensors":
            raise UserError(
                f"{path} cannot be trained. Give a timm or transformers folder, safetensors "
                "weights with --architecture, a run or an export."
            )
        with self._explained():
            self.loaded: Any = _opened(self.file, settings)
        if not settings.prepare:
            settings.add(ASSUMED, **USUAL)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each library has errors of its own for a model that is amiss
            raise UserError(
                f"{self.path} cannot be used ({describe(error).strip()[:300]}). Check the file and "
                "--input-size, or give a CSV of its predictions."
            ) from None

    def preparation(self, **changes: Any) -> Prepare:
        return self.settings.prepare or _preparation(self.settings | changes)

    def probabilities(self, files: Sequence[File], **changes: Any) -> np.ndarray:
        with self._explained():
            scores = predict.in_batches(self.loaded, self.preparation(**changes), files)
        if not np.isfinite(scores).all():
            raise UserError(f"the outputs of {self.path} are not finite. Check its weights.")
        are_shares = ((scores >= 0) & (scores <= 1)).all()
        if scores.shape[1] == 1:  # the second class's logit or probability
            scores = np.hstack([1 - scores if are_shares else 0 * scores, scores])
        is_softmax = are_shares and np.allclose(scores.sum(1), 1, atol=1e-2)
        return scores if is_softmax else np.asarray(softmax(scores, 1))

    def classes(self, file: File, labels: Sequence[str] = ()) -> list[str]:
        """The name of each output. One image shows early whether the model fits."""
        count, names = self.probabilities([file]).shape[1], sorted(set(labels))
        if count == 1000 and names and all(re.fullmatch(r"n\d{8}", name) for name in names):
            self.settings.add(f"{ASSUMED}, ImageNet's order", classes=ImageNetInfo().label_names())
        self.settings.add(ASSUMED, classes=names or list(map(str, range(count))))
        if len(classes := self.settings["classes"]) != count:
            raise UserError(
                f"{self.path} has {count} outputs, for the {len(classes)} classes "
                f"{first_few(classes)}. Name every output, in order, with --classes."
            )
        return list(classes)

    def doubt(self, files: list[File], labels: np.ndarray, picked: np.ndarray) -> None:
        """Warn if another usual choice for what was assumed scores clearly better on a sample."""
        rows, settings = np.random.RandomState(0).permutation(len(files))[:SAMPLE], self.settings
        orders, inputs = {"": np.array(settings["classes"])}, {"": picked[rows]}
        right = orders[""][picked[rows]] == labels[rows]
        if settings.is_assumed("classes"):
            numeric = sorted(settings["classes"], key=naturally)
            orders[f"numeric class order (--classes {' '.join(numeric[:20])})"] = np.array(numeric)
        for name, scale in SCALES.items() if settings.is_assumed("std") and any(~right) else ():
            flags = " ".join(f"--{key} {in_words(scale[key]).replace(',', '')}" for key in scale)
            found = self.probabilities([files[row] for row in rows], **scale)
            inputs[f"{name} ({flags})"] = found.argmax(1)
        tried = {(a, b): orders[b][inputs[a]] == labels[rows] for a in inputs for b in orders}
        choice, best = max(tried.items(), key=lambda item: item[1].sum())
        if any(choice) and bdtr((right & ~best).sum(), (right != best).sum(), 0.5) < 0.02:
            settings.doubts.append(
                f"With {' and '.join(filter(None, choice))}, a sample of {len(rows)} images scores "
                f"{best.mean():.1%}, against {right.mean():.1%}. Nothing was switched."
            )


def predict_files(model: Model, sources: Sequence[Path], out: Path | None) -> None:
    files = []
    for source in sources:
        found = [file for file in list_files(source) if is_image(file.name) or source.is_file()]
        if not found:
            raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
        files += found
    check_output(out, [model.path, *sources], [b"path,predicted,p("])
    table = predict.prediction_table(files, model.classes(files[0]), model.probabilities(files))
    print(*model.settings.describe(), sep="\n", file=sys.stderr)
    write_atomic(out, to_csv(table)) if out else sys.stdout.write(to_csv(table))


def _preparation(values: dict[str, Any]) -> Prepare:
    """timm's own transform for evaluation, which is torchvision's too."""
    squashes, is_grey = values["crop"] == "squash", values.get("channels") == 1
    height, width = np.broadcast_to(values["size"], 2).tolist()
    transform = create_transform(
        (3, height, width),
        interpolation=values["filter"],
        mean=np.ravel(values["mean"]).tolist(),
        std=np.ravel(values["std"]).tolist(),
        crop_pct=1.0 if squashes else values["crop"],
        crop_mode="squash" if squashes else values.get("fit", "center"),
    )

    def prepare(file: File) -> np.ndarray:
        image = open_rgb(file).convert("L" if is_grey else "RGB").convert("RGB")
        image = Image.merge("RGB", image.split()[::-1]) if values.get("bgr") else image
        return np.asarray(transform(image).mean(0, True) if is_grey else transform(image))

    return prepare


def _file_in(path: Path) -> Path:
    files = [path] if path.is_file() else [*path.glob("*.safetensors"), *path.glob("*.onnx")]
    files = [file for file in files if re.fullmatch(MAIN_FILE, file.stem)][:1] or files
    if len(files) != 1 or path.suffix.lower() in PICKLED:
        raise UserError(
            f"{path} is not one model in safetensors or ONNX, and a pickle can run code. Save its "
            "state_dict with safetensors.torch.save_file, or give a CSV of its predictions."
        )
    return files[0]


def _opened(file: Path, settings: Settings) -> Any:
    ours = file.with_name("model.safetensors") if file.name == "model.onnx" else file
    is_transformers = "model_type" in libraries.config_in(file.parent)
    outputs: Any
    if predict.is_ours(ours):
        about = vars(model := predict.load_model(ours))
        outputs = libraries.Loaded(model.network, partial(predict.save_model, model))
    elif file.suffix.lower() == ".onnx":
        outputs, about = open_onnx(file, settings)
        libraries.add_stated(settings, file.parent)
    elif is_transformers and re.fullmatch(MAIN_FILE, file.stem) and "architecture" not in settings:
        return libraries.open_transformers(file.parent, settings)
    else:
        return libraries.open_weights(file, settings)
    if about:  # it was trained on this preparation, and normalises it itself
        settings.clear()
        stated = {key: about["preprocessing"][key] for key in ("size", "crop", "fit")}
        settings.add("the model's own record", classes=about["classes"], **stated)
        settings.prepare = partial(predict.prepared_file, about["preprocessing"])
    return outputs


def _from_hub(path: Path) -> Path:
    is_file = path.suffix in (".onnx", ".safetensors", ".csv") or Path(path.parts[0]).is_dir()
    if is_file or not re.fullmatch(HUB_NAME, str(path)):
        raise UserError(f"{path} does not exist. Give a model's folder, file or hub name.")
    repository = str(path) if path.parts[1:] else f"timm/{path}"
    return from_hub(repository, True, f"There is no folder {path} either. Check the name.")
