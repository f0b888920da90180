"""How often the audit finds a planted failure in real photographs, and how often it invents one.

Each failure is planted twice: by editing predictions, and by really training a head to have it.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageFilter

from sfp.audit.appearance import plain_views
from sfp.audit.audit import examine
from sfp.audit.examined import Examined
from sfp.audit.features import SIDE, side_for
from sfp.data.builders.build import build
from sfp.data.sources.fetch import fetch
from sfp.data.transforms import View
from sfp.deploy.scores import with_units
from sfp.devices.hardware import Hardware
from sfp.methods.base.heads import Folds
from sfp.models.backbones import fetch_backbone
from sfp.specs import recipes
from sfp.specs.model import backbone_key
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.weights import weights_file
from sfp.training.features import Extractor

TRAINED = 500  # images of each set, on which heads are trained
ALTERED = 110  # images that are prepared for each planting
EDITED_CONTROLS = 8  # for each set

Views = dict[str, np.ndarray]
Alteration = Callable[[np.ndarray], np.ndarray]


def mark(image: np.ndarray) -> np.ndarray:
    """Put a yellow square in a corner."""
    marked = image.copy()
    marked[:, 4:26, 4:26] = np.reshape([255, 220, 0], (3, 1, 1))
    return marked


def cast(image: np.ndarray) -> np.ndarray:
    """Give an image a green cast."""
    gains = np.reshape([0.6, 1, 0.6], (3, 1, 1))
    lifts = np.reshape([0, 35, 0], (3, 1, 1))
    return np.asarray((image * gains + lifts).clip(0, 255), np.uint8)


def blur(image: np.ndarray) -> np.ndarray:
    """Put an image out of focus."""
    blurred = Image.fromarray(image.transpose(1, 2, 0)).filter(ImageFilter.GaussianBlur(3))
    return np.asarray(blurred).transpose(2, 0, 1)


@dataclass(frozen=True)
class Case:
    """One audit. `planted` marks the images that should be found, and is None in a control."""

    name: str
    views: Views
    labels: np.ndarray
    predicted: np.ndarray
    planted: np.ndarray | None


class Lab:
    """Keeps datasets and features in `work`, so that another seed costs little."""

    def __init__(self, work: Path, data_dir: Path, seed: int, audited: int, side: int) -> None:
        self.work = work
        self.data_dir = data_dir
        self.audited = audited
        self.side = side or side_for(audited)
        self.rng = np.random.RandomState(seed)
        self.fixed_rng = np.random.RandomState(0)  # for whatever decides the stored features

    def dataset(self, recipe: recipes.Recipe) -> Dataset:
        """Open a dataset, building it first if need be."""
        folder = self.work / "data" / recipe.folder
        if not folder.exists():
            fetch(recipe.sources[0], self.data_dir, self.work, may_download=False)
            build(recipe, self.work)
        return load_dataset(folder)

    def views(self, name: str, images: np.ndarray) -> Views:
        """Return the audit's views, and under `model` what the audited heads see."""
        content = self._features(name, "facebook/dinov2-small", self.side, images)
        return {"content": content, "model": self.seen(name, images)} | plain_views(images)

    def seen(self, name: str, images: np.ndarray) -> np.ndarray:
        """Return the features on which the audited heads work."""
        return self._features(name, "resnet18.a1_in1k", 96, images)

    def _features(self, name: str, backbone: str, side: int, images: np.ndarray) -> np.ndarray:
        path = self.work / f"{name}-{self.audited}-{side}.npy"
        weights = weights_file(backbone_key(backbone), self.work)
        if not weights.exists():
            fetch_backbone(backbone, weights, None, may_download=True)
        if not path.exists():
            extract = Extractor(weights, View(side), Hardware.detect())
            batches = [extract(images[start : start + 16]) for start in range(0, len(images), 16)]
            np.save(path, np.concatenate(batches))
        return np.asarray(np.load(path))

    def edited(self, labels: np.ndarray, planted: np.ndarray) -> np.ndarray:
        """Make up predictions. Each class errs on 3% to 20%, and planted images on 70%."""
        classes = labels.max() + 1
        usual_rates = self.rng.uniform(0.03, 0.2, classes)[labels]
        is_wrong = self.rng.rand(len(labels)) < np.where(planted, 0.7, usual_rates)
        other_labels = (labels + self.rng.randint(1, classes, len(labels))) % classes
        return np.where(is_wrong, other_labels, labels)

    def trained(self, train: np.ndarray, labels: np.ndarray, audited: np.ndarray) -> np.ndarray:
        """Return the predictions for `audited` of a head fitted on nine tenths of `train`."""
        rows = np.sort(self.rng.permutation(len(train))[: round(0.9 * len(train))])
        features = torch.tensor(np.concatenate([train, audited]))
        folds = Folds(features, labels, rows, labels.max() + 1, seed=0)
        logits = folds.logits(rows, np.zeros_like(labels), l2=1e-3)
        return np.asarray(logits[len(train) :].argmax(1))


