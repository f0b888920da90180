"""What a run reads of its data, and whether the data have it. No torch."""

import ast
from pathlib import Path

from sfp.core.errors import UserError
from sfp.data.groups import group_column, group_keys, group_pools
from sfp.specs.run import Plugin, RunSpec, kind_of
from sfp.store.datasets import Dataset
from sfp.store.plugins import stored_code, texts_in

# The words by which a plug-in's code can reach each column of group labels.
WORDS = {
    "attribute": {"attribute", "is_ood", "ood_cells", "has_side", "has_attribute"},
    "env": {"env"},
}


def labels_used(spec: RunSpec, data: Dataset, results: Path) -> str:
    """The group labels that training and selection read, in any stage."""
    used = []
    for part in (part for run in spec.lineage()[::-1] for part in (run.objective, run.structure)):
        if (groups := getattr(part, "groups", None)) and groups != "label":
            used.append(f"{group_column(data, groups)} ({kind_of(part).fits_on})")
        if isinstance(part, Plugin):
            words, present = _words_of(part, results), [key for key in WORDS if key in data.index]
            used += [f"{key} (plug-in)" for key in present if WORDS[key] & words]
    if spec.rule.reads == "groups":
        used += [f"{name} (val)" for name in group_keys(data.index)[1:]]
    return ", ".join(dict.fromkeys(used)) or "none"


def _words_of(plugin: Plugin, results: Path) -> set[str]:
    """The strings and attributes in its options, in its class, and in all that its class names."""
    unread = ast.parse(stored_code(plugin.file, plugin.cls, results)).body
    words, names = set(texts_in(plugin.options)), {plugin.cls}

    def is_reached(statement: ast.stmt) -> bool:
        return getattr(statement, "name", plugin.cls) in names

    while reached := list(filter(is_reached, unread)):
        unread = [statement for statement in unread if statement not in reached]
        for node in (node for statement in reached for node in ast.walk(statement)):
            names |= {node.id} if isinstance(node, ast.Name) else set()
            words |= {node.attr} if isinstance(node, ast.Attribute) else set()
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                words.add(node.value)
    return words


def check_fit(spec: RunSpec, data: Dataset) -> None:
    """Refuse a run that cannot work on this data, before anything is trained."""
    data = data.holding_out(spec.holdout)
    selects = spec.rule.split == "val" and spec.rule.chooses_a_step
    needs_val = selects or kind_of(spec.structure).fits_on == "val"
    for split, least in (("train", 2), ("val", 2 if needs_val else 0), ("test", 1)):
        if len(data.rows(split)) < least:
            can_hold_out = split == "test" and data.meta.envs
            fix = "Name a domain in holdout, or add" if can_hold_out else "Add"
            raise UserError(
                f"needs {least} or more {split} images; {data.folder} has "
                f"{len(data.rows(split))}. {fix} {split} rows."
            )
    _check_groups(spec, data)
    for part in (spec.objective, spec.structure):
        kind_of(part).check_data(part, spec, data)


def _check_groups(spec: RunSpec, data: Dataset) -> None:
    known = data.has_attribute()
    for part in (spec.objective, spec.structure):
        groups, split = getattr(part, "groups", None), kind_of(part).fits_on
        rows = data.rows(split)
        if groups and group_column(data, groups) == "attribute" and not known[rows].all():
            raise UserError(
                f"needs the attribute of every {split} image, and {data.folder} lacks "
                f"{(~known[rows]).sum():,} of {len(rows):,}. Fill them in, or use a method that "
                "needs no group labels, such as WLA."
            )
        if kind_of(part).averages_by_group and len(group_pools(data, str(groups), rows)) < 2:
            raise UserError(f"needs two or more training groups; {data.folder} has one.")
    by_groups = spec.rule.reads == "groups"
    if by_groups and "attribute" in data.index and not known[data.rows("val")].any():
        raise UserError(
            f"is selected by {spec.selection}, and {data.folder} has no validation attributes. "
            "Fill them in, or select by val_cells."
        )
