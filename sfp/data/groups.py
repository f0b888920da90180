"""Groups of rows, and the check that a dataset has what a run needs. No torch."""

import numpy as np

from sfp.data.store import Dataset
from sfp.errors import UserError
from sfp.spec import Annealed, Dfr, Irm, RunSpec


def group_column(data: Dataset, groups: str) -> str:
    """The column behind a `groups` setting. `auto` prefers attributes."""
    wanted = ["attribute", "env"] if groups == "auto" else [groups]
    for name in wanted:
        if name in data.index:
            return name
    raise UserError(
        f"needs the column {' or '.join(map(repr, wanted))}, which {data.folder} lacks. "
        "Add it to the manifest, or use a method that needs no group labels, such as SFP-C."
    )


def group_ids(data: Dataset, groups: str) -> np.ndarray:
    """For each row, its environment or its label x attribute."""
    name = group_column(data, groups)
    by_label = len(data.meta.attributes) if name == "attribute" else 0
    return data.column(name) + data.column("label") * by_label


def group_pools(data: Dataset, groups: str, rows: np.ndarray) -> list[np.ndarray]:
    """`rows` by group. Empty groups are left out."""
    ids = group_ids(data, groups)[rows]
    return [rows[ids == group] for group in np.unique(ids)]


def labels_used(spec: RunSpec, data: Dataset) -> str:
    """The group labels that training and selection read."""
    used = []
    for part in (spec.objective, spec.structure):
        if groups := getattr(part, "groups", None):
            split = "val" if isinstance(part, Dfr) else "train"
            used.append(f"{group_column(data, groups)} ({split})")
    if spec.selection in ("val_group_mean", "val_worst_group"):
        used += [f"{name} (val)" for name in ("attribute", "env") if name in data.index][:1]
    return ", ".join(dict.fromkeys(used)) or "none"


def check_fit(spec: RunSpec, data: Dataset) -> None:
    """Refuse a run that cannot work on this data, before anything is trained."""
    data = data.holding_out(spec.holdout)
    train = data.rows("train")
    needs_val = spec.selection.startswith("val") or isinstance(spec.structure, Dfr)
    for split, least in (("train", 2), ("val", 2 if needs_val else 0), ("test", 1)):
        if len(data.rows(split)) < least:
            fix = (
                "Name a domain in holdout, or add" if split == "test" and data.meta.envs else "Add"
            )
            raise UserError(
                f"needs {least} or more {split} images; {data.folder} has "
                f"{len(data.rows(split))}. {fix} {split} rows."
            )
    labels_used(spec, data)
    if isinstance(spec.objective, Irm) and spec.objective.estimator == "split_batch":
        least = 2 * len(group_pools(data, spec.objective.groups, train))
        if spec.train.batch(len(train)) < least:
            raise UserError(
                f"needs a batch_size of {least} or more: the split_batch estimator takes two "
                "samples from each group, and would be silently 0 with fewer."
            )
    if isinstance(spec.objective, Annealed) and spec.objective.start_step >= spec.length(
        len(train)
    ):
        raise UserError(
            f"would end at step {spec.length(len(train))}, before its weight takes effect at "
            f"{spec.objective.start_step}. Lower objective.start_step, or train for longer."
        )
    if spec.objective.name in ("irm", "vrex", "dro"):
        groups = getattr(spec.objective, "groups", "auto")
        if len(group_pools(data, groups, train)) < 2:
            raise UserError(f"needs two or more training groups; {data.folder} has one.")
