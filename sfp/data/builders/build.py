"""A recipe to a dataset folder; or, for a rehearsal, a dataset to a sample of it."""

from pathlib import Path

from sfp.core.files import content_digest, digest
from sfp.data.builders import digits
from sfp.data.builders.bar import build_bar
from sfp.data.builders.built import Built
from sfp.data.builders.celeba import build_celeba
from sfp.data.builders.domains import build_domains
from sfp.data.builders.mnist import Mnist, read_mlxtend, read_mnist
from sfp.data.builders.objects import build_objects
from sfp.data.builders.shortcuts import build_shortcut
from sfp.data.builders.waterbirds import build_waterbirds
from sfp.data.listing import Listing
from sfp.data.sources.fetch import fetched
from sfp.specs import recipes
from sfp.store.datasets import load_dataset, write_dataset

SAMPLE_IMAGES = 96  # of each split, unless it has more cells than that


def build(recipe: recipes.Recipe, results: Path, workers: int = 1, name: str = "") -> Path:
    """Write a recipe's dataset under results/data, from sources that have been fetched.

    `name` is its folder, where an earlier release gave it another than today's.
    """
    raw = {source: fetched(source, results) for source in recipe.sources}
    built = _run_builder(recipe, raw, workers)
    if "file" in built.index:
        # Sorted, so that the same photographs in any order and under any names give one value.
        contents = sorted(content_digest(file.read()) for file in built.index["file"])
        built.meta.fingerprint = digest(contents, length=16)
    folder = results / "data" / (name or recipe.folder)
    write_dataset(folder, built.images, built.index, built.meta)
    return folder


def _run_builder(recipe: recipes.Recipe, raw: dict[str, Listing], workers: int) -> Built:
    match recipe:
        case recipes.FullColoredMnist():
            return digits.full_colored_mnist(recipe, _read_digits(recipe, raw))
        case recipes.ColoredMnist():
            return digits.colored_mnist(recipe, _read_digits(recipe, raw))
        case recipes.RotatedMnist():
            return digits.rotated_mnist(recipe, _read_digits(recipe, raw))
        case recipes.Objects():
            return build_objects(
                recipe=recipe,
                coco=raw["coco"],
                places=raw.get("places365"),
                workers=workers,
            )
        case recipes.Domains():
            return build_domains(recipe, raw[recipe.sources[0]], workers)
        case recipes.Waterbirds():
            return build_waterbirds(recipe, raw["waterbirds"], workers)
        case recipes.Celeba():
            return build_celeba(recipe, raw["celeba"], workers)
        case recipes.Bar():
            return build_bar(recipe, raw["bar"], workers)
        case recipes.Shortcut():
            return build_shortcut(recipe, raw[recipe.source], workers)
    raise TypeError(f"no builder takes a {type(recipe).__name__}")


def _read_digits(recipe: recipes.Digits, raw: dict[str, Listing]) -> Mnist:
    if recipe.source == "mlxtend":
        return read_mlxtend(recipe.seed)
    return read_mnist(raw["mnist"], recipe.seed)


def write_sample(source: Path, out: Path, largest_side: int, caveat: str) -> None:
    """Write a small sample of a dataset, with an image from each of its cells.

    A cell is the rows that agree in split, label, environment and attribute.
    """
    data = load_dataset(source)
    shuffled = data.index.sample(frac=1, random_state=0)
    turn = shuffled.groupby(list(shuffled)).cumcount()  # every cell gives one before any gives two
    turn = turn.sort_values(kind="stable")
    in_turn = shuffled.loc[turn.index]
    rank_in_split = in_turn.groupby("split").cumcount()
    is_wanted = (rank_in_split < SAMPLE_IMAGES) | (turn == 0)
    rows = turn.index[is_wanted].sort_values()

    side = data.meta.input_size or data.images.shape[-1]
    changes = {
        "input_size": min(side, largest_side),
        "caveats": [caveat, *data.meta.caveats],
    }
    meta = data.meta.model_copy(update=changes)
    images = (data.images[row] for row in rows)
    write_dataset(out, images, data.index.loc[rows], meta)