class Photographs:
    """A set of photographs, parted into those that are audited and those that train a head."""

    def __init__(self, lab: Lab, name: str, data: Dataset, rows: np.ndarray) -> None:
        self.lab = lab
        self.name = name
        self.data = data
        rows = lab.fixed_rng.permutation(rows)
        audited = np.sort(rows[: lab.audited])
        train = np.sort(rows[lab.audited :][:TRAINED])

        self.images = data.images[audited]
        self.labels = data.column("label")[audited]
        self.views = lab.views(name, self.images)
        self.train_images = data.images[train]
        self.train_labels = data.column("label")[train]
        self.train_features = lab.seen(f"{name} train", self.train_images)

    def usual_cases(self) -> Iterator[Case]:
        """Yield the controls, and then each alteration."""
        nothing = np.zeros(len(self.labels), bool)
        for _ in range(EDITED_CONTROLS):
            predicted = self.lab.edited(self.labels, nothing)
            yield Case(f"{self.name}, edited", self.views, self.labels, predicted, None)
        predicted = self.lab.trained(self.train_features, self.train_labels, self.views["model"])
        yield Case(f"{self.name}, trained", self.views, self.labels, predicted, None)

        others = self.lab.fixed_rng.permutation(np.flatnonzero(self.labels != 0))[:ALTERED]
        for alter in (mark, cast, blur):
            yield from self._altered_cases(alter, others)

    def _altered_cases(self, alter: Alteration, rows: np.ndarray) -> Iterator[Case]:
        """Alter some of these rows. In training, that alteration gives the first class away."""
        lab = self.lab
        title = f"{self.name}, {alter.__name__}"
        altered_views = lab.views(title, np.stack([alter(each) for each in self.images[rows]]))
        is_first_class = self.train_labels == 0
        altered_train = np.stack([alter(each) for each in self.train_images[is_first_class]])
        biased = self.train_features.copy()
        biased[is_first_class] = lab.seen(f"{title} train", altered_train)

        for how in ("edited", "trained"):
            chosen = lab.rng.permutation(ALTERED)[: lab.rng.randint(50, 90)]
            planted = np.isin(np.arange(len(self.labels)), rows[chosen])
            views = {key: values.copy() for key, values in self.views.items()}
            for key, values in views.items():
                values[rows[chosen]] = altered_views[key][chosen]
            if how == "edited":
                predicted = lab.edited(self.labels, planted)
            else:
                is_biased = lab.rng.rand(len(biased)) < 0.8
                train = np.where(is_biased[:, None], biased, self.train_features)
                predicted = lab.trained(train, self.train_labels, views["model"])
            yield Case(f"{title}, {how}", views, self.labels, predicted, planted)

    def unseen_cases(self, kind: str, rows: np.ndarray) -> Iterator[Case]:
        """Add some of these rows of the dataset, which are of a kind that training never saw."""
        lab = self.lab
        added = lab.views(f"{self.name}, {kind}", self.data.images[rows])
        for how in ("edited", "trained"):
            chosen = lab.rng.permutation(len(rows))[: lab.rng.randint(60, 90)]
            views = {key: np.vstack([own, added[key][chosen]]) for key, own in self.views.items()}
            labels = np.concatenate([self.labels, self.data.column("label")[rows[chosen]]])
            planted = np.arange(len(labels)) >= lab.audited
            if how == "edited":
                predicted = lab.edited(labels, planted)
            else:
                predicted = lab.trained(self.train_features, self.train_labels, views["model"])
            yield Case(f"{self.name}, {kind}, {how}", views, labels, predicted, planted)


