"""What a dataset holds: its card, and whether it has what an experiment needs."""

from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.core.files import new_folder, write_atomic, write_json
from sfp.methods.base.needs import check_fit
from sfp.planning.plan import Plan
from sfp.report.caveats import identical_rows
from sfp.report.groupings import MOST_PANELS, NEEDS, expected_groups, group_names
from sfp.report.tables.formats import to_markdown
from sfp.specs.figure import Figure
from sfp.specs.style import Style
from sfp.store.datasets import SPLITS, Dataset, load_dataset

FORMAT = 1


def write_card(plan: Plan, name: str) -> None:
    from sfp.report.figures.canvas import styled  # half of a check's time, which draws nothing
    from sfp.report.figures.samples import draw_samples

    folder, out = plan.results / "data" / name, plan.results / "cards" / name
    data = load_dataset(folder)
    card = describe(data, identical_rows(data, plan.results))
    if card["leaks"]:
        print(f"warning: {folder}: {card['notes'][-1]} See {out / 'card.md'}")
    with new_folder(out) as scratch, styled(Style()) as canvas:
        write_json(scratch / "card.json", card)
        draw_samples(canvas, {folder.name: data}, "env")
        canvas.stamp(data.meta.caveats)
        canvas.figure.savefig(scratch / "samples.png", dpi=canvas.style.dpi)
        parts = [f"# {folder.name}\n", *(f"{note}\n" for note in card["notes"])]
        parts.append("![Samples](samples.png)\n")
        for title, rows in card["tables"].items():
            parts += [f"## {title}\n", to_markdown(pd.DataFrame(rows), [])]
        write_atomic(scratch / "card.md", "\n".join(parts))


def describe(data: Dataset, identical: list[list[int]]) -> dict[str, Any]:
    index, meta = data.index, data.meta
    tables = {}
    for by, names in expected_groups(index, meta).items():
        if by in ("all", "env", "group"):
            counts = pd.crosstab(group_names(index, data, by), index["split"])
            counts = counts.reindex(index=names, columns=list(SPLITS), fill_value=0)
            title = "Images by split" if by == "all" else f"Images by {by}"
            tables[title] = counts.rename_axis(by if by != "all" else "images").reset_index()
    if data.has_side().any():
        tables["Measured bias"] = _bias(data)
    leaks = [same for same in identical if index["split"][same].nunique() > 1]
    domains = sum(index["env"][same].nunique() > 1 for same in identical) if "env" in index else 0
    if leaks:
        splits = index["split"]
        rows = [", ".join(f"{row} ({splits[row]})" for row in same[:8]) for same in leaks[:50]]
        tables["Identical images in different splits"] = pd.DataFrame({"rows of index.csv": rows})
    count, channels, side, _ = data.images.shape
    overlap = "No image is in more than one split or domain."
    if leaks or domains:
        where = f"in more than one {'split' if leaks else 'domain'}"
        overlap = f"{len(leaks) or domains} images are {where}, which flatters held-out accuracy."
    notes = [
        f"{count:,} images of {side} x {side} pixels and {channels} channels; "
        f"{len(meta.classes)} classes; digest {meta.digest[:12]}.",
        *[f"Fingerprint of its raw files: {meta.fingerprint}."] * bool(meta.fingerprint),
        *(f"{caveat}." for caveat in meta.caveats),
        overlap,
    ]
    records = {title: table.to_dict("records") for title, table in tables.items()}
    return {"format": FORMAT, "notes": notes, "leaks": len(leaks) or domains, "tables": records}


def _bias(data: Dataset) -> pd.DataFrame:
    """The coefficient b solves: share with their class's attribute = b + (1 - b) / attributes."""
    paired = np.array(data.meta.aligned)[data.column("label")]
    index = data.index.assign(aligned=data.column("attribute") == paired)[data.has_attribute()]
    if "env" in index:
        index["env"] = np.array(data.meta.envs, dtype=object)[index["env"]]
    shares = index.groupby([name for name in ("split", "env") if name in index])["aligned"].mean()
    chance = 1 / len(data.meta.attributes)
    columns = {
        "with their class's attribute (%)": (100 * shares).round(1),
        "bias coefficient": ((shares - chance) / max(1 - chance, 1e-9)).round(3),
    }
    return pd.DataFrame(columns).reset_index()


def check_experiment(plan: Plan, study: str, name: str) -> None:
    if not plan.absent(study, name) and (problems := _problems(plan, study, name)):
        raise UserError(f"experiment {study}.{name}:{listing(list(dict.fromkeys(problems)))}")
    write_atomic(plan.results / study / "checks" / name)


def _problems(plan: Plan, study: str, name: str) -> list[str]:
    data, problems = load_dataset(plan.results / "data" / plan.data_of(study, name)), []
    for trial in plan.trials(study, name):
        try:
            check_fit(trial.runs[0], data)
        except UserError as error:
            problems.append(f"{trial.method} {error}")
        if trial.point and not len(data.holding_out(trial.runs[0].holdout).rows("val")):
            problems.append(f"the sweep of {trial.method} needs validation images; there are none")
    for title, figure in plan.study(study).figures.items():
        if name in figure.experiments and (problem := _figure_problem(figure, data)):
            problems.append(f"the figure '{title}' {problem}")
    return problems


def _figure_problem(figure: Figure, data: Dataset) -> str | None:
    if figure.kind not in ("curves", "bars") or figure.by == "all":
        return None
    groups = expected_groups(data.index, data.meta)
    if figure.by not in groups and NEEDS[figure.by] in data.index:
        return "needs to know which attribute goes with each class: pack with --aligned"
    if figure.by not in groups:
        return f"needs the column '{NEEDS[figure.by]}', which {data.folder} lacks"
    count = len(groups[figure.by])
    if count > MOST_PANELS and (figure.kind == "curves" or figure.by == "group"):
        return f"would show {count} groups, and {MOST_PANELS} is the most; choose another 'by'"
    return None
