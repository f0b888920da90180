"""results/reference: a study's collected numbers, small enough to commit and enough to redraw.

A study's folder holds study.json (its definition when it was saved), experiments/ (as `collect`
wrote them), cards/ and summary.csv. Images stay out, since most may not be redistributed.
"""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sfp.core.errors import UserError, first_few
from sfp.core.files import new_folder, read_json, write_json
from sfp.planning.plan import Plan
from sfp.report.output import StudyOutput, data_folders, live_output
from sfp.specs.base import validated
from sfp.specs.study import Experiment, Study

FORMAT = 1  # of study.json
Settings = dict[str, Any]  # of a study or of an experiment, as JSON


def stored_studies(plan: Plan) -> list[str]:
    """List the studies that have stored results."""
    found = (plan.results / "reference").glob("[!.]*/study.json")
    return sorted(path.parent.name for path in found)


def save(plan: Plan, study: str) -> None:
    """Store each experiment that is collected whole, and keep any other that is stored already.

    So a study can be saved piece by piece, and from several machines.
    """
    live = live_output(plan, study)
    folder = plan.results / "reference" / study
    experiments = live.study.experiments
    stored = _stored_experiments(folder)

    results = live.results(experiments)
    fresh = [name for name, each in results.items() if each.is_complete]
    others = [name for name in experiments if name not in fresh]
    kept = [name for name in others if name in stored]
    if not fresh and not kept:
        raise UserError(f"{study} has no finished experiment to save. Run it: snakemake {study}")
    left_out = {name: why for name, why in live.left_out.items() if name not in kept}

    definition = live.study.model_dump(mode="json")
    with new_folder(folder) as scratch:
        for name in kept:
            definition["experiments"][name] = stored[name]
            dataset = stored[name]["dataset"]
            _copy_experiment(folder, name, scratch)
            _copy_card(folder / "cards" / dataset, dataset, scratch)
        for name in fresh:
            dataset = experiments[name].dataset
            _copy_experiment(live.source, name, scratch)
            _copy_card(live.cards[dataset], dataset, scratch)
        record = {
            "format": FORMAT,
            "study": definition,
            "left_out": left_out,
        }
        write_json(scratch / "study.json", record)
        _write_summary_alone(live, scratch, left_out)

    print(f"Saved {folder}")
    unfinished = [name for name in others if name not in kept and name not in left_out]
    _remark("Kept as stored before", kept)
    _remark("Not saved, since unfinished", unfinished)
    removed = sorted(set(stored) - set(experiments))
    _remark("Removed, since the study lacks them", removed)


def _write_summary_alone(
    live: StudyOutput,
    folder: Path,
    left_out: dict[str, str],
) -> None:
    """Write summary.csv for the experiments that were copied to a folder."""
    saved = replace(live, out=folder, source=folder, left_out=left_out)
    saved.write_summary()
    (folder / "runs.csv").unlink()  # each experiment has its own
    (folder / "summary.txt").unlink()


def _stored_experiments(folder: Path) -> dict[str, Settings]:
    """Return the definition of each experiment whose results are in a study's reference."""
    path = folder / "study.json"
    if not path.exists():
        return {}
    record = read_json(path, FORMAT)
    stored = {}
    for name, settings in record["study"]["experiments"].items():
        if (folder / "experiments" / name).exists():
            stored[name] = settings
    return stored


def _remark(words: str, experiments: list[str]) -> None:
    if experiments:
        print(f"{words}: {first_few(experiments)}")


def _copy_experiment(source: Path, name: str, target: Path) -> None:
    part = Path("experiments", name)
    hidden_files = shutil.ignore_patterns(".*")
    shutil.copytree(source / part, target / part, ignore=hidden_files)


def _copy_card(card: Path, dataset: str, target: Path) -> None:
    """Copy a card's facts, if it has been made, and leave its images."""
    facts_file = card / "card.json"
    if facts_file.exists():
        folder = target / "cards" / dataset
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(facts_file, folder / "card.json")


@dataclass
class StoredOutput(StudyOutput):
    """Today's figures and tables, of results that were stored under a definition of their own."""

    saved_as: dict[str, Settings] = field(default_factory=dict)  # by experiment

    def methods_of(self, experiment: str) -> list[str]:
        """List an experiment's methods, with any that only its stored results have."""
        results = self.results([experiment])[experiment]
        defined = super().methods_of(experiment)
        return list(dict.fromkeys([*defined, *results.methods]))

    def differences(self) -> list[str]:
        """Say what today's definitions ask for that the stored results cannot give."""
        found = []
        for name, experiment in self.study.experiments.items():
            if name in self.left_out:
                continue
            folder = self.source / "experiments" / name
            if not folder.exists():
                found.append(f"The experiment {name} has no stored results")
                continue
            saved = self.saved_as.get(name)
            changed = ", ".join(_changed_keys(saved, experiment))
            if changed:
                found.append(f"The experiment {name} is shown as stored, with its old {changed}")
            for rule in self.study.selections(name):
                if not (folder / "selection" / rule).exists():
                    found.append(f"The experiment {name} was not stored under the selection {rule}")
        return found


def _changed_keys(saved: Settings | None, today: Experiment) -> list[str]:
    """List the keys of an experiment that have changed since its results were saved."""
    try:
        then = Experiment.model_validate(saved)  # which gives any newer key its default
    except ValidationError:
        return ["settings"]
    changed = []
    for key in Experiment.model_fields:
        if getattr(then, key) != getattr(today, key):
            changed.append(key)
    return changed


def stored_output(plan: Plan, study: str, out: Path) -> StoredOutput:
    """Describe a stored study under today's definition, or under its own if it has none today."""
    folder = plan.results / "reference" / study
    path = folder / "study.json"
    record = read_json(path, FORMAT)
    if study in plan.config.studies or study in plan.broken:
        body = plan.study(study)
        data = data_folders(plan, study)
    else:
        body = validated(Study, record["study"], str(path))
        data = {}

    # What was left out is as it was where the results were made, whatever data this machine has.
    left_out = dict(record.get("left_out", {}))
    for name, experiment in body.experiments.items():
        if experiment.left_out:
            left_out[name] = experiment.left_out

    return StoredOutput(
        name=study,
        study=body,
        style=plan.config.style,
        out=out,
        source=folder,
        cards={card.name: card for card in sorted(folder.glob("cards/*"))},
        data=data,
        left_out=left_out,
        saved_as=record["study"]["experiments"],
    )
