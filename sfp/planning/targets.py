"""What can be asked for by name: a study, its data, its rehearsal, or a part of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
    names = []
    for name in figures:
        figure = body.figures[name]
        if figure.needs_runs:
            names += body.sources(figure)
    for name in tables:
        names += body.sources(body.tables[name])
    return list(dict.fromkeys(names))


def _targets_of_study(study: str, body: Study) -> Iterator[Target]:
    """Yield a study's targets. Of two with one name, the later one counts."""
    whole_figures = map(whole_figure, body.figures)
    for name in (*body.figures, *whole_figures, *body.tables):
        if name not in COMMANDS:
            yield _views_called(name, study, body)
    yield _views("figures", study, body, figures=list(body.figures), tables=[])
    yield Target(f"{study}.data", study, kind="data")
    yield whole_study(study + rehearsal.SUFFIX, body)
    for name in body.experiments:
        yield _experiment(name, study, body)
    yield whole_study(study, body)


def _views(name: str, study: str, body: Study, figures: list[str], tables: list[str]) -> Target:
    """Return the target STUDY.NAME that makes these figures and tables."""
    return Target(
        name=f"{study}.{name}",
        study=study,
        kind="views",
        experiments=tuple(experiments_behind(body, figures, tables)),
        figures=tuple(figures),
        tables=tuple(tables),
    )


def _views_called(name: str, study: str, body: Study) -> Target:
    """Return the target of the figure, the parts of a figure, and the table with this name."""
    figures = [figure for figure in body.figures if name in (figure, whole_figure(figure))]
    tables = [name] if name in body.tables else []
    return _views(name, study, body, figures, tables)


def _experiment(name: str, study: str, body: Study) -> Target:
    """Return an experiment's target, which never trains another experiment.

    It also makes the figure or table of the same name, if that shows this experiment alone.
    """
    namesakes = _views_called(name, study, body)
    target = replace(namesakes, kind="experiment", experiments=(name,))
    needs_others = set(namesakes.experiments) - {name}
    if needs_others:
        return replace(target, figures=(), tables=())
    return target
