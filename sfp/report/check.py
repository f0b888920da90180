"""Whether a dataset has what an experiment's methods and figures need, before anything trains."""

from sfp.core.errors import UserError, listing
from sfp.core.files import write_atomic
from sfp.methods.base.needs import check_fit
from sfp.planning.plan import Plan, Trial
from sfp.report.groupings import MOST_PANELS, NEEDS, expected_groups
from sfp.specs.figure import Figure
from sfp.store.datasets import Dataset, load_dataset


def check_experiment(plan: Plan, study: str, name: str) -> None:
    """Write the experiment's marker of a passed check, or raise with every problem found."""
    if not plan.absent(study, name):
        problems = _problems(plan, study, name)
        if problems:
            raise UserError(f"experiment {study}.{name}:{listing(problems)}")
    write_atomic(plan.results / study / "checks" / name)


def _problems(plan: Plan, study: str, name: str) -> list[str]:
    """List what the experiment's data lack, with each problem said once."""
    data = load_dataset(plan.results / "data" / plan.data_of(study, name))
    problems = []
    for trial in plan.trials(study, name):
        problems += _trial_problems(trial, data)
    for title, figure in plan.study(study).figures.items():
        if name not in figure.experiments:
            continue
        problem = _figure_problem(figure, data)
        if problem:
            problems.append(f"the figure '{title}' {problem}")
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


def _figure_problem(figure: Figure, data: Dataset) -> str | None:
    """Say why the figure's `by` cannot be drawn from these data, if it cannot."""
    if figure.kind not in ("curves", "bars") or figure.by == "all":
        return None
    groups = expected_groups(data.index, data.meta)
    if figure.by not in groups:
        column = NEEDS[figure.by]
        if column in data.index:
            return "needs to know which attribute goes with each class: pack with --aligned"
        return f"needs the column '{column}', which {data.folder} lacks"

    # Of many classes or environments, bars show the worst. Of many groups, none is collected.
    has_a_limit = figure.kind == "curves" or figure.by == "group"
    count = len(groups[figure.by])
    if has_a_limit and count > MOST_PANELS:
        return f"would show {count} groups, and {MOST_PANELS} is the most; choose another 'by'"
    return None
