"""What an experiment's search costs, beside its final runs alone."""

from pathlib import Path

from sfp.planning.costs import Costs
from sfp.planning.plan import Plan
from sfp.planning.targets import Target
from sfp.specs.run import RunSpec

MOST_LINES = 3


def describe_searches(plan: Plan, target: Target, results: Path) -> list[str]:
    """Give a line for each experiment that searches, or one line for many."""
    costs = Costs(plan, results)
    study = target.study
    factors = {}
    for name in plan.trained(study, target.experiments):
        trials = plan.trials(study, name)
        if any(trial.point for trial in trials):
            factors[name] = _cost_factor(plan, study, name, costs)

    if len(factors) > MOST_LINES:
        least = min(factors.values())
        most = max(factors.values())
        return [
            f"{len(factors)} experiments search, "
            f"at {least:.1f} to {most:.1f} times the cost of no search"
        ]
    lines = []
    for name, factor in factors.items():
        experiment = plan.experiment(study, name)
        how_often = "once" if experiment.search_seed else "for each seed"
        runs = plan.runs(study, [name])
        lines.append(
            f"{name}: searches {how_often}; {len(runs)} runs with their stages, "
            f"about {factor:.1f} times the cost of no search"
        )
    return lines


def _cost_factor(plan: Plan, study: str, name: str, costs: Costs) -> float:
    """Return an experiment's cost, as a multiple of what one point of its sweep would cost."""
    one_point = {}
    for trial in plan.trials(study, name):
        holdout = trial.runs[0].holdout
        one_point[trial.method, holdout] = trial
    final_stages: dict[str, RunSpec] = {}
    for trial in one_point.values():
        for run in trial.runs:
            final_stages |= {stage.name: stage for stage in run.lineage()}
    every_run = plan.runs(study, [name])
    with_search = sum(map(costs.seconds, every_run.values()))
    without_search = sum(map(costs.seconds, final_stages.values()))
    return with_search / without_search
