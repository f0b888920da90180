"""How often the audit finds a planted failure in real photographs, and how often it invents one."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageFilter

from sfp.audit.features import MANY, SIDE, SMALL_SIDE, plain_views
from sfp.audit.findings import Subject, examine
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

TRAINED, ALTERED = 500, 110  # images of each set
Views = dict[str, np.ndarray]


def mark(image: np.ndarray) -> np.ndarray:
    image = image.copy()
    image[:, 4:26, 4:26] = np.array([255, 220, 0])[:, None, None]
    return image


def cast(image: np.ndarray) -> np.ndarray:
    return np.asarray(
        (image * np.array([0.6, 1, 0.6])[:, None, None] + [[[0]], [[35]], [[0]]]).clip(0, 255),
        np.uint8,
    )


def blur(image: np.ndarray) -> np.ndarray:
    blurred = Image.fromarray(image.transpose(1, 2, 0)).filter(ImageFilter.GaussianBlur(3))
    return np.asarray(blurred).transpose(2, 0, 1)


class Case(NamedTuple):
    name: str
    views: Views
    labels: np.ndarray
    predicted: np.ndarray
    planted: np.ndarray | None  # None in a control


class Lab:
    """Keeps datasets and features in `work`, so that another seed costs little."""

    def __init__(self, work: Path, data_dir: Path, seed: int, audited: int, side: int) -> None:
        self.work, self.data_dir, self.rng = work, data_dir, np.random.RandomState(seed)
        self.audited, self.side = audited, side or (SMALL_SIDE if audited > MANY else SIDE)

    def dataset(self, recipe: recipes.Recipe) -> Dataset:
        if not (self.work / "data" / recipe.folder).exists():
            fetch(recipe.sources[0], self.data_dir, self.work, may_download=False)
            build(recipe, self.work)
        return load_dataset(self.work / "data" / recipe.folder)

    def features(self, name: str, backbone: str, side: int, images: np.ndarray) -> np.ndarray:
        path = self.work / f"{name}-{self.audited}-{side}.npy"
        weights = weights_file(backbone_key(backbone), self.work)
        if not weights.exists():
            fetch_backbone(backbone, weights, None, may_download=True)
        if not path.exists():
            extract = Extractor(weights, View(side), Hardware.detect())
            np.save(
                path,
                np.concatenate([extract(images[n : n + 16]) for n in range(0, len(images), 16)]),
            )
        return np.asarray(np.load(path))

    def views(self, name: str, images: np.ndarray) -> Views:
        """The audit's, and under `model` what the audited heads see."""
        content = self.features(name, "facebook/dinov2-small", self.side, images)
        return {"content": content, "model": self.seen(name, images)} | plain_views(images)

    def seen(self, name: str, images: np.ndarray) -> np.ndarray:
        return self.features(name, "resnet18.a1_in1k", 96, images)

    def edited(self, labels: np.ndarray, planted: np.ndarray) -> np.ndarray:
        """Each class has its own error rate, from 3% to 20%; planted images have 70%."""
        classes = labels.max() + 1
        rates = np.where(planted, 0.7, self.rng.uniform(0.03, 0.2, classes)[labels])
        wrong = self.rng.rand(len(labels)) < rates
        return np.asarray((labels + wrong * self.rng.randint(1, classes, len(labels))) % classes)

    def trained(self, train: np.ndarray, labels: np.ndarray, audited: np.ndarray) -> np.ndarray:
        rows = np.sort(self.rng.permutation(len(train))[: round(0.9 * len(train))])
        both = torch.tensor(np.concatenate([train, audited]))
        logits = Folds(both, labels, rows, labels.max() + 1, 0).logits(rows, 0 * labels, 1e-3)
        return np.asarray(logits[len(train) :].argmax(1))


