"""What a run reads of its data, and whether the data have it. Nothing here imports torch."""

import ast
from pathlib import Path

from sfp.core.errors import UserError
from sfp.data.groups import group_column, group_keys, group_pools
from sfp.methods.base.structure import Structure
from sfp.specs.run import PartSpec, Plugin, RunSpec, kind_of
from sfp.store.datasets import Dataset
from sfp.store.plugins import stored_program, texts_in

# The words by which a plug-in's code can reach each column of group labels.
WORDS = {
    "attribute": {"attribute", "is_ood", "ood_cells", "has_side", "has_attribute"},
    "env": {"env", "envs"},
}


def labels_used(spec: RunSpec, data: Dataset, results: Path) -> str:
    """Describe the group labels that a run's training and selection read, in any stage."""
    used = []
    for run in reversed(spec.lineage()):
        for part in run.parts:
            used += _labels_of_part(part, data, results)
    if spec.rule.reads == "groups":
        columns = group_keys(data.index)[1:]
        used += [f"{column} (val)" for column in columns]
    without_repeats = dict.fromkeys(used)
    return ", ".join(without_repeats) or "none"


def _labels_of_part(part: PartSpec, data: Dataset, results: Path) -> list[str]:
    """Describe what one objective or structure reads."""
    kind = kind_of(part)
    used = []
    groups = getattr(part, "groups", None)
    if groups and groups != "label":
        column = group_column(data, groups)
        used.append(f"{column} ({kind.fits_on})")
    if isinstance(part, Plugin):
        words = _words_of(part, results)
        for column, telltale_words in WORDS.items():
            if column in data.index and telltale_words & words:
                used.append(f"{column} (plug-in)")
    if issubclass(kind, Structure):
        answers = kind.answers_read(part, data)
        if answers:
            used.append(answers)
    return used


def _words_of(plugin: Plugin, results: Path) -> set[str]:
    """Collect the strings and attributes in a plug-in's options, and in the code it can reach."""
    program = stored_program(plugin.file, plugin.cls, results)
    reached = _statements_reached(program.code, plugin.cls)
    imported = [ast.parse(module.code) for module in program.modules.values()]

    words = set(texts_in(plugin.options))
    for tree in [*reached, *imported]:
        words |= _words_in(tree)
    return words


def _words_in(tree: ast.AST) -> set[str]:
    """Collect the strings in some code, and the names that follow a dot."""
    words = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.add(node.value)
    return words


def _statements_reached(code: str, class_name: str) -> list[ast.stmt]:
    """Return a file's statements, less the classes and functions to which one class never leads."""
    definitions = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    reached: list[ast.stmt] = []
    unreached: dict[str, ast.stmt] = {}
    for statement in ast.parse(code).body:
        if isinstance(statement, definitions):
            unreached[statement.name] = statement
        else:
            reached.append(statement)
    if class_name in unreached:
        reached.append(unreached.pop(class_name))
    for statement in reached:  # which grows as it is read
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in unreached:
                reached.append(unreached.pop(node.id))
    return reached


def check_fit(spec: RunSpec, data: Dataset) -> None:
    """Refuse a run that cannot work on this data, before anything is trained."""
    data = data.holding_out(spec.holdout)
    _check_splits(spec, data)
    for part in spec.parts:
        _check_groups(part, data)
    _check_selection(spec, data)
    for part in spec.parts:
        kind_of(part).check_data(part, spec, data)


def _check_splits(spec: RunSpec, data: Dataset) -> None:
    """Refuse data with too few images in a split."""
    fewest = {"train": 2, "val": 0, "test": 1}
    selects_on_val = spec.rule.split == "val" and spec.rule.chooses_a_step
    if selects_on_val or kind_of(spec.structure).fits_on == "val":
        fewest["val"] = 2
    for split, least in fewest.items():
        count = len(data.rows(split))
        if count < least:
            can_hold_out = split == "test" and data.meta.envs
            fix = "Name a domain in holdout, or add" if can_hold_out else "Add"
            need = f"needs {least} or more {split} images"
            fact = f"{data.folder} has {count}"
            raise UserError(f"{need}; {fact}. {fix} {split} rows.")


def _check_groups(part: PartSpec, data: Dataset) -> None:
    """Refuse data that lack the groups which an objective or a structure reads."""
    groups = getattr(part, "groups", None)
    if not groups:
        return
    kind = kind_of(part)
    rows = data.rows(kind.fits_on)
    is_known = data.has_attribute()[rows]
    unknown_count = (~is_known).sum()
    if group_column(data, groups) == "attribute" and unknown_count:
        need = f"needs the attribute of every {kind.fits_on} image"
        fact = f"{data.folder} lacks {unknown_count:,} of {len(rows):,}"
        advice = "Fill them in, or use Spread, which needs about a hundred."
        raise UserError(f"{need}, and {fact}. {advice}")
    if kind.averages_by_group and len(group_pools(data, groups, rows)) < 2:
        raise UserError(f"needs two or more training groups; {data.folder} has one.")


def _check_selection(spec: RunSpec, data: Dataset) -> None:
    """Refuse a rule that reads groups, if no validation image has one."""
    if spec.rule.reads != "groups" or "attribute" not in data.index:
        return
    val = data.rows("val")
    if not data.has_attribute()[val].any():
        raise UserError(
            f"is selected by {spec.selection}, and {data.folder} has no validation attributes. "
            "Fill them in, or select by val_cells."
        )
