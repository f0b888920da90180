"""An audit's facts, its answer in plain sentences, and its page."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy.stats import fisher_exact, mannwhitneyu

from sfp.audit.features import TRAITS
from sfp.audit.slices import LAST, Slice, find_slices
from sfp.core.files import digest, write_atomic, write_json
from sfp.deploy.scores import accuracy, as_csv, breakdown, is_near_chance, score_text
from sfp.methods.base.heads import Folds
from sfp.methods.wla import WEAK
from sfp.report.page import data_url, template

FORMAT = 1
FEWEST_IMAGES = 100  # below which finding nothing means nothing
SHOWN = 8
PICTURE = 168  # pixels


class Subject(NamedTuple):
    """Labelled images, with a model's answers."""

    images: pd.DataFrame  # path, label, predicted, correct, content, unit; perhaps other roles
    columns: pd.DataFrame  # whatever else is known of each
    views: dict[str, np.ndarray]  # features: content, surface and layout
    picture: Callable[[int], np.ndarray]  # of a row, H x W x 3
    warnings: list[str]


def halves(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """The images in which slices are sought, and those that test them.

    Copies, and one subject's images, fail together. So they stay in one half, copies are searched
    once, and one image tests for its whole unit.
    """
    images = subject.images
    keys = images["subject"] if "subject" in images else subject.views["surface"].round(4).tolist()
    is_even = pd.Series([int(digest(key), 16) % 2 == 0 for key in keys])
    first_half = is_even.groupby(images["unit"]).transform("first")
    searched = first_half & ~images["content"].duplicated()
    return searched.to_numpy(), (~first_half & ~images["unit"].duplicated()).to_numpy()


def slices_of(subject: Subject) -> tuple[list[Slice], list[Slice]]:
    """Those that were confirmed, the worst first; and all that were tried."""
    images, (searched, tested) = subject.images, halves(subject)
    labels, wrong = pd.factorize(images["label"], sort=True)[0], ~images["correct"].to_numpy()
    # As in a repair: the images that a weak head misses contradict whatever is easiest to learn.
    folds = Folds(subject.views["content"], labels, np.arange(len(labels)), labels.max() + 1, 0)
    ease = folds.held_out_logits(WEAK).log_softmax(1).numpy()[np.arange(len(labels)), labels, None]
    tried = find_slices(subject.views | {LAST: ease}, labels, wrong, searched, tested)

    def least_gap(found: Slice) -> Any:
        return 100 * (1 - found.expected) - accuracy(images[found.members & tested])["ci_high"]

    return sorted((each for each in tried if each.confirmed), key=least_gap, reverse=True), tried


def examine(subject: Subject) -> tuple[dict[str, Any], np.ndarray]:
    """The facts; and each image's slice, where 1 is the worst and 0 is none."""
    images, (slices, tried), tested = subject.images, slices_of(subject), halves(subject)[1]
    numbers = np.zeros(len(images), int)
    for number, each in enumerate(slices, 1):
        numbers[each.members] = number
    unsure = images["unit"].nunique() < FEWEST_IMAGES or is_near_chance(images)
    unsure |= any(each.p_value < 0.03 for each in tried)
    confusions = images[~images["correct"]].groupby(["label", "predicted"]).size().nlargest(5)
    facts = {
        "format": FORMAT,
        "verdict": "found" if slices else "undecided" if unsure else "none",
        **accuracy(images),
        "copies": len(images) - images["content"].nunique(),
        "by": breakdown(images),
        "confusions": confusions.reset_index(name="images").to_dict("records"),
        "slices": [_describe(subject, each, numbers == 0, tested) for each in slices],
        "warnings": subject.warnings,
    }
    return facts | {"summary": _sentences(facts)}, numbers


def _describe(subject: Subject, found: Slice, in_none: np.ndarray, tested: np.ndarray) -> Any:
    images, members = subject.images, found.members
    labels, correct = images["label"].to_numpy(), images["correct"].to_numpy()
    classes = images["label"][members].value_counts()
    peers = ~members & np.isin(labels, classes.index[classes >= 0.1 * classes.max()])
    taken_for = images["predicted"][members & ~correct].value_counts()
    typical = _typical_mistakes(images, found)

    content = subject.views["content"] - subject.views["content"].mean(0)
    content = content / (np.linalg.norm(content, axis=1, keepdims=True) + 1e-9)

    def nearest(classes: np.ndarray) -> list[int]:
        """For each shown image, the most similar of that class that the model gets right."""
        chosen: list[int] = []
        for row, name in zip(typical, classes, strict=True):
            others = np.setdiff1d(np.flatnonzero(in_none & correct & (labels == name)), chosen)
            if len(others):
                chosen.append(int(others[(content[others] @ content[row]).argmax()]))
        return chosen

    return {
        "size": int(members.sum()),
        "tested": accuracy(images[members & tested]),
        "expected_accuracy": 100 * (1 - found.expected),
        "p_value": found.p_value,
        "classes": {name: int(count) for name, count in classes.items()},
        "taken_for": {name: int(count) for name, count in taken_for[:3].items()},
        "traits": _traits(subject.views["surface"], members, peers)
        + ["alike in one part of the frame"] * (found.view == "layout"),
        "columns": _marking_columns(subject.columns, members, peers),
        "rows": {
            "wrong": typical.tolist(),
            "right": nearest(labels[typical]),
            "taken_for": nearest(images["predicted"].to_numpy()[typical]),
        },
    }


def _typical_mistakes(images: pd.DataFrame, found: Slice) -> np.ndarray:
    """A few of each confusion, the commonest first, so that one cannot hide the others."""
    rows = np.flatnonzero(found.members & ~images["correct"].to_numpy())
    rows = rows[(-found.scores[rows]).argsort(kind="stable")]
    confusions = images.iloc[rows].groupby(["label", "predicted"], sort=False)
    sizes, beyond_a_few = confusions["correct"].transform("size"), confusions.cumcount() >= 3
    return np.asarray(rows[np.lexsort((confusions.ngroup(), -sizes, beyond_a_few))[:SHOWN]])


def _traits(surface: np.ndarray, members: np.ndarray, peers: np.ndarray) -> list[str]:
    """Those on which nine in ten pairs of a member and a peer agree."""
    if not peers.any():
        return []
    orders = [_share_above(surface[members, n], surface[peers, n]) for n in range(len(TRAITS))]
    ranked = sorted(zip(orders, TRAITS, strict=True), key=lambda pair: -abs(pair[0] - 0.5))
    return [words[share > 0.5] for share, words in ranked[:3] if abs(share - 0.5) > 0.4]


def _share_above(one: Any, other: Any) -> float:
    return float(mannwhitneyu(one, other).statistic / (len(one) * len(other)))


def _marking_columns(columns: pd.DataFrame, members: np.ndarray, peers: np.ndarray) -> list[str]:
    marks = []
    for name in columns if peers.any() else ():
        cells = columns[name]
        numbers = pd.to_numeric(cells, errors="coerce")
        if cells.nunique() > 12 and numbers.notna().mean() > 0.9:
            inside, outside = numbers[members].dropna(), numbers[peers].dropna()
            share = _share_above(inside, outside) if len(inside) and len(outside) else 0.5
            if abs(share - 0.5) > 0.25:
                medians = f"median {inside.median():g}, against {outside.median():g}"
                words = f"{name} is {'higher' if share > 0.5 else 'lower'} ({medians})"
                marks.append((2 * abs(share - 0.5), words))
            continue
        inside, outside = (cells[side].value_counts(normalize=True) for side in (members, peers))
        excess = inside.sub(outside, fill_value=0)
        has = (cells == excess.idxmax()).to_numpy()
        counts = [[int((side & has).sum()), int((side & ~has).sum())] for side in (members, peers)]
        if excess.max() > 0.3 and fisher_exact(counts).pvalue < 1e-3 / len(columns.columns):
            shares = f"{has[members].mean():.0%}, against {has[peers].mean():.0%}"
            marks.append((excess.max(), f"{name} is {excess.idxmax() or 'blank'} in {shares}"))
    return [words for _, words in sorted(marks, reverse=True)[:4]]


def _sentences(facts: dict[str, Any]) -> list[str]:
    count = len(facts["slices"])
    sentences = [
        {
            "found": f"The model fails on {count} coherent slice{'s' * (count > 1)} of images.",
            "none": "No coherent slice of failing images was found.",
            "undecided": "No failing slice was confirmed, but these images cannot rule one out.",
        }[facts["verdict"]],
        f"It gets {score_text(facts)} of all {facts['images']:,} right.",
    ]
    if splits := facts["by"].get("split"):
        scores = ", ".join(f"{row['split']} {row['accuracy']:.1f}%" for row in splits)
        sentences.append(f"By split: {scores}.")
    last = splits[-1]["split"] if splits else None
    classes = [row for row in facts["by"]["class"] if row.get("split") == last]
    weakest = min(classes, key=lambda row: row["accuracy"])
    if facts["confusions"]:
        where = f" in {weakest['split']}" if splits else ""
        mistakes = "; ".join(
            f"{row['label']} for {row['predicted']} ({row['images']})"
            for row in facts["confusions"][:3]
        )
        sentences.append(
            f"Its weakest class{where} is {weakest['label']}, at {weakest['accuracy']:.1f}%. "
            f"Most often it takes {mistakes}."
        )
    slices = enumerate(facts["slices"], 1)
    return sentences + [f"Slice {n}: {slice_text(each)}" for n, each in slices]


def slice_text(found: dict[str, Any]) -> str:
    (name, most), size = next(iter(found["classes"].items())), found["size"]
    mixed = f"mostly of {name}" if most > 0.7 * size else "of several classes"
    kind = f"of {name}" if most == size else mixed
    text = (
        f"{size:,} images {kind}, most often taken for {next(iter(found['taken_for']))}. "
        f"On the {found['tested']['images']:,} of them that were held back to test the slice, "
        f"accuracy is {score_text(found['tested'])}, against {found['expected_accuracy']:.1f}% on "
        "the other held-back images of the same class."
    )
    text += f" They are {' and '.join(found['traits'])}." if found["traits"] else ""
    text += f" Columns that mark it: {'; '.join(found['columns'])}." if found["columns"] else ""
    return text


def write_audit(subject: Subject, out: Path, about: dict[str, Any], comparison: Any = None) -> Any:
    """`about` goes into audit.json. A study's page also has a `comparison` of its methods."""
    facts, numbers = examine(subject)
    facts |= about
    images = subject.images.assign(slice=[str(number or "") for number in numbers])
    section = template("audit_section.html.j2").render(
        facts=facts,
        images=images.to_dict("records"),
        picture=lambda row: embedded(subject.picture(row)),
        slice_text=slice_text,
        score_text=score_text,
        comparison=comparison,
    )
    title = f"Where does {facts['model']} fail, on {facts['source']}?"
    write_atomic(out / "report.html", template("page.html.j2").render(title=title, section=section))
    first = ["path", "label", "predicted", "slice"]
    write_atomic(out / "images.csv", as_csv(images[[*first, *images.columns.drop(first)]]))
    write_json(out / "audit.json", facts)
    return facts | {"section": section}


def embedded(pixels: Any) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    filter = Image.Resampling.NEAREST if image.width < PICTURE / 3 else Image.Resampling.BICUBIC
    image.resize((PICTURE, PICTURE), filter).save(buffer, "JPEG", quality=85)
    return data_url(buffer.getvalue(), "jpeg")
