"""One call of `snakemake`, from the targets that it is asked for to its end."""

import sys
from pathlib import Path

from sfp.core.errors import UserError, listing
from sfp.planning import notices, rebuilds, rehearsal, seals, supplies
from sfp.planning.jobs import Jobs
from sfp.planning.outlook import laptop_warning, outlook_of
from sfp.planning.paths import DATA, RESULTS
from sfp.planning.plan import Plan
from sfp.planning.progress import Progress
from sfp.planning.slurm.tickets import work_in_the_queue
from sfp.planning.targets import Target

CLUSTER_STUDY = "paper"  # the default study of a clone, which nobody should start by accident


def settle_rebuilds(plan: Plan) -> list[Path]:
    """Put back each dataset that is set aside and that no job is rebuilding, and return those."""
    if not rebuilds.any_set_aside(DATA):
        return []
    queued = work_in_the_queue(RESULTS, plan.config.cluster)
    in_progress = [Path(path) for work in queued for path in work.outputs]
    return rebuilds.settle(DATA, in_progress)


class Launch:
    """What the workflow does when a target is asked for, and in its `onstart` and its endings."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.plan = jobs.plan
        self.dag = jobs.dag
        self._asked: list[Target] = []
        self._announced: list[Target] = []
        self._progress = Progress()

    def ask_for(self, target: Target) -> list[str]:
        """Get what a target needs, and list the files that it stands for."""
        self.plan.check(target.study)
        self.jobs.preparation.check_study(target.study)
        if target not in self._asked:
            self._asked.append(target)
            self._speak_before_fetching(target)
        files = self.jobs.files_of(target)
        if target.kind != "views":  # a figure can still be drawn, with its panels marked
            self._refuse_if_nothing_can_run(target)
        return files

    def ask_for_default(self, target: Target) -> list[str]:
        """Do as `ask_for` does, but start on no study for a cluster that nobody has named."""
        would_train_here = self.dag.is_launch() and self.dag.on_one_machine()
        if target.study == CLUSTER_STUDY and would_train_here:
            ahead = outlook_of(self.plan, target, RESULTS)
            warning = laptop_warning(target, ahead)
            if warning:
                raise UserError(
                    f"{warning}\nNothing was started. To run it here all the same, name it: "
                    f"snakemake {target.name}"
                )
        return self.ask_for(target)

    def start(self) -> None:
        """Say what is ahead, and clear away what the studies no longer have."""
        for target in self._asked:
            self._announce(target)
        for study in self.jobs.preparation.studies:
            real_study = study.removesuffix(rehearsal.SUFFIX)
            for name in {study, real_study + rehearsal.SUFFIX}:  # the rehearsal lies inside it
                seals.remove_leftovers(name, self.plan.study(name), RESULTS)

    def watch(self, outputs: list[str]) -> None:
        """Show the progress of the runs among these outputs, and keep the datasets among them."""
        pending = self.jobs.training.pending_runs(outputs)
        self._progress.start(pending)
        for path in map(Path, outputs):
            if path.parent == DATA:
                rule = self.jobs.preparation.dataset_rules.rule_of(path)
                rebuilds.set_aside(path, rule.digest if rule else None)

    def succeed(self) -> None:
        """End a launch whose jobs have all succeeded."""
        self._progress.stop()
        settle_rebuilds(self.plan)
        for target in self._asked:
            notices.conclude(self.plan, target, RESULTS)

    def fail(self) -> None:
        """End a launch in which a job has failed."""
        self._progress.stop()
        for dataset in settle_rebuilds(self.plan):
            print(f"{dataset} could not be rebuilt, and is kept as it was.", file=sys.stderr)

    def _experiments_of(self, target: Target) -> list[str]:
        """List the experiments whose data and weights a target needs."""
        if target.kind == "data":
            return list(self.plan.study(target.study).experiments)
        return list(target.experiments)

    def _speak_before_fetching(self, target: Target) -> None:
        """Give the cost before any download starts. In a dry run, name what a launch will lack."""
        experiments = self._experiments_of(target)
        lacking = supplies.lacking_supplies(self.plan, target.study, experiments)
        if not self.dag.is_launch():
            note = supplies.forbidden_note(self.plan, lacking)
            if note:
                notices.warn(note)
        elif lacking and self.plan.config.download:
            self._announce(target)

    def _announce(self, target: Target) -> None:
        """Say what a target will cost, once, if it trains anything."""
        if target.experiments and target not in self._announced:
            self._announced.append(target)
            notices.announce(self.plan, target, RESULTS, self.dag.on_one_machine())

    def _refuse_if_nothing_can_run(self, target: Target) -> None:
        """Refuse a target whose experiments are all left out."""
        names = self._experiments_of(target)
        reasons = [self.plan.why_left_out(target.study, name) for name in names]
        if reasons and all(reasons):
            distinct_reasons = list(dict.fromkeys(reasons))
            raise UserError(f"nothing of {target.name} can run:{listing(distinct_reasons)}")
