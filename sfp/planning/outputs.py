"""A digest of what each card, check, collected result, figure, table and report is made from.

Each goes into its rule's `params`, so Snakemake makes the output again when it changes. It covers
settings and the content of inputs, whose times prove nothing once a project has been copied.
Snakemake asks again just before a job starts, when the inputs are final.
"""

from pathlib import Path

from sfp.core.files import digest, record_in
from sfp.planning import seals
from sfp.planning.jobs import Jobs
from sfp.planning.paths import DATA, RESULTS
from sfp.store.freshness import provenance_of, run_folder


class Digests:
    """Has a method for each rule, whose arguments are named as the rule's wildcards are."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.plan = jobs.plan
        self._style = jobs.plan.config.style.dump()

    def sample(self, folder: str) -> str:
        """Digest what a rehearsal's sample is made from."""
        return _digest(self.jobs.sample_inputs(folder))

    def card(self, folder: str) -> str:
        """Digest what a dataset's card is made from."""
        return _digest(self.jobs.card_inputs(folder))

    def check(self, study: str, name: str) -> str:
        """Digest an experiment's data, and the runs and views that those must suit."""
        body = self.plan.study(study)
        trials = self.plan.trials(study, name)
        views = [*body.figures.values(), *body.tables.values()]
        return _digest(
            self.jobs.check_inputs(study, name),
            runs=[trial.runs[0].name for trial in trials],
            views=[view.dump() for view in views if name in body.sources(view)],
        )

    def collect(self, study: str, name: str) -> str:
        """Digest an experiment's settings, its data and the results of its runs."""
        body = self.plan.study(study)
        runs = self.plan.runs(study, [name])
        results = {}
        for run in runs.values():
            provenance = provenance_of(run_folder(run, RESULTS))
            results[run.name] = provenance.get("result")
        return _digest(
            self.jobs.check_inputs(study, name),
            experiment=body.experiments[name].dump(),
            other_selections=body.selections(name),
            left_out=self.plan.why_left_out(study, name),
            results=results,
        )

    def shortcut(self, study: str, name: str) -> str:
        """Digest what a shortcut report is made from."""
        inputs = self.jobs.shortcut_inputs(study, name)
        return _digest(inputs, style=self._style)

    def figure(self, study: str, name: str) -> str:
        """Digest what a figure is made from."""
        figures = self.plan.study(study).figures
        figure = figures[name]
        # Methods that share any figure get different colours.
        shown_together = []
        for other in figures.values():
            shown_together.append([*other.experiments, other.methods])
        return _digest(
            self.jobs.figure_inputs(study, name),
            figure=figure.dump(),
            shown_together=shown_together,
            left_out=[self.plan.why_left_out(study, each) for each in figure.experiments],
            study=self._without_views(study),
            style=self._style,
        )

    def table(self, study: str, name: str) -> str:
        """Digest what a table is made from."""
        table = self.plan.study(study).tables[name]
        return _digest(
            self.jobs.table_inputs(study, name),
            table=table.dump(),
            study=self._without_views(study),
            style=self._style,
        )

    def summary(self, study: str) -> str:
        """Digest what a study's summary is made from."""
        body = self.plan.study(study)
        return _digest(
            self.jobs.summary_inputs(study),
            study=body.model_dump(mode="json", exclude={"figures"}),
            style=self._style,
        )

    def report(self, study: str) -> str:
        """Digest what a study's report is made from."""
        return _digest(
            self.jobs.report_inputs(study),
            study=self.plan.study(study).dump(),
            style=self._style,
        )

    def _without_views(self, study: str) -> object:
        """Return the settings of a study that any figure or table may read, beside its own."""
        body = self.plan.study(study)
        return body.model_dump(mode="json", exclude={"figures", "tables"})


def _digest(inputs: list[str], **settings: object) -> str:
    """Digest the content of some inputs, and any settings."""
    contents = [_content_of(Path(path)) for path in inputs]
    # As text, because the order of settings is the order in which things are shown.
    return digest([contents, repr(settings)], 16)


def _content_of(path: Path) -> object:
    """Return what identifies the content of a dataset, or of another rule's output."""
    if path.parent == DATA:
        return record_in(path / "meta.json")
    return seals.sealed_digest(path, RESULTS)
