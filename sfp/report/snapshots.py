"""Drawing outside the DAG: a study as far as it has got, and committed reference results."""

import shutil
from dataclasses import replace
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import new_folder, read_json, write_json
from sfp.planning.plan import Plan
from sfp.report.page import write_everything
from sfp.report.results import FORMAT
from sfp.report.study import StudyOutput
from sfp.specs.base import validated
from sfp.specs.site import Style
from sfp.specs.study import Study


def live_output(plan: Plan, study: str, results: Path) -> StudyOutput:
    folders = plan.datasets(study)
    return StudyOutput(
        study,
        plan.config.studies[study],
        plan.config.style,
        out=results / study,
        source=results / study,
        cards={name: results / "cards" / folder for name, folder in folders.items()},
        data={name: results / "data" / folder for name, folder in folders.items()},
    )


def draw_partial(plan: Plan, study: str, results: Path) -> None:
    """Into a folder of its own, so that a figure with gaps never passes for the final one."""
    from sfp.report.collect import collect_experiment

    out = results / study / "partial"
    with new_folder(out) as scratch:
        for name in plan.config.studies[study].experiments:
            collect_experiment(plan, study, name, results, scratch / "experiments" / name)
        write_everything(replace(live_output(plan, study, results), out=scratch, source=scratch))
    print(
        (out / "summary.txt").read_text(encoding="utf-8"),
        f"Report: {out / 'report.html'}",
        sep="\n",
    )


def save_reference(plan: Plan, study: str, results: Path) -> None:
    """Numbers only: images of the data stay out, since most may not be redistributed."""
    live = live_output(plan, study, results)
    with new_folder(results / "reference" / study) as scratch:
        write_json(
            scratch / "study.json", {"format": FORMAT, "study": live.study.model_dump(mode="json")}
        )
        for name in live.study.experiments:
            unwanted = shutil.ignore_patterns(".*")
            shutil.copytree(
                live.source / "experiments" / name, scratch / "experiments" / name, ignore=unwanted
            )
        for name, card in live.cards.items():
            (scratch / "cards" / name).mkdir(parents=True)
            shutil.copyfile(card / "card.json", scratch / "cards" / name / "card.json")
        shutil.copyfile(live.out / "summary.csv", scratch / "summary.csv")
    print(f"Saved {results / 'reference' / study}")


def redraw(style: Style, results: Path) -> None:
    stored = sorted((results / "reference").glob("*/study.json"))
    if not stored:
        raise UserError(
            f"{results / 'reference'} holds no study. Save one: snakemake STUDY.reference"
        )
    for path in stored:
        source = path.parent
        study = validated(Study, read_json(path, FORMAT)["study"], str(path))
        cards = {card.name: card for card in sorted(source.glob("cards/*"))}
        with new_folder(results / "redrawn" / source.name) as scratch:
            write_everything(StudyOutput(source.name, study, style, scratch, source, cards))
        print(f"Report: {results / 'redrawn' / source.name / 'report.html'}")
