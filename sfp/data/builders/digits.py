"""FullColoredMNIST, ColoredMNIST and RotatedMNIST."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

from sfp.data.builders import bias
from sfp.data.builders.built import Built
from sfp.data.builders.mnist import Mnist
from sfp.specs.recipes import ColoredMnist, FullColoredMnist, RotatedMnist
from sfp.store.datasets import Meta

DIGITS = [str(digit) for digit in range(10)]
WHITE = np.array(255, np.uint8)
BLACK = np.array(0, np.uint8)


def full_colored_mnist(recipe: FullColoredMnist, mnist: Mnist) -> Built:
    """Build ten digits with ten colours, each of which tends to go with one digit."""
    if recipe.binarised:
        black_and_white = np.where(mnist.images > 0, WHITE, BLACK)
        mnist = replace(mnist, images=black_and_white)
    if recipe.train_images:
        mnist = _with_fewer_to_train(mnist, recipe.train_images, recipe.seed)

    mapping = np.array(recipe.mapping or bias.random_mapping(recipe.mapping_seed))
    coloured_as = mnist.split
    if recipe.val_like_test:
        coloured_as = np.where(mnist.split == "val", "test", mnist.split)
    rng = bias.random_state(recipe.seed)
    index = bias.biased_index(
        labels=mnist.labels,
        split=coloured_as,
        bias=recipe.bias,
        mapping=mapping,
        rng=rng,
    )
    index["split"] = mnist.split

    # Colour follows the true digit, so a wrong label disagrees with shape and colour alike.
    is_spared = coloured_as == "test"
    index["label"] = bias.noisy_labels(
        labels=mnist.labels,
        classes=10,
        noise=recipe.label_noise,
        is_test=is_spared,
        rng=rng,
    )

    palette = bias.AUTHORS_COLORS if recipe.palette == "authors" else bias.COLORS
    rgb_of_attribute = np.array(list(palette.values()), np.uint8)
    colors = rgb_of_attribute[index["attribute"]]
    meta = Meta(
        classes=DIGITS,
        envs=bias.env_names(recipe.bias),
        attributes=list(palette),
        aligned=mapping.tolist(),
        caveats=mnist.caveats,
    )
    return Built(_painted(mnist.images, colors, recipe.colored), index, meta)


def _with_fewer_to_train(mnist: Mnist, count: int, seed: int) -> Mnist:
    training = np.flatnonzero(mnist.split == "train")
    rng = bias.random_state(seed, stream=3)
    dropped = rng.permutation(training)[count:]
    rows = np.arange(len(mnist.split))
    kept = np.setdiff1d(rows, dropped)
    return Mnist(
        images=mnist.images[kept],
        labels=mnist.labels[kept],
        split=mnist.split[kept],
        caveats=mnist.caveats,
    )


def _painted(digits: np.ndarray, colors: np.ndarray, part: str) -> Iterator[np.ndarray]:
    """Yield each digit in white on its colour, or in its colour on black."""
    for ink, rgb in zip(digits, colors, strict=True):
        color = rgb[:, None, None]
        if part == "background":
            yield bias.blend(front=WHITE, back=color, opacity=ink)
        else:
            yield bias.blend(front=color, back=BLACK, opacity=ink)


def colored_mnist(recipe: ColoredMnist, mnist: Mnist) -> Built:
    """Build the task of Arjovsky et al. (2019), where colour tells a label better than shape."""
    rng = bias.random_state(recipe.seed)
    count = len(mnist.labels)
    if recipe.protocol == "irm":
        split = mnist.split
        env = bias.deal_envs(split, len(recipe.flips), rng)
    else:
        split, env = _deal_domains(count, len(recipe.flips), rng)

    label_is_flipped = rng.rand(count) < recipe.label_noise
    flip_chance = np.array(recipe.flips)[env]
    color_is_flipped = rng.rand(count) < flip_chance
    is_low_digit = mnist.labels < 5
    label = (is_low_digit ^ label_is_flipped).astype(int)
    color = label ^ color_is_flipped

    digits = mnist.images[:, ::2, ::2] if recipe.half_size else mnist.images
    _, height, width = digits.shape
    images = np.zeros((count, 2, height, width), np.uint8)
    images[np.arange(count), color] = digits

    columns = {
        "split": split,
        "label": label,
        "env": env,
        "attribute": color,
    }
    index = pd.DataFrame(columns)
    meta = Meta(
        classes=["5-9", "0-4"],
        envs=[f"flip {flip:g}" for flip in recipe.flips],
        attributes=["red", "green"],
        aligned=[0, 1],
        caveats=mnist.caveats,
    )
    return Built(images, index, meta)


def rotated_mnist(recipe: RotatedMnist, mnist: Mnist) -> Built:
    """Build a domain for each angle, from different digits."""
    rng = bias.random_state(recipe.seed)
    split, env = _deal_domains(len(mnist.labels), len(recipe.angles), rng)
    angle_of_row = np.array(recipe.angles)[env]
    images = map(_rotated, mnist.images, angle_of_row)
    index = pd.DataFrame({"split": split, "label": mnist.labels, "env": env})
    env_names = [str(angle) for angle in recipe.angles]
    meta = Meta(classes=DIGITS, envs=env_names, caveats=mnist.caveats)
    return Built(images, index, meta)


def _rotated(digit: np.ndarray, degrees: float) -> np.ndarray:
    turned = Image.fromarray(digit).rotate(degrees, Image.Resampling.BILINEAR)
    return np.asarray(turned)[None]


def _deal_domains(
    count: int,
    domains: int,
    rng: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's split and domain, as DomainBed has them: equal domains, split 80/20.

    There is no test split, since each run holds a domain out.
    """
    env = rng.permutation(count) % domains
    split = bias.stratified_split(
        env,
        val=0.2,
        test=0,
        rng=rng,
    )
    return split, env
