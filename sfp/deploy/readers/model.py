"""Open any model, and get its answers to images."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.special import bdtr, softmax

from sfp.core.errors import UserError, describe, first_few
from sfp.data.images import load_all
from sfp.data.listing import File
from sfp.data.packing.entries import Entry
from sfp.data.packing.pack import naturally
from sfp.deploy.readers.prediction_files import answers_in, as_labelled
from sfp.deploy.readers.settings import ASSUMED, SCALES, Answers, Flags, Network, Prepare
from sfp.store.runs import find_run

PICKLED = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin", ".pt2", ".joblib", ".h5", ".keras")
HUB_NAME = r"[\w-]+/[\w.-]+|\w+\.\w*(?:in1k|in21k|in22k|in12k)\w*"
SAMPLE = 96  # images on which other usual settings are tried


class Model:
    """`network` is None for a file of predictions."""

    def __init__(self, given: Path, flags: Flags) -> None:
        self.name, self.path, self.flags = str(given), find_run(given), flags
        with self._explained():
            self.network = _network_at(self.path, flags)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError):
            raise
        except Exception as error:  # each library has errors of its own for a model that is amiss
            raise UserError(
                f"{self.name} cannot be used ({describe(error).strip()[:300]}). Check the file and "
                "--input-size, or give a CSV of its predictions."
            ) from None

    def probabilities(
        self, files: Sequence[File], workers: int = 1, prepare: Prepare | None = None
    ) -> np.ndarray:
        """Files x outputs."""
        if not self.network:
            raise UserError(f"{self.name} is not a model that can be run. Give the model itself.")
        with self._explained():
            # Forked workers can hang in torch, once this process has used its threads.
            images, parts = (
                load_all(prepare or self.network.prepare, files, workers, threads=True),
                [],
            )
            while batch := list(islice(images, 32)):
                parts.append(self.network.outputs(np.stack(batch)))
        scores = np.concatenate(parts)
        if not np.isfinite(scores).all():
            raise UserError(
                f"the outputs of {self.name} are not finite. Check its weights and input."
            )
        if scores.shape[1] == 1:  # the second class's logit or probability
            is_probability = ((scores >= 0) & (scores <= 1)).all()
            scores = np.hstack([1 - scores if is_probability else 0 * scores, scores])
        are_probabilities = (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-2)
        return np.asarray(
            scores / scores.sum(1, keepdims=True) if are_probabilities else softmax(scores, 1)
        )

    def classes(self, count: int, labels: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """The name of each of its `count` outputs, and every setting with where it came from."""
        assert self.network
        settings = self.network.settings
        if count == 1000 and labels and all(re.fullmatch(r"n\d{8}", name) for name in labels):
            from timm.data import ImageNetInfo

            if not set(labels) & set(settings.values.get("classes", ())):
                settings.values.pop("classes", None)
                settings.add("ImageNet's order", classes=ImageNetInfo().label_names())
        settings.add(ASSUMED, False, classes=sorted(set(labels)) or list(map(str, range(count))))
        classes, origin = settings.values["classes"], settings.origins["classes"]
        if len(classes) != count:
            raise UserError(
                f"{self.name} has {count} outputs, for the {len(classes)} classes "
                f"{first_few(classes)}. Name every output, in order, with --classes."
            )
        order = f"Class order, from {origin}: {first_few(classes, 12)}"
        return classes, [*settings.describe(), order, *self.network.notes]

    def answer(self, entries: Sequence[Entry], workers: int = 1) -> Answers:
        if not self.network:
            return answers_in(File(self.path.parent, self.path.name), self.flags, entries)
        files, labels = (
            [entry.file for entry in entries],
            [entry.cells["label"] for entry in entries],
        )
        classes, used = self.classes(self.probabilities(files[:1]).shape[1], labels)  # fails early
        classes = as_labelled(classes, labels)
        found = self.probabilities(files, workers)
        doubts = self._better_choices(files, np.array(labels), np.array(classes), found.argmax(1))
        return Answers([classes[n] for n in found.argmax(1)], found.max(1), used, doubts)

    def _better_choices(
        self, files: list[File], labels: np.ndarray, classes: np.ndarray, picked: np.ndarray
    ) -> list[str]:
        """Where nothing was stated, the usual choice that scores best, if it clearly wins."""
        assert self.network
        settings, rows = (
            self.network.settings,
            np.random.RandomState(0).permutation(len(files))[:SAMPLE],
        )
        right, orders, inputs = (
            classes[picked[rows]] == labels[rows],
            {"": classes},
            {"": picked[rows]},
        )
        if "classes" not in settings.stated:
            numeric = sorted(classes, key=naturally)
            orders[f"numeric class order (--classes {first_few(numeric, 12).replace(',', '')})"] = (
                np.array(numeric)
            )
        for name, scale in (
            SCALES.items() if "std" not in settings.stated and (~right).sum() > 5 else ()
        ):
            found = self.probabilities(
                [files[row] for row in rows], 1, settings.preparation(**scale)
            )
            mean, std = (" ".join(f"{each:.4g}" for each in scale[key]) for key in ("mean", "std"))
            inputs[f"{name} (--mean {mean} --std {std})"] = found.argmax(1)
        tried = {(a, b): orders[b][inputs[a]] == labels[rows] for a in inputs for b in orders}
        choice, best = max(tried.items(), key=lambda item: item[1].sum())
        lost, flipped = (right & ~best).sum(), (right != best).sum()
        if not flipped or bdtr(lost, flipped, 0.5) > 0.02:
            return []
        return [
            f"With {' and '.join(filter(None, choice))}, a sample of {len(rows)} images scores "
            f"{100 * best.mean():.1f}%, against {100 * right.mean():.1f}%. Nothing was switched."
        ]


def _network_at(path: Path, flags: Flags) -> Network | None:
    if not path.exists():
        path = _from_hub(path)
    suffix = path.suffix.lower() if path.is_file() else ""
    weights = [] if suffix else sorted(path.glob("*.safetensors")) or sorted(path.glob("*.onnx"))
    if suffix in PICKLED or (path.is_dir() and not weights and any(path.glob("*.bin"))):
        raise UserError(
            f"{path} is not loaded, since a pickle can run code. Save its state_dict with "
            "safetensors.torch.save_file, export it to ONNX, or give a CSV of its predictions."
        )
    if path.is_file() and suffix not in (".onnx", ".safetensors"):
        return None
    from sfp.deploy.predict import load_model
    from sfp.deploy.readers import libraries, onnx_files

    file = path if suffix else path / "model.safetensors"
    ours = file.with_name("model.safetensors") if file.name == "model.onnx" else file
    if _is_ours(ours) and not (flags.architecture and suffix):
        model = load_model(ours)
        return onnx_files.of_ours(libraries.on_device(model.network), vars(model), path, flags)
    is_whole = file.name.startswith("model") and not flags.architecture
    if suffix != ".onnx" and is_whole and "model_type" in libraries.config_in(file.parent):
        if weights and weights[0].suffix == ".onnx":
            return onnx_files.open_onnx(weights[0], flags)
        return libraries.open_transformers(file.parent, flags)
    if not file.exists() and len(weights) != 1:
        raise UserError(
            f"{path} is not a model. Give a run, an export, a timm or transformers folder, or one "
            "file of ONNX, safetensors or predictions."
        )
    file = file if file.exists() else weights[0]
    return (onnx_files.open_onnx if file.suffix.lower() == ".onnx" else libraries.open_weights)(
        file, flags
    )


def _is_ours(path: Path) -> bool:
    if path.name == "model.safetensors" and (path.parent / "provenance.json").exists():
        return True
    if path.suffix != ".safetensors" or not path.exists():
        return False
    with path.open("rb") as file:
        return b'"sfp"' in file.read(64)


def _from_hub(path: Path) -> Path:
    is_file = path.suffix.lower() in (*PICKLED, ".onnx", ".safetensors", ".csv", ".json", ".jsonl")
    if is_file or Path(path.parts[0]).is_dir() or not re.fullmatch(HUB_NAME, str(path)):
        raise UserError(
            f"{path} does not exist. Give a run, an export, a model's folder or hub name, ONNX, "
            "safetensors or a CSV."
        )
    from sfp.models.backbones import from_hub

    repository = str(path) if path.parts[1:] else f"timm/{path}"
    return from_hub(repository, True, f"There is no folder {path} either. Check the name.")
