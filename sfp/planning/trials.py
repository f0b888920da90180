"""From one experiment to its trials: each method at each point of its sweep, on each seed."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from sfp.core.errors import UserError
from sfp.methods.base.user_files import UserFiles
from sfp.planning import composing, rehearsal, search
from sfp.planning.composing import Composition
from sfp.specs.base import validated
from sfp.specs.run import RunSpec
from sfp.specs.shortening import shortened
from sfp.specs.study import Experiment, Method

MOST_RUNS = 100_000  # in one experiment
SEARCH_TEST_IMAGES = 100


@dataclass(frozen=True)
class Trial:
    """One method at one point of its sweep, on one held-out domain: a run for each seed."""

    method: str
    point: search.Point
    runs: tuple[RunSpec, ...]
    search_run: RunSpec | None = None  # if the search runs once; then only a winner's runs train


class Expansion:
    """Turns an experiment into trials.

    Args:
        experiment: What to expand.
        defined: Every method of the config, by name.
        place: Where the config has the experiment, for messages.
    """

    def __init__(self, experiment: Experiment, defined: Mapping[str, Method], place: str) -> None:
        self.place = place
        self.methods = {
            name: Composition.of(name, defined, f"{place}.methods") for name in experiment.methods
        }
        self.experiment = composing.with_shared_gate(experiment, [*self.methods.values()], place)
        self._check_spelling(defined)

    def _check_spelling(self, defined: Mapping[str, Method]) -> None:
        """Refuse a key of `settings` or `sweep` that is no method, or is a pair in reverse."""
        listed = {frozenset(each.components): name for name, each in self.methods.items()}
        for section in ("settings", "sweep"):
            place = f"{self.place}.{section}"
            for key in getattr(self.experiment, section):
                if key == "all" or key in self.methods:
                    continue
                sides = frozenset(Composition.of(key, defined, place).components)
                if sides in listed:
                    raise UserError(f"{place}: spell '{key}' as in methods: '{listed[sides]}'")

    def space(self, method: str) -> search.Space:
        """Return the values of each setting that a method's sweep or search covers."""
        space = self.methods[method].sweep(self.experiment)
        if self.experiment.searches_default_ranges:
            space = search.default_space(self._spec(method, {}, None)) | space
        if self.experiment.search and not space:
            raise UserError(
                f"{self.place}.sweep: {method} has nothing to search, and would go untuned. Give "
                "it a range, or set search.default_ranges to true."
            )
        return space

    def trials(
        self, folders: Mapping[int | None, str], files: UserFiles, is_rehearsal: bool
    ) -> list[Trial]:
        """List the trials, method by method.

        Args:
            folders: The dataset's folder for each training seed, and under None for the search.
            files: Replaces the user's files with their digests.
            is_rehearsal: Whether to keep one point, and a few steps of it.
        """
        spaces = {method: self.space(method) for method in self.methods}
        self._check_size(spaces)
        trials = []
        specs: dict[str, list[RunSpec]] = {method: [] for method in self.methods}
        for method, space in spaces.items():
            points = search.points(space, self.experiment.search)
            if is_rehearsal:
                points = points[:1]
            for point, holdout in itertools.product(points, self.experiment.holdout or [None]):
                spec = self._spec(method, point, holdout)
                if is_rehearsal:
                    spec = rehearsal.shrunk_run(spec)
                spec = files.with_keys(spec)
                runs = [spec.replace(seed=n, data=folders[n]) for n in self.experiment.seeds]
                search_run = self._search_run(spec, folders[None], is_rehearsal)
                trials.append(
                    Trial(
                        method,
                        point,
                        runs=tuple(map(files.with_stages, runs)),
                        search_run=files.with_stages(search_run) if search_run else None,
                    )
                )
                specs[method].append(spec)
        composing.check_one_gate(specs, self.place)
        return trials

    def _check_size(self, spaces: Mapping[str, search.Space]) -> None:
        """Refuse a vast grid before it is listed."""
        experiment = self.experiment
        points = sum(search.count_points(space, experiment.search) for space in spaces.values())
        runs = points * len(experiment.seeds) * max(len(experiment.holdout), 1)
        if runs > MOST_RUNS:
            raise UserError(
                f"{self.place} has {runs:,} runs, and {MOST_RUNS:,} is the most. Sample its sweep "
                "with search: {budget: N}, or list fewer values."
            )

    def _spec(self, method: str, point: search.Point, holdout: str | None) -> RunSpec:
        """Return a method's run at one point, as yet without its seed and its data."""
        values = self.methods[method].settings(self.experiment)
        values = composing.suited_to_gate(composing.at_point(values, point))
        place = f"{self.place}, method {method},"
        spec = validated(RunSpec, values | {"holdout": holdout}, place)
        if spec.train.test_images:
            raise UserError(f"{place} at train: results need every test image; use curve_images")
        return spec

    def _search_run(self, spec: RunSpec, data: str, is_rehearsal: bool) -> RunSpec | None:
        """Return the run that scores a point, if the search runs once."""
        settings = self.experiment.search
        if not settings or not settings.once:
            return None
        if settings.length < 1 and not is_rehearsal:
            spec = shortened(spec, settings.length)
            if spec.rule.split != "test":  # scoring the test set can cost more than so short a run
                spec = spec.replace(train=spec.train.replace(test_images=SEARCH_TEST_IMAGES))
        # Nobody reads a search's curves, so it is evaluated only where it can be selected.
        if not spec.rule.chooses_a_step or spec.train.curve_images:
            spec = spec.replace(train=spec.train.replace(evaluations=1))
        return spec.replace(seed=self.experiment.search_seed, data=data)
