"""What a reader must know beside a number, in words: stamps, caveats and what an interval means.

Each function takes experiments' `Results` by name. No sentence ends in a full stop.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from sfp.core.errors import first_few
from sfp.planning.rehearsal import CAVEAT as REHEARSAL
from sfp.report.results import Results
from sfp.specs.scoring import RULES

Experiments = Mapping[str, Results]
Names = Mapping[str, str]
NO_NAMES: Names = {}
MARK = "\N{DAGGER}"  # after the name of a method that was told the groups
MOST_LISTED = 8  # experiments in one note
NOT_STORED = "no results are stored"
ORACLE = "Oracle selection: chosen on test data"
STAND_IN = "Miniature"  # how a dataset's caveat begins if it is not the one whose name it carries
TROUBLES = {
    "missing": "not finished",
    "diverged": "diverged and left out",
    "collapsed": "collapsed (at chance, or with an exploded loss) and kept in the mean",
}
SETUPS = {"precision": "precisions", "device": "devices", "sfp": "releases"}  # by column of runs


def stamps(results: Experiments, rehearsal: bool = False) -> list[str]:
    """Return a few words for each thing that must never be printed by mistake."""
    experiments = results.values()
    applies = {
        "Rehearsal": rehearsal,
        "Partial study": any(each.is_partial for each in experiments),
        "Oracle selection": any(map(is_oracle, experiments)),
        "Stand-in data": any(is_stand_in(each.about["caveats"]) for each in experiments),
    }
    return [stamp for stamp, is_true in applies.items() if is_true]


def is_oracle(results: Results) -> bool:
    """Say whether the test images chose the models."""
    return results.about["selection"] == "oracle" and not results.left_out


def is_stand_in(caveats: Sequence[str]) -> bool:
    """Say whether a dataset with these caveats only passes for the one that it is named after."""
    return any(caveat.startswith(STAND_IN) for caveat in caveats)


def caveats(
    results: Experiments,
    methods: Sequence[str] = (),
    rehearsal: bool = False,
    names: Names = NO_NAMES,
    titles: Names = NO_NAMES,
) -> list[str]:
    """Return all that weakens the figures of these methods, each thing once and the worst first.

    `names` and `titles` are what methods and experiments are shown as.
    """
    notes = []
    if rehearsal:
        notes.append(REHEARSAL)
    if any(map(is_oracle, results.values())):
        notes.append(ORACLE)
    notes += _said_once(results, lambda each: each.about["caveats"], titles)
    notes += _troubles(results, methods, names)
    notes += _why_missing(results, titles)

    def weaknesses(each: Results) -> list[str]:
        return [
            *each.about["warnings"],
            *_unfairness(each, names),
            *_of_methods(each, methods, names),
        ]

    notes += _said_once(results, weaknesses, titles)
    return list(dict.fromkeys(notes))


def advice(results: Experiments) -> list[str]:
    """Return what the author should mend. It is not for print."""
    return _said_once(results, lambda each: each.about["advice"])


def curve_caveats(results: Experiments, titles: Names = NO_NAMES) -> list[str]:
    """Return what weakens curves over training, and nothing else."""

    def of_sample(each: Results) -> list[str]:
        if not each.about["sampled_curves"]:
            return []
        return ["Before its last point, a curve is scored on a fixed sample of the images"]

    return _said_once(results, of_sample, titles)


def interval_meaning(
    results: Experiments,
    paired: bool = False,
    over_images: bool = True,
) -> str:
    """Say what the intervals cover. A loss or a saliency has none `over_images`."""
    older = [name for name, each in results.items() if not each.covers_images]
    if not over_images:
        covered = "seeds"
    elif not older:
        covered = "seeds and images"
    elif len(older) == len(results):
        covered = "seeds alone, since the images' answers were not kept"
    else:
        covered = f"seeds and images (seeds alone in {first_few(older)})"
    meaning = f"95% confidence intervals cover variation over {covered}"
    if paired:
        meaning += "; differences are paired"
    return meaning


def told_groups(results: Experiments) -> dict[str, str]:
    """Return the methods that read more group labels than selection gave to all, with which.

    Where the selection rule reads the validation groups, every method has those.
    """
    told = {}
    for each in results.values():
        for method in each.methods:
            labels = labels_told(each, method)
            if labels:
                told[method] = ", ".join(labels)
    return told


def labels_told(results: Results, method: str) -> list[str]:
    """Return the group labels that a method read, beyond those that selection gave to all."""
    shared = _given_to_all(results)
    labels = group_labels(results, method)
    return [label for label in labels if label not in shared]


def told_note(
    results: Experiments,
    methods: Sequence[str] = (),
    names: Names = NO_NAMES,
) -> str:
    """Explain `MARK`, if any of these methods carries it."""
    by_labels = defaultdict(list)
    for method, labels in told_groups(results).items():
        if not methods or method in methods:
            name = names.get(method, method)
            by_labels[labels].append(name)
    if not by_labels:
        return ""
    clauses = []
    for labels, who in by_labels.items():
        readers = ", ".join(who)
        clauses.append(f"{readers} read {labels}")
    return f"{MARK} Told the groups: {'; '.join(clauses)}"


def group_labels(results: Results, method: str) -> list[str]:
    """Return the group labels that a method's runs read, such as `attribute (train)`."""
    of_runs = results.runs_of(method)["group_labels"]
    labels = []
    for listed in of_runs.unique():
        labels += listed.split(", ")
    distinct = dict.fromkeys(labels)
    return [label for label in distinct if label not in ("", "none")]


