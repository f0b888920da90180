"""A study's shortcut report: the audit of its ERM, with SFP-C beside it."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch

from sfp.audit import sheets
from sfp.audit.appearance import plain_views
from sfp.audit.audit import Origin, Rival, audit_section, examine, write_audit
from sfp.audit.examined import Examined
from sfp.audit.pages import Strip
from sfp.core.files import new_folder, write_json
from sfp.deploy.predict import classifier_of
from sfp.deploy.scores import with_units
from sfp.devices.hardware import Hardware
from sfp.methods.base.task import task_for
from sfp.planning.plan import Plan
from sfp.report.frames import named_predictions
from sfp.report.notes import caveats
from sfp.report.results import Results
from sfp.report.stats import Estimate, estimate
from sfp.report.units import identical_rows, units_of
from sfp.specs.scoring import ID, OOD
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.runs import Run, load_run

FORMAT = 2
METHODS = ("ERM", "SFP-C")
PARTS = ("ID side", "OOD side", "val", "test")
MOST_IMAGES = 6000
TELLING_GAIN = 10  # points on the OOD side

Pair = dict[str, Run]  # by method, the runs of one seed and one held-out domain


def write_shortcut_report(plan: Plan, study: str, experiment: str) -> None:
    """Audit an experiment's first ERM, and write the facts.json that the study's page reads."""
    results = plan.results
    study_folder = results / study
    collected = Results(study_folder / "experiments" / experiment)
    pairs = list(_finished_pairs(collected, results))
    with new_folder(study_folder / "shortcuts" / experiment) as folder:
        if not pairs:
            facts = {"format": FORMAT, "verdict": "No verdict: no seed finished."}
            write_json(folder / "facts.json", facts)
            return

        erm = pairs[0]["ERM"]
        whole = load_dataset(results / "data" / erm.spec.data)
        data = whole.holding_out(erm.spec.holdout)
        notes = caveats({experiment: collected}, METHODS)
        warnings = [f"{note}." for note in notes]
        examined = _examined(erm, data, results, warnings)
        origin = Origin(
            model=erm.folder.name,
            source=f"the held-out images of {experiment}",
            backbone="that model",
            notes=[],
            settings=[],
        )
        audit = examine(examined)
        rival = _rival(pairs, data)
        section = audit_section(audit, examined, origin, rival)
        write_audit(audit, examined, origin, section, folder)
        verdict = audit.summary()[0]
        facts = {"format": FORMAT, "verdict": verdict, "section": section}
        write_json(folder / "facts.json", facts)


def _finished_pairs(collected: Results, results: Path) -> Iterator[Pair]:
    """Yield the chosen runs of both methods, for each seed and domain on which both finished."""
    chosen = collected.chosen
    is_done = chosen["status"] == "done"
    done = chosen[is_done & chosen["method"].isin(METHODS)]
    for _, rows in done.groupby(["seed", "holdout"]):
        if len(rows) != len(METHODS):
            continue
        pair = {}
        for row in rows.itertuples():
            pair[row.method] = load_run(results / "runs" / row.run)
        yield pair


def _examined(run: Run, data: Dataset, results: Path, warnings: list[str]) -> Examined:
    """Gather a run's answers to a sample of the held-out images.

    Its own last layer's inputs serve as features, so that a compute node downloads nothing.
    """
    table = named_predictions(run, data).fillna("")
    sample_size = min(len(table), MOST_IMAGES)
    table = table.sample(sample_size, random_state=0).sort_values("row")
    rows = table["row"].to_numpy(copy=True)
    if "path" not in table:
        table["path"] = [f"row {row}" for row in rows]
    images = table.drop(columns=["row", "loss"]).reset_index(drop=True)
    units = units_of(data, identical_rows(data, results))
    images = with_units(images, units[rows])

    hardware = Hardware.cpu("fp32")
    task = task_for(run.spec, data, hardware, results, {})
    with torch.random.fork_rng(devices=[]):
        network = task.new_network()
    network.load_state_dict(run.weights())
    views = plain_views(data.images[row] for row in rows)
    views["content"] = task.last_layer_inputs(network, rows).numpy()

    return Examined(
        images=images,
        columns=images.filter(["split", "env", "attribute"]),
        views=views,
        picture=lambda position: sheets.stored_picture(data, rows[position]),
        warnings=warnings,
    )


def _rival(pairs: list[Pair], data: Dataset) -> Rival:
    """Score both methods on both sides of SFP-C's split and on each held-out split, over seeds."""
    records: list[dict[str, object]] = []
    for pair in pairs:
        records.extend(_scores(pair))
    scores = pd.DataFrame(records)
    by_seed = scores.groupby(["part", "method", "seed"])["accuracy"].mean()
    sizes = scores.groupby("part")["images"].mean()
    gains = {}
    for part in PARTS:
        scores_on_part = by_seed[part]
        gains[part] = scores_on_part["SFP-C"] - scores_on_part["ERM"]

    rows: list[dict[str, object]] = [
        {
            "Held-out images": part,
            "Count": round(sizes[part]),
            "ERM": estimate(by_seed[part]["ERM"]).text(),
            "SFP-C": estimate(by_seed[part]["SFP-C"]).text(),
            "SFP-C vs ERM": estimate(gains[part]).text(signed=True),
        }
        for part in PARTS
    ]
    inside = gains["ID side"]
    outside = gains["OOD side"]
    words = judge(
        inside=estimate(inside),
        outside=estimate(outside),
        both=estimate(inside + outside),
    )
    return Rival(words, rows, _strips(pairs[0], data))


def _scores(pair: Pair) -> Iterator[dict[str, object]]:
    """Yield the accuracy of each of a pair's runs on each part of the held-out images."""
    split_run = pair["SFP-C"].parent("split")
    all_sides = split_run.outputs()["side"]
    for method, run in pair.items():
        predictions = run.table("predictions")
        is_right = predictions["label"] == predictions["predicted"]
        sides = all_sides[predictions["row"]]
        splits = predictions["split"]
        masks = (
            sides == ID,
            sides == OOD,
            splits == "val",
            splits == "test",
        )
        for part, mask in zip(PARTS, masks, strict=True):
            yield {
                "part": part,
                "method": method,
                "seed": run.spec.seed,
                "accuracy": 100 * is_right[mask].mean(),
                "images": mask.sum(),
            }


def _strips(pair: Pair, data: Dataset) -> list[Strip]:
    """Return pictures of SFP-C's split, and of where each method looks."""
    split = pair["SFP-C"].parent("split").outputs()
    models = {method: classifier_of(run) for method, run in pair.items()}
    of_sides = sheets.side_strips(data, split)
    of_maps = sheets.map_strips(data, split["side"], models)
    return [*of_sides, *of_maps]


def judge(inside: Estimate, outside: Estimate, both: Estimate) -> str:
    """Say whether SFP-C's gains on each side, and their sum, point to a shortcut.

    A model that is merely worse also does better on the OOD side, which is why the sum must rise.
    """
    if not outside.seeds:
        return "SFP-C's split found no sign of a shortcut, so it has no OOD side."
    outside_gain = outside.text(signed=True)
    inside_gain = inside.text(signed=True)
    facts = (
        f"Against ERM, SFP-C scores {outside_gain} points on the OOD side and "
        f"{inside_gain} on the ID side."
    )
    if both.mean <= 0:
        return f"{facts} It loses as much as it gains, which is no evidence of a shortcut."
    if outside.mean >= TELLING_GAIN and both.ci_low > 0:
        return f"{facts} That gain is what removing a shortcut would give."
    return f"{facts} That is too little, or from too few seeds, to show a shortcut."
