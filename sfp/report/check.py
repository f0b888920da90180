"""Whether a dataset has what an experiment's methods and figures need, before anything trains."""

from sfp.core.errors import UserError, listing
from sfp.core.files import write_atomic
from sfp.methods.base.needs import check_fit
from sfp.planning.plan import Plan
from sfp.planning.trials import Trial
from sfp.report.groupings import MOST_PANELS, NEEDS, expected_groups
from sfp.store.datasets import Dataset, load_dataset


def check_experiment(plan: Plan, study: str, name: str) -> None:
    """Write the experiment's marker of a passed check, or raise with every problem found."""
    if not plan.why_left_out(study, name):
        problems = _problems(plan, study, name)
        if problems:
            raise UserError(f"experiment {study}.{name}:{listing(problems)}")
    write_atomic(plan.results / study / "checks" / name)


def _problems(plan: Plan, study: str, name: str) -> list[str]:
    """List what the experiment's data lack, with each problem said once."""
    folder = plan.results / "data" / plan.data_of(study, name)
    data = load_dataset(folder)
    problems = []
    for trial in plan.trials(study, name):
        problems += _trial_problems(trial, data)

    body = plan.study(study)
    for title, figure in body.figures.items():
        if name in figure.experiments and figure.kind in ("curves", "bars"):
            has_panels = figure.kind == "curves"
            problem = _breakdown_problem(figure.by, data, has_panels)
            if problem:
                problems.append(f"the figure '{title}' {problem}")
    for title, table in body.tables.items():
        if name in body.sources(table):
            problem = _breakdown_problem(table.by, data, has_panels=False)
            if problem:
                problems.append(f"the table '{title}' {problem}")
    return list(dict.fromkeys(problems))


def _trial_problems(trial: Trial, data: Dataset) -> list[str]:
    """List why a method, at one point of its sweep, cannot train on these data."""
    problems = []
    run = trial.runs[0]
    try:
        check_fit(run, data)
    except UserError as error:
        problems.append(f"{trial.method} {error}")
    if trial.point:
        validation_rows = data.holding_out(run.holdout).rows("val")
        if not len(validation_rows):
            problems.append(f"the sweep of {trial.method} needs validation images; there are none")
    return problems


def _breakdown_problem(by: str, data: Dataset, has_panels: bool) -> str | None:
    """Say why these data cannot be shown `by` this, if so. `has_panels` if each group gets one."""
    groups = expected_groups(data.index, data.meta)
    if by not in groups:
        column = NEEDS[by]
        if column in data.index:
            return "needs to know which attribute goes with each class: pack with --aligned"
        return f"needs the column '{column}', which {data.folder} lacks"

    # Any number of classes or environments is collected, but of many groups none is.
    has_a_limit = has_panels or by == "group"
    count = len(groups[by])
    if has_a_limit and count > MOST_PANELS:
        return f"would show {count} groups, and {MOST_PANELS} is the most; choose another 'by'"
    return None