def _given_to_all(results: Results) -> set[str]:
    """Return the group labels that the selection rule reads for every method."""
    rule = RULES[results.about["selection"]]
    if rule.reads != "groups":
        return set()
    return {"attribute (val)", "env (val)"}


def _said_once(
    results: Experiments,
    notes_of: Callable[[Results], Sequence[str]],
    titles: Names = NO_NAMES,
) -> list[str]:
    """Gather the notes of the experiments that ran. One that is not true of all says of which."""
    ran = {name: each for name, each in results.items() if len(each.runs)}
    where = defaultdict(list)
    for name, each in ran.items():
        distinct = dict.fromkeys(notes_of(each))
        for note in distinct:
            where[note].append(name)
    notes = []
    for note, experiments in where.items():
        if len(experiments) == len(ran):
            notes.append(note)
        else:
            listed = _listed(experiments, titles)
            notes.append(f"{listed}: {note}")
    return notes


def _why_missing(results: Experiments, titles: Names) -> list[str]:
    """Name the experiments that have no results, by their reasons."""
    by_reason = defaultdict(list)
    for name, each in results.items():
        if each.left_out or each.folder is None:
            reason = each.left_out.rstrip(".") or NOT_STORED
            by_reason[reason].append(name)
    notes = []
    for reason, experiments in by_reason.items():
        listed = _listed(experiments, titles)
        notes.append(f"Not run: {listed} ({reason})")
    return notes


def _listed(experiments: list[str], titles: Names) -> str:
    """List the first few of some experiments, by their titles."""
    titled = [titles.get(name, name) for name in experiments]
    distinct = list(dict.fromkeys(titled))
    listed = joined_titles(distinct[:MOST_LISTED])
    unlisted = len(distinct) - MOST_LISTED
    if unlisted > 0:
        return f"{listed} and {unlisted} more"
    return listed


def joined_titles(titles: Sequence[str]) -> str:
    """Join titles with commas, unless they hold commas themselves."""
    has_commas = any("," in title for title in titles)
    separator = " / " if has_commas else ", "
    return separator.join(titles)


def _with_counts(counts: Mapping[str, int], names: Names) -> str:
    """List methods with their counts, as in `ERM 2, DRO 1`."""
    parts = []
    for method, count in counts.items():
        name = names.get(method, method)
        parts.append(f"{name} {count}")
    return ", ".join(parts)


def _troubles(results: Experiments, methods: Sequence[str], names: Names) -> list[str]:
    """Count the runs that did not end well, by method."""
    notes = []
    for status, words in TROUBLES.items():
        counts: Counter[str] = Counter()
        for each in results.values():
            for method in each.methods:
                is_shown = not methods or method in methods
                count = each.count(method, status)
                if is_shown and count:
                    counts[method] += count
        if counts:
            listed = _with_counts(counts, names)
            notes.append(f"Runs {words}: {listed}")
    return notes


def _unfairness(results: Results, names: Names) -> list[str]:
    """Say what makes a difference between an experiment's methods unfair."""
    budgets = {method: results.budget(method) for method in results.methods}
    if len(budgets) < 2:
        return []
    notes = []
    if max(budgets.values()) <= 1:
        notes.append("No tuning in this experiment: a lead may be due to its fixed settings")
    elif len(set(budgets.values())) > 1:
        listed = _with_counts(budgets, names)
        notes.append(f"Unequal tuning, in points searched: {listed}")

    is_done = results.chosen["status"].to_numpy() == "done"
    for column, plural in SETUPS.items():
        setups = results.chosen[column].to_numpy()
        found = sorted(set(setups[is_done]))
        if len(found) > 1:
            notes.append(f"Compares runs across {plural}: {first_few(found)}")
    return notes


def _of_methods(results: Results, methods: Sequence[str], names: Names) -> list[str]:
    """Return what the methods said of their own runs."""
    notes = []
    for method in methods or results.methods:
        name = names.get(method, method)
        said = results.runs_of(method)["caveat"].tolist()
        counts = Counter(filter(None, said))
        for caveat, count in counts.items():
            note = f"{name} {caveat}"
            if count < len(said):
                note += f" ({count} of {len(said)} runs)"
            notes.append(note)
    return notes
