"""What a run reads of its data, and whether the data have it. No torch."""

from sfp.core.errors import UserError
from sfp.data.groups import group_column
from sfp.specs.parts import PartSpec, Plugin, kind_of
from sfp.specs.run import RunSpec
from sfp.store.datasets import Dataset


def labels_used(spec: RunSpec, data: Dataset) -> str:
    """The group labels that training and selection read."""
    used = []
    for part in (spec.objective, spec.structure):
        if (groups := getattr(part, "groups", None)) and groups != "label":
            split = _fits_on(part)
            used.append(f"{group_column(data, groups)} ({split})")
    if spec.selection in ("val_group_mean", "val_worst_group"):
        used += [f"{name} (val)" for name in ("attribute", "env") if name in data.index][:1]
    return ", ".join(dict.fromkeys(used)) or "none"


def check_fit(spec: RunSpec, data: Dataset) -> None:
    """Refuse a run that cannot work on this data, before anything is trained."""
    data = data.holding_out(spec.holdout)
    needs_val = spec.selection.startswith("val") or _fits_on(spec.structure) == "val"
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
    _check_attributes(spec, data)
    for part in (spec.objective, spec.structure):
        if not isinstance(part, Plugin):
            kind_of(part).check_data(part, spec, data)


def _check_attributes(spec: RunSpec, data: Dataset) -> None:
    known = data.has_attribute()
    for part in (spec.objective, spec.structure):
        groups, rows = getattr(part, "groups", None), data.rows(_fits_on(part))
        if groups and group_column(data, groups) == "attribute" and not known[rows].all():
            raise UserError(
                f"needs the attribute of every {_fits_on(part)} image, and {data.folder} lacks "
                f"{(~known[rows]).sum():,} of {len(rows):,}. Fill them in, or use a method that "
                "needs no group labels, such as SFP-C."
            )
    by_groups = spec.selection in ("val_group_mean", "val_worst_group")
    if by_groups and "attribute" in data.index and not known[data.rows("val")].any():
        raise UserError(
            f"is selected by {spec.selection}, and {data.folder} has no validation attributes. "
            "Fill them in, or select by val_cells."
        )


def _fits_on(part: PartSpec) -> str:
    return str(getattr(kind_of(part), "fits_on", "train"))