def cases(lab: Lab) -> Iterator[Case]:
    """Yield every audit: on BAR, on PACS's photographs, and on CelebA."""
    bar = lab.dataset(recipes.Bar(size=SIDE))
    not_tested = np.flatnonzero(bar.index["split"] != "test")
    yield from Photographs(lab, "BAR", bar, not_tested).usual_cases()

    pacs = lab.dataset(recipes.Domains(builder="pacs", size=SIDE))
    styles = pacs.column("env")
    photos = Photographs(lab, "PACS photos", pacs, np.flatnonzero(styles == 2))
    yield from photos.usual_cases()
    for style, kind in ((1, "cartoons"), (3, "sketches")):
        rows = lab.fixed_rng.permutation(np.flatnonzero(styles == style))
        yield from photos.unseen_cases(kind, rows[:ALTERED])

    celeba = lab.dataset(recipes.CelebaSubset(size=SIDE, images=12_000))
    groups = 2 * celeba.column("label") + celeba.column("attribute")
    dark_women, dark_men, blond_women, blond_men = (np.flatnonzero(groups == n) for n in range(4))
    quarter = max(300, (lab.audited + TRAINED) // 4)
    usual = np.concatenate([dark_women[:quarter], dark_men[:quarter], blond_women[: 2 * quarter]])
    faces = Photographs(lab, "faces", celeba, usual)
    yield from faces.usual_cases()
    yield from faces.unseen_cases("blond men", blond_men[:ALTERED])


def judged(case: Case) -> dict[str, object]:
    """Audit a case, and say how much of its worst slice was planted."""
    correct = case.labels == case.predicted
    images = pd.DataFrame({"label": case.labels, "predicted": case.predicted}).astype(str)
    images = with_units(images.assign(correct=correct), range(len(images)))
    views = {key: values for key, values in case.views.items() if key != "model"}
    examined = Examined(images, images[[]], views, lambda row: Image.new("RGB", (1, 1)), [])
    row: dict[str, object] = {
        "case": case.name,
        "planted": case.planted is not None,
        "verdict": examine(examined).verdict,
    }
    if case.planted is not None:
        row["accuracy inside"] = 100 * correct[case.planted].mean()
        row["outside"] = 100 * correct[~case.planted].mean()
        in_worst_slice = examined.slice_numbers == 1
        row["purity"] = 100 * case.planted[in_worst_slice].mean() if examined.slices else 0
    return row


def main() -> None:
    """Run every case, and print what was found."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds BAR, PACS and CelebA")
    parser.add_argument("--work", type=Path, default=Path("results/benchmarks/audit"))
    parser.add_argument("--seed", type=int, default=0, help="the audit was designed on 1 to 4")
    parser.add_argument("--images", type=int, default=600, help="in each audit; at most 1,100")
    parser.add_argument("--side", type=int, default=0, help="of the backbone's input")
    options = parser.parse_args()

    lab = Lab(options.work, options.data_dir, options.seed, options.images, options.side)
    table = pd.DataFrame(map(judged, cases(lab)))
    planted = table[table["planted"]]
    print(planted.drop(columns="planted").round().to_string(index=False))

    failures = planted[planted["accuracy inside"] <= planted["outside"] - 10]
    found = failures[failures["verdict"] == "found"]
    print(
        f"Of {len(planted)} plantings, {len(failures)} cost the model 10 points or more. Of those, "
        f"{len(found)} are found, {(found['purity'] >= 70).sum()} with the worst slice 70% pure."
    )
    controls = table[~table["planted"]]
    for how in ("edited", "trained"):
        own = controls[controls["case"].str.endswith(how)]
        print(f"Of {len(own)} {how} controls: {own['verdict'].value_counts().to_dict()}")


if __name__ == "__main__":
    main()