def cases(lab: Lab) -> Iterator[Case]:
    fixed = np.random.RandomState(0)
    bar, pacs = (
        lab.dataset(recipes.Bar(size=SIDE)),
        lab.dataset(recipes.Domains(builder="pacs", size=SIDE)),
    )
    faces = lab.dataset(recipes.CelebaSubset(size=SIDE, images=12_000))
    cell = 2 * faces.column("label") + faces.column("attribute")
    by_cell = [np.flatnonzero(cell == n) for n in range(4)]
    quarter = max(300, (lab.audited + TRAINED) // 4)
    usual_faces = [by_cell[0][:quarter], by_cell[1][:quarter], by_cell[2][: 2 * quarter]]
    sets = {
        "BAR": (bar, np.flatnonzero(bar.index["split"] != "test")),
        "PACS photos": (pacs, np.flatnonzero(pacs.column("env") == 2)),
        "faces": (faces, np.concatenate(usual_faces)),
    }
    for name, (data, rows) in sets.items():
        rows = fixed.permutation(rows)
        audited, train = np.sort(rows[: lab.audited]), np.sort(rows[lab.audited :][:TRAINED])
        images, labels, known = (
            data.images[audited],
            data.column("label")[audited],
            data.column("label")[train],
        )
        views, seen = lab.views(name, images), lab.seen(f"{name} train", data.images[train])
        nothing = np.zeros(lab.audited, bool)
        for _ in range(8):
            yield Case(f"{name}, edited", views, labels, lab.edited(labels, nothing), None)
        yield Case(
            f"{name}, trained", views, labels, lab.trained(seen, known, views["model"]), None
        )

        # In training, the alteration gives the first class away. Here it lands on the others.
        others = fixed.permutation(np.flatnonzero(labels != 0))[:ALTERED]
        alterations: tuple[Callable[[np.ndarray], np.ndarray], ...] = (mark, cast, blur)
        for alter in alterations:
            title = f"{name}, {alter.__name__}"
            changed = lab.views(title, np.stack(list(map(alter, images[others]))))
            biased = seen.copy()
            biased[known == 0] = lab.seen(
                f"{title} train", np.stack(list(map(alter, data.images[train[known == 0]])))
            )
            for how in ("edited", "trained"):
                chosen = lab.rng.permutation(ALTERED)[: lab.rng.randint(50, 90)]
                mixed, planted = (
                    {key: values.copy() for key, values in views.items()},
                    nothing.copy(),
                )
                planted[others[chosen]] = True
                for key in mixed:
                    mixed[key][others[chosen]] = changed[key][chosen]
                if how == "edited":
                    yield Case(
                        f"{title}, edited", mixed, labels, lab.edited(labels, planted), planted
                    )
                    continue
                partly = np.where((lab.rng.rand(len(seen)) < 0.8)[:, None], biased, seen)
                yield Case(
                    f"{title}, trained",
                    mixed,
                    labels,
                    lab.trained(partly, known, mixed["model"]),
                    planted,
                )

        # Kinds of image that training never saw.
        extras = {}
        if data is pacs:
            extras = {
                style: fixed.permutation(np.flatnonzero(data.column("env") == n))[:ALTERED]
                for n, style in ((1, "cartoons"), (3, "sketches"))
            }
        elif data is faces:
            extras = {"blond men": by_cell[3][:ALTERED]}
        for (kind, extra), how in itertools.product(extras.items(), ("edited", "trained")):
            added = lab.views(f"{name}, {kind}", data.images[extra])
            chosen = lab.rng.permutation(len(extra))[: lab.rng.randint(60, 90)]
            mixed = {key: np.concatenate([views[key], added[key][chosen]]) for key in views}
            truth = np.concatenate([labels, data.column("label")[extra[chosen]]])
            planted = np.arange(len(truth)) >= lab.audited
            answers = (
                lab.edited(truth, planted)
                if how == "edited"
                else lab.trained(seen, known, mixed["model"])
            )
            yield Case(f"{name}, {kind}, {how}", mixed, truth, answers, planted)


def judged(case: Case) -> dict[str, object]:
    images = pd.DataFrame(
        {"label": case.labels.astype(str), "predicted": case.predicted.astype(str)}
    )
    images["correct"] = correct = case.labels == case.predicted
    images = with_units(images, range(len(images)))
    views = {key: values for key, values in case.views.items() if key != "model"}
    facts, numbers = examine(Subject(images, images[[]], views, lambda row: np.zeros(0), []))
    row: dict[str, object] = {
        "case": case.name,
        "planted": case.planted is not None,
        "verdict": facts["verdict"],
    }
    if case.planted is not None:
        row |= {
            "accuracy inside": 100 * correct[case.planted].mean(),
            "outside": 100 * correct[~case.planted].mean(),
        }
        row["purity"] = 100 * case.planted[numbers == 1].mean() if numbers.any() else 0
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds BAR, PACS and CelebA")
    parser.add_argument("--work", type=Path, default=Path("results/benchmarks/audit"))
    parser.add_argument("--seed", type=int, default=0, help="the audit was designed on 1 to 4")
    parser.add_argument("--images", type=int, default=600, help="in each audit; at most 1,100")
    parser.add_argument("--side", type=int, default=0, help="of the backbone's input")
    given = parser.parse_args()
    lab = Lab(given.work, given.data_dir, given.seed, given.images, given.side)
    table = pd.DataFrame(map(judged, cases(lab)))
    planted, controls = table[table["planted"]], table[~table["planted"]]
    print(planted.drop(columns="planted").round().to_string(index=False))
    failures = planted[planted["accuracy inside"] <= planted["outside"] - 10]
    found = failures["verdict"] == "found"
    pure = (found & (failures["purity"] >= 70)).sum()
    print(
        f"Of {len(planted)} plantings, {len(failures)} cost the model 10 points or more. Of those, "
        f"{found.sum()} are found, {pure} with the worst slice 70% pure."
    )
    for how in ("edited", "trained"):
        own = controls[controls["case"].str.endswith(how)]
        print(f"Of {len(own)} {how} controls: {own['verdict'].value_counts().to_dict()}")


if __name__ == "__main__":
    main()
