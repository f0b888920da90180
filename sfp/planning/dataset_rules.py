"""The user's rules that make datasets: which one makes each, and whether its dataset is stale.

A dataset's folder ends in a hash of its name, which no pattern of wildcards can spell. So the rule
of a family writes each member to a temporary folder, and a rule of ours copies it into place.
"""

import sys
from pathlib import Path

from sfp.core.errors import UserError, unknown
from sfp.planning import rebuilds, user_datasets
from sfp.planning.dag import Dag, MatchingRule
from sfp.planning.plan import Plan
from sfp.store.sources import recorded_source, source_state


def is_family(name: str) -> bool:
    """Say whether the name that a rule gives to `dataset()` has a wildcard."""
    return "{" in name


class DatasetRules:
    """The rules whose output is a `dataset(NAME)`."""

    def __init__(self, plan: Plan, results: Path, dag: Dag) -> None:
        self.plan = plan
        self.data = results / "data"
        self.dag = dag
        self._names: list[str] = []

    def declare(self, name: str) -> Path:
        """Return the folder, or for a family the pattern, that the rule of `name` must write."""
        if name in self.plan.config.datasets:
            raise UserError(f"dataset('{name}') is also under datasets in the config; rename one")
        self._names.append(name)
        if is_family(name):
            return self._temporary_folder(name)
        return self.data / user_datasets.folder_of(name)

    def before_copying(self, folder: str) -> Path:
        """Return where a family's rule writes the member that belongs in this folder."""
        return self._temporary_folder(user_datasets.name_in(folder))

    def rule_of(self, dataset: Path) -> MatchingRule | None:
        """Return the user's rule that makes a dataset, if there is one."""
        if not self._is_users(dataset.name):
            return None
        rules = self.dag.rules_that_make(dataset)
        rules += self.dag.rules_that_make(self.before_copying(dataset.name))
        if len(rules) > 1:
            names = " and ".join(rule.name for rule in rules)
            raise UserError(
                f"the rules {names} all make the dataset {user_datasets.name_in(dataset.name)}. "
                "Rename one, or narrow its wildcards with wildcard_constraints."
            )
        return rules[0] if rules else None

    def check(self, study: str, name: str) -> None:
        """Refuse an experiment whose dataset neither the config nor a rule defines."""
        experiment = self.plan.experiment(study, name)
        if experiment.dataset in self.plan.config.datasets:
            return
        place = f"config at studies.{study}.experiments.{name}.dataset"
        seeds = experiment.seeds if experiment.data_per_seed else ()
        for seed in (user_datasets.USUAL_SEED, *seeds):
            folder = user_datasets.folder_of(experiment.dataset, seed)
            rule = self.rule_of(self.data / folder)
            if rule is None:
                known = [*self.plan.config.datasets, *self._names]
                member = user_datasets.member_name(experiment.dataset, seed)
                problem = unknown("dataset", member, known)
                raise UserError(f"{place}: {problem}")
            if experiment.data_per_seed and _misreads_the_seed(rule, seed):
                raise UserError(
                    f"{place}: the rule {rule.name} would not get the seed {seed}, "
                    f"but {rule.wildcards}. Give its dataset() the wildcard {{seed}}, "
                    f"in the same place as in '{experiment.dataset}'."
                )

    def refresh(self, dataset: Path) -> None:
        """Have a dataset of the user's made again if its rule or its source has changed."""
        rule = self.rule_of(dataset)
        if rule is None:
            return
        for path in rule.inputs:
            if path.parent == self.data and path != dataset:  # it is made from another dataset
                self.refresh(path)
        if not dataset.exists():
            return
        rule_has_changed = rebuilds.made_by_another_rule(dataset, rule.digest)
        if rule_has_changed or not rebuilds.is_whole(dataset):
            self.dag.force([dataset])
            return
        state = source_state(dataset)
        if state == "changed":
            self.dag.force([dataset])
        elif state == "gone":
            self._keep(dataset, rule)

    def _keep(self, dataset: Path, rule: MatchingRule) -> None:
        """Keep a dataset whose images are gone. Emptying a folder makes it look newly changed."""
        source = recorded_source(dataset)
        for path in rule.inputs:
            if path.exists() and path.resolve() == source.resolve():
                self.dag.treat_as_old(path)
                note = f"note: the images of {source} are gone, so {dataset} is kept as it is"
                print(note, file=sys.stderr)

    def _is_users(self, folder: str) -> bool:
        """Say whether a folder is named as a user's is, and not as a recipe's or a sample's."""
        name = user_datasets.name_in(folder)
        return folder == user_datasets.folder_of(name)

    def _temporary_folder(self, name: str) -> Path:
        return self.data / ".families" / name


def _misreads_the_seed(rule: MatchingRule, seed: int) -> bool:
    """Say whether a rule takes the seed for a part of another wildcard.

    The name shapes_0.9_1 also matches shapes_{bias}, and Python would read 0.9_1 as 0.91.
    """
    if not rule.wildcards:  # each seed has a rule of its own
        return False
    return rule.wildcards.get("seed") != str(seed)
