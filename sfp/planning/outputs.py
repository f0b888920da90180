"""A digest of what each card, check, collected result, figure, table and report is made from.

Each goes into its rule's `params`, so Snakemake makes the output again when it changes. It covers
settings and the content of inputs, whose times prove nothing once a project has been copied.
Snakemake asks again just before a job starts, when the inputs are final.
"""

from pathlib import Path

from sfp.core.files import digest, record_in
from sfp.planning import seals
from sfp.planning.jobs import RESULTS, Jobs
from sfp.store.freshness import provenance_of, run_folder


class Digests:
    """Has a method for each rule, whose arguments are named as the rule's wildcards are."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.plan = jobs.plan

    def sample(self, folder: str) -> str:
        """Digest what a rehearsal's sample is made from."""
        return _digest(None, self.jobs.sample_inputs(folder))

    def card(self, folder: str) -> str:
        """Digest what a dataset's card is made from."""
        return _digest(None, self.jobs.card_inputs(folder))

    def check(self, study: str, name: str) -> str:
        """Digest an experiment's data, and the runs and views that those must suit."""
        body = self.plan.study(study)
        runs = [trial.runs[0].name for trial in self.plan.trials(study, name)]
        views = [*body.figures.values(), *body.tables.values()]
        own_views = [view.dump() for view in views if name in body.sources(view)]
        return _digest([runs, own_views], self.jobs.check_inputs(study, name))

    def collect(self, study: str, name: str) -> str:
        """Digest an experiment's settings, its data and the results of its runs."""
        body = self.plan.study(study)
        results = {
            run_name: provenance_of(run_folder(run, RESULTS)).get("result")
            for run_name, run in self.plan.runs(study, [name]).items()
        }
        settings = [
            body.experiments[name].dump(),
            body.selections(name),
            self.plan.why_left_out(study, name),
        ]
        return _digest([settings, results], self.jobs.check_inputs(study, name))

    def shortcut(self, study: str, name: str) -> str:
        """Digest what a shortcut report is made from."""
        return _digest(self.plan.config.style.dump(), self.jobs.shortcut_inputs(study, name))

    def figure(self, study: str, name: str) -> str:
        """Digest what a figure is made from."""
        figures = self.plan.study(study).figures
        inputs = self.jobs.figure_inputs(study, name)
        # Methods that share any figure get different colours.
        shown_together = [(list(each.experiments), each.methods) for each in figures.values()]
        left_out = [self.plan.why_left_out(study, each) for each in figures[name].experiments]
        settings = [figures[name].dump(), shown_together, left_out, self._shared_settings(study)]
        return _digest(settings, inputs)

    def table(self, study: str, name: str) -> str:
        """Digest what a table is made from."""
        table = self.plan.study(study).tables[name]
        settings = [table.dump(), self._shared_settings(study)]
        return _digest(settings, self.jobs.table_inputs(study, name))

    def summary(self, study: str) -> str:
        """Digest what a study's summary is made from."""
        tables = {name: table.dump() for name, table in self.plan.study(study).tables.items()}
        return _digest([tables, self._shared_settings(study)], self.jobs.summary_inputs(study))

    def report(self, study: str) -> str:
        """Digest what a study's report is made from."""
        settings = [self.plan.study(study).dump(), self.plan.config.style.dump()]
        return _digest(settings, self.jobs.report_inputs(study))

    def _shared_settings(self, study: str) -> list[object]:
        """List the settings that any figure or table may read, beside its own."""
        without_views = self.plan.study(study).model_dump(
            mode="json", exclude={"figures", "tables"}
        )
        return [without_views, self.plan.config.style.dump()]


def _digest(settings: object, inputs: list[str]) -> str:
    """Digest settings as text, since their order is the order in which things are shown."""
    contents = [_content_of(Path(path)) for path in inputs]
    return digest([repr(settings), contents], 16)


def _content_of(path: Path) -> object:
    """Return what identifies the content of a dataset, or of another rule's output."""
    if path.parent == RESULTS / "data":
        return record_in(path / "meta.json")
    return seals.sealed_digest(path, RESULTS)
