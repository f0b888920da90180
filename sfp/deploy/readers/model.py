"""Any model that takes images, opened and ready to answer."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timm.data import ImageNetInfo

from sfp.core.errors import UserError, describe, first_few
from sfp.data.images import open_rgb
from sfp.data.listing import File
from sfp.data.packing.reading import loosely
from sfp.deploy import predict
from sfp.deploy.readers import forms, networks
from sfp.deploy.readers.class_names import numbers_for
from sfp.deploy.readers.configs import add_stated, config_in
from sfp.deploy.readers.networks import TorchNetwork
from sfp.deploy.readers.onnx_files import OnnxNetwork
from sfp.deploy.readers.probabilities import LOGITS, as_probabilities
from sfp.deploy.readers.settings import ASSUMED, IMAGENET, Settings
from sfp.models.preparation import Preparation, Processor

USUAL = {
    "size": 224,
    "crop": "squash",
    "filter": "bilinear",
    **IMAGENET,
}
WHOLE_PREPARATION = ("size", "crop", "mean", "std")  # the flags that replace an image processor
WORDNET_ID = re.compile(r"n\d{8}")  # as ImageNet's folders are named


class Model:
    """A model in any form that `forms.model_file` finds.

    Args:
        path: A file, a folder or a hub name.
        settings: The flags. They gain what the model states, and what is assumed.
        to_train: Whether it will be trained further, which asks more of it.
        strict: Whether to refuse a model that can only be used in part. Otherwise the reasons
            are kept in `objections`.
    """

    def __init__(
        self, path: Path, settings: Settings, to_train: bool = False, strict: bool = True
    ) -> None:
        self.path = path
        self.settings = settings
        self.file = forms.model_file(path)
        self.objections: list[str] = []
        self._to_train = to_train
        self._strict = strict
        self._own_preparation: Callable[[File], np.ndarray] | None = None
        if to_train and self.file.suffix != ".safetensors":
            raise UserError(
                f"{path} cannot be trained. Give a timm or transformers folder, safetensors "
                "weights with --architecture, a run or an export."
            )
        with self._explained():
            self.network = self._open_onnx() if self._is_onnx() else self._open_safetensors()
            if not self._own_preparation:
                self._complete_preparation()
        self.score_kind = settings.get("scores") or self.network.score_kind
        if to_train and self.score_kind not in (LOGITS, None):
            self._object(f"{path} cannot be trained, since its scores are {self.score_kind}.")

    def preparation(self, **changes: Any) -> Callable[[File], np.ndarray]:
        """Return what turns an image file into the network's input, with any settings changed."""
        if self._own_preparation:
            return self._own_preparation
        values = self.settings | changes
        preparation = Preparation.from_settings(values | normalisation_in(values))
        return lambda file: preparation(open_rgb(file))

    def probabilities(self, files: Sequence[File], **changes: Any) -> np.ndarray:
        """Return a probability for each image and class, with any settings changed."""
        scores = self._scores(files, **changes)
        return as_probabilities(scores, self.score_kind, origin=str(self.path))

    def classes(self, file: File, labels: Iterable[str] = ()) -> list[str]:
        """Name each class, in the outputs' order. One image shows whether the model fits."""
        outputs = self._scores([file]).shape[1]
        count = max(outputs, 2)
        names = sorted(set(labels))
        if count == 1000 and _are_wordnet_ids(names):
            in_imagenet = ImageNetInfo().label_names()
            self.settings.add(f"{ASSUMED}, ImageNet's order", classes=in_imagenet)
        in_usual_order = names or numbers_for(range(count))
        self.settings.add(ASSUMED, classes=in_usual_order)
        classes = list(self.settings["classes"])
        names_its_one_output = outputs == len(classes) == 1
        if names_its_one_output and not self.settings.is_assumed("classes"):
            classes = _with_opposite(classes[0], names)
            self.settings["classes"] = classes
        if len(classes) != count:
            named = f"the {len(classes)} classes {first_few(classes)}"
            has = "one output to tell two classes apart" if outputs == 1 else f"{count} outputs"
            raise UserError(
                f"{self.path} has {has}, for {named}. "
                f"Name all {count}, in order and with no heading, with --classes."
            )
        return classes

    def _scores(self, files: Sequence[File], **changes: Any) -> np.ndarray:
        with self._explained():
            prepare = self.preparation(**changes)
            batch_size = predict.BATCH
            if len(files) > 1:
                first_image = prepare(files[0])
                if self._heeds_neighbours(first_image):
                    batch_size = 1
            scores = predict.in_batches(self.network, prepare, files, batch_size)
        if not np.isfinite(scores).all():
            raise UserError(f"the outputs of {self.path} are not finite. Check its weights.")
        return scores

    def _heeds_neighbours(self, image: np.ndarray) -> bool:
        """Whether the rest of a batch changes an image's scores, as dynamic quantising does."""
        if not self._is_onnx() and "network" not in self.settings:
            return False  # the libraries' own networks do not
        alone = self.network(image[None])[0]
        another = 3 * image + 1  # with another range and another mean
        pair = np.stack([image, another])
        beside_another = self.network(pair)[0]
        return not np.allclose(alone, beside_another, rtol=1e-4, atol=1e-4)

    def _is_onnx(self) -> bool:
        return self.file.suffix.lower() == ".onnx"

    def _open_onnx(self) -> OnnxNetwork:
        network = OnnxNetwork(self.file)
        record = network.own_record
        weights = self.file.with_name("model.safetensors")
        may_be_an_export = not record and self.file.name == "model.onnx"
        if may_be_an_export and predict.is_ours(weights):
            record = predict.record_in(weights)  # early exports kept it only there
        if record:
            self._follow_record(record["classes"], record["preprocessing"])
        else:
            network.add_stated(self.settings)
            add_stated(self.settings, self.file.parent)
        return network

    def _open_safetensors(self) -> TorchNetwork:
        if predict.is_ours(self.file):
            ours = predict.load_model(self.file)
            self._follow_record(ours.classes, ours.preprocessing)
            save = partial(predict.save_model, ours)
            return TorchNetwork(ours.network, save)

        self._check_files_beside()
        network = self._open_foreign_weights()
        if network.unused:
            unused = first_few(list(network.unused), 8)
            self._object(
                f"{self.file} holds tensors that its network has no place for, so another model "
                f"would be scored: {unused}. {networks.ANOTHER_WAY}"
            )
        return network

    def _open_foreign_weights(self) -> TorchNetwork:
        """Open weights in the user's own network, or in that of the library that they are for."""
        if "network" in self.settings:
            return networks.open_users_network(self.file, self.settings)
        if self._is_of_transformers():
            return networks.open_transformers(self.file.parent, self.settings)
        return networks.open_architecture(self.file, self.settings)

    def _is_of_transformers(self) -> bool:
        is_main_file = forms.MAIN_STEM.fullmatch(self.file.stem)
        if "architecture" in self.settings or not is_main_file:
            return False
        return "model_type" in config_in(self.file.parent)

    def _check_files_beside(self) -> None:
        """Object to an adapter, and to other weights in a folder that was given as a whole."""
        folder = self.file.parent
        is_whole_folder = self.path != self.file
        is_adapter = self.file.stem == "adapter_model"
        has_adapter = (folder / "adapter_config.json").exists()
        others = forms.other_weights(self.file)
        adapter_applies = has_adapter and (is_whole_folder or self._is_of_transformers())
        if is_adapter or adapter_applies:
            self._object(
                f"{folder} holds a PEFT adapter, such as LoRA. Merge it into its base model with "
                "model.merge_and_unload().save_pretrained(NEW_FOLDER), and give that folder."
            )
        elif is_whole_folder and others:
            self._object(
                f"{folder} also holds {first_few(others)}, which would not be used. If they are no "
                f"part of the model, give {self.file}. {networks.ANOTHER_WAY}"
            )

    def _follow_record(self, classes: list[str], preprocessing: dict[str, Any]) -> None:
        """Feed a model of ours as it was trained. The flags are for other people's models."""
        self.settings.clear()
        stated = {key: preprocessing[key] for key in ("size", "crop", "fit")}
        self.settings.add("the model's own record", classes=classes, **stated)
        self._own_preparation = partial(predict.prepared_file, preprocessing)

    def _complete_preparation(self) -> None:
        """Use the model's image processor if it has one, and assume what is still not known."""
        settings = self.settings
        folder = self.file.parent
        is_grey = settings.get("channels") == 1
        if Processor.is_in(folder) and self._config_applies():
            self._use_processor(Processor(folder, is_grey))
        config_file = str(folder / "config.json")
        settings.add(config_file, size=self._size_in_config())
        settings.add(ASSUMED, **USUAL)
        if is_grey:
            for key in ("mean", "std"):
                over_colours = float(np.mean(settings[key]))
                settings[key] = [over_colours]
        if not self._own_preparation:
            _check_scale(settings)

    def _config_applies(self) -> bool:
        """Whether the files beside the model describe it: --architecture may name another."""
        if self._is_onnx() or "network" in self.settings:
            return True
        if "architecture" not in self.settings:
            return True
        named, _, _ = self.settings["architecture"].partition(".")  # without timm's tag
        config = config_in(self.file.parent)
        return bool(config.get("architecture") == named)

    def _size_in_config(self) -> int | None:
        if not self._config_applies():
            return None
        return config_in(self.file.parent).get("image_size")

    def _use_processor(self, processor: Processor) -> None:
        """Run the processor itself. Flags and training need plain settings that do the same."""
        settings = self.settings
        flagged = [settings.is_flag(key) for key in WHOLE_PREPARATION]
        is_changed = any(flagged) or settings.is_flag("bgr")
        is_replaced = all(flagged)
        needs_settings = is_changed or self._to_train
        if needs_settings and not is_replaced and not processor.is_reproduced():
            self._object(
                f"the {processor.name} of {self.path} does more to an image than a size, a crop, "
                "a mean and a std say, so sfp can neither train with it nor change a part of it. "
                "State the whole preparation with --input-size, --crop, --mean, --std and, if it "
                "takes blue first, --bgr."
            )
        origin = f"the image processor in {processor.folder}"
        settings.add(origin, **processor.stated())
        if not is_changed:
            self._own_preparation = lambda file: processor(open_rgb(file))

    def _object(self, reason: str) -> None:
        """Refuse the model, or only note the reason if it was not opened strictly."""
        if self._strict:
            raise UserError(reason)
        self.objections.append(reason)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn whatever a library raises into a message for the user."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each library has errors of its own for a model that is amiss
            reason = describe(error).strip()[:300]
            raise UserError(
                f"{self.path} cannot be used ({reason}). Check the file and "
                "--input-size, or give a CSV of its predictions."
            ) from None


