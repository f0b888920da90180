"""Check that an experiment's data have what its methods and figures need."""

from pathlib import Path

from sfp.core.errors import UserError, listing
from sfp.methods.base.needs import check_fit
from sfp.planning.plan import Plan
from sfp.report.groupings import MOST_PANELS, NEEDS, expected_groups
from sfp.specs.views import Figure
from sfp.store.datasets import Dataset, load_dataset


def check_experiment(plan: Plan, study: str, name: str, results: Path) -> None:
    data = load_dataset(results / "data" / plan.data_folder(plan.experiment(study, name).dataset))
    problems = []
    for trial in plan.trials(study, name):
        try:
            check_fit(trial.runs[0], data)
        except UserError as error:
            problems.append(f"{trial.method} {error}")
        if trial.point and not len(data.holding_out(trial.runs[0].holdout).rows("val")):
            problems.append(f"the sweep of {trial.method} needs validation images; there are none")
    for title, figure in plan.config.studies[study].figures.items():
        if name in figure.experiments and (problem := _figure_problem(figure, data)):
            problems.append(f"the figure '{title}' {problem}")
    if problems:
        raise UserError(f"experiment {study}.{name}:{listing(list(dict.fromkeys(problems)))}")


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
