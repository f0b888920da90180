"""Check that a study's figures and tables name experiments and methods that it has."""

from collections.abc import Iterable

from sfp.core.errors import UserError, unknown
from sfp.specs.scoring import RULES
from sfp.specs.study import Study
from sfp.specs.view import View


def check_views(name: str, study: Study) -> None:
    """Raise UserError for the first figure, table or claim that could not be made."""
    for key, figure in study.figures.items():
        _check_view(study, figure, f"config at studies.{name}.figures.{key}")
    for key, table in study.tables.items():
        place = f"config at studies.{name}.tables.{key}"
        _check_view(study, table, place)
        holds_out = any(study.experiments[each].holdout for each in study.sources(table))
        if table.kind == "holdout" and not holds_out:
            raise UserError(
                f"{place}: a table of the kind holdout needs an experiment with `holdout`. For a "
                "column for each test environment, write `by: env` in place of the kind."
            )
        for claim in filter(study.tests, table.claims):
            methods = [method for method in (claim.method, claim.baseline) if method]
            for experiments in (claim.experiments, claim.tuned):
                if experiments:
                    _check_names(study, experiments, methods, f"{place}.claims")


def _check_view(study: Study, view: View, place: str) -> None:
    """Check the names in one figure or table, and its selection rule."""
    methods = list(view.methods)
    baseline = getattr(view, "baseline", None)
    if baseline not in (None, "ERM"):  # ERM is a table's default, and may be absent
        methods.append(str(baseline))
    _check_names(study, view.experiments or study.experiments, methods, place)

    needs_split = view.selection in RULES and RULES[view.selection].reads == "sides"
    own_rules = {study.experiments[each].selection for each in study.sources(view)}
    if needs_split and own_rules - {view.selection}:
        raise UserError(
            f"{place}.selection: {view.selection} needs a split that stored counts lack. "
            "Make it the selection of the experiment itself."
        )


def _check_names(study: Study, experiments: Iterable[str], methods: list[str], place: str) -> None:
    """Check that the experiments exist, and that one of them has each method."""
    trained: set[str] = set()
    for experiment in experiments:
        if experiment not in study.experiments:
            raise UserError(f"{place}: {unknown('experiment', experiment, study.experiments)}")
        trained.update(study.experiments[experiment].methods)
    for method in methods:
        if method not in trained:
            raise UserError(f"{place}: {unknown('method', method, sorted(trained))}")
