from typing import Any

from sfp.planning import plan
from sfp.planning.project import parse_config, shipped


class Plan(plan.Plan):
    @classmethod
    def checked(cls, values: dict[str, Any]) -> "Plan":
        """Our studies can be extended, but become no targets: a rule there may have their names."""
        ours = shipped()
        methods = ours["methods"] | values.get("methods", {})
        for study in ours["studies"].values():  # those rules cannot wait for a search's winner
            for experiment in study["experiments"].values():
                (experiment.get("search") or {}).pop("once", None)
        broken: dict[str, str] = {}
        made = cls(parse_config(values | {"methods": methods}, ours, broken), broken)
        for study in made.config.studies:
            made.check(study)
        return made

    def check_datasets(self, *given: Any) -> None:
        """Those rules name no study."""
        for study in self.config.studies:
            super().check_datasets(study, given[-1])
