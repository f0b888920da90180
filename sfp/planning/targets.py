"""What can be asked for by name: a study, its data, its rehearsal, or a part of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sfp.planning import rehearsal
from sfp.specs.config import Config
from sfp.specs.study import Study

# Every study has these too, as STUDY.partial and so on. They run a job of their own.
COMMANDS = ("partial", "reference", "redraw")
NUMBERED_PART = re.compile(r"(?P<whole>.*\d)[a-z]")  # fig08a is a part of fig08


@dataclass(frozen=True)
class Target:
    """A name that `snakemake` and `sfp status` take, and what it stands for."""

    name: str
    study: str  # as the plan knows it, so STUDY/rehearsal for a rehearsal
    kind: Literal["study", "data", "experiment", "views"]
    experiments: tuple[str, ...] = ()  # that it trains
    figures: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()


def targets_of(config: Config) -> dict[str, Target]:
    """Return the targets of every study, by name."""
    targets = {}
    for study, body in config.studies.items():
        for target in _targets_of_study(study, body):
            targets[target.name] = target
    return targets


def whole_study(study: str, body: Study) -> Target:
    """Return the target that makes everything in a study, or in its rehearsal."""
    return Target(
        name=study.replace("/", "."),
        study=study,
        kind="study",
        experiments=tuple(body.experiments),
        figures=tuple(body.figures),
        tables=tuple(body.tables),
    )


def whole_figure(name: str) -> str:
    """Return the figure that this is a part of, or else its own name."""
    part = NUMBERED_PART.fullmatch(name)
    return part["whole"] if part else name


def experiments_behind(body: Study, figures: Sequence[str], tables: Sequence[str]) -> list[str]:
    """List the experiments whose runs these figures and tables show."""
    drawn_from_runs = [body.figures[name] for name in figures if body.figures[name].needs_runs]
    views = [*drawn_from_runs, *(body.tables[name] for name in tables)]
    names = [name for view in views for name in body.sources(view)]
    return list(dict.fromkeys(names))


def _targets_of_study(study: str, body: Study) -> list[Target]:
    """List a study's targets. Of two with one name, the later one counts."""
    view_names = [*body.figures, *map(whole_figure, body.figures), *body.tables]
    return [
        *(_views_called(name, study, body) for name in view_names if name not in COMMANDS),
        _views(f"{study}.figures", study, body, list(body.figures), tables=[]),
        Target(f"{study}.data", study, "data"),
        whole_study(study + rehearsal.SUFFIX, body),
        *(_experiment(name, study, body) for name in body.experiments),
        whole_study(study, body),
    ]


def _views(title: str, study: str, body: Study, figures: list[str], tables: list[str]) -> Target:
    experiments = experiments_behind(body, figures, tables)
    return Target(title, study, "views", tuple(experiments), tuple(figures), tuple(tables))


def _views_called(name: str, study: str, body: Study) -> Target:
    """Return the target of the figure, the parts of a figure, and the table with this name."""
    figures = [figure for figure in body.figures if name in (figure, whole_figure(figure))]
    tables = [name] if name in body.tables else []
    return _views(f"{study}.{name}", study, body, figures, tables)


def _experiment(name: str, study: str, body: Study) -> Target:
    """Return an experiment's target, which never trains another experiment.

    It also makes the figure or table of the same name, if that shows this experiment alone.
    """
    title = f"{study}.{name}"
    namesakes = _views_called(name, study, body)
    if set(namesakes.experiments) <= {name}:
        return Target(title, study, "experiment", (name,), namesakes.figures, namesakes.tables)
    return Target(title, study, "experiment", (name,))
