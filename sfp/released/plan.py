from typing import Any

from sfp.planning import plan
from sfp.planning.project import parse_config, shipped


class Plan(plan.Plan):
    @classmethod
    def checked(cls, values: dict[str, Any]) -> "Plan":
        """Our studies can be extended, but become no targets: a rule there may have their names."""
        ours = shipped()
        methods = ours["methods"] | values.get("methods", {})
        made = cls(parse_config(values | {"methods": methods}, ours))
        for study in made.config.studies:
            made.check(study)
        return made