def normalisation_in(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the mean and the std, with what GoogLeNet's `transform_input` does folded in."""
    mean = settings.get("mean", 0)
    std = settings.get("std", 1)
    if not settings.get("transform_input"):
        return {"mean": mean, "std": std}
    # It maps x to x * scale + shift, which takes ImageNet's statistics to pixels from -1 to 1.
    scale = 2 * np.array(IMAGENET["std"])
    shift = 2 * np.array(IMAGENET["mean"]) - 1
    std = std / scale
    mean = mean - shift * std
    return {"mean": mean.tolist(), "std": std.tolist()}


def _check_scale(settings: Settings) -> None:
    """Refuse a mean or a std that is meant for pixels from 0 to 255, as Keras states them."""
    mean = np.ravel(settings["mean"])
    std = np.ravel(settings["std"])
    if mean.max() > 1 or std.max() > 1:
        flags = f"--mean {_spaced(mean / 255)} --std {_spaced(std / 255)}"
        raise UserError(
            f"--mean and --std are of pixels from 0 to 1, and the model's, from "
            f"{settings.origins['mean']}, are above 1. If they are of pixels from 0 to 255, "
            f"give {flags}"
        )


def _are_wordnet_ids(names: list[str]) -> bool:
    return bool(names) and all(WORDNET_ID.fullmatch(name) for name in names)


def _spaced(numbers: np.ndarray) -> str:
    return " ".join(f"{number:.6g}" for number in numbers)


def _with_opposite(name: str, labels: list[str]) -> list[str]:
    """Return both classes of a model whose one output is the score of `name`."""
    others = [label for label in labels if loosely(label) != loosely(name)]
    if not others:
        return [f"not {name}", name]
    is_one_of_two = len(labels) == 2 and len(others) == 1
    if is_one_of_two:
        return [*others, name]
    return [name]
