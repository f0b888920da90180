"""What a table says beside its scores: seeds, sparsity, search, selection and group labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sfp.report import notes
from sfp.report.notes import Experiments, Names
from sfp.report.results import Results

EXPERIMENT = 0  # the places in the key of a fact's value
METHOD = 1
OWN_HEADINGS = ("Experiment", "Method", "Settings", "Average")
Values = dict[tuple[str, str], str]  # of one fact, by experiment and method


def seeds_of(results: Results, method: str) -> str:
    """Count the seeds behind a method's mean, and the runs that did not end well."""
    troubles = {status: results.count(method, status) for status in notes.TROUBLES}
    seeds = results.by_seed(method, "accuracy").count()
    return f"{seeds}{in_brackets(troubles)}"


def in_brackets(counts: Mapping[str, int]) -> str:
    """Write the counts that are not 0, as in ` (1 diverged)`."""
    text = ""
    for word, count in counts.items():
        if count:
            text += f" ({count} {word})"
    return text


def removed_by(results: Results, method: str) -> str:
    """Say what share of the channels and of the weights a method removed, if any."""
    shares = []
    for kind in ("channels", "weights"):
        share = results.by_seed(method, f"{kind}_removed").mean()
        if share >= 0.5:
            shares.append(f"{share:.0f}% {kind}")
    return ", ".join(shares)


def search_of(results: Results, method: str) -> str:
    """Describe a method's search."""
    points = results.budget(method)
    if points < 2:
        return "none"
    is_once = results.about["search_seed"] is not None
    words = [f"{points} points", "once" if is_once else "each seed"]
    length = results.about["search_length"]
    if length < 1:
        words.append(f"at {length:.0%} of the length")
    if method in results.about["tied"]:
        words.append("all tied")
    return ", ".join(words)


def selection_of(results: Results, method: str) -> str:
    """Name the selection rule, which is the same for every method."""
    return results.about["selection"]


def group_labels_of(results: Results, method: str) -> str:
    """List the group labels that a method's training and selection read."""
    return ", ".join(notes.group_labels(results, method)) or "none"


class Fact(NamedTuple):
    """Something that is true of one method in one experiment."""

    heading: str
    of: Callable[[Results, str], str]


FACTS = {  # by their names in a table's `columns`
    "seeds": Fact("Seeds", seeds_of),
    "removed": Fact("Removed", removed_by),
    "search": Fact("Search", search_of),
    "selection": Fact("Selection", selection_of),
    "group_labels": Fact("Group labels", group_labels_of),
}


class Facts:
    """The facts of a table's rows.

    Args:
        results: The table's experiments. Those that did not run have no facts.
        methods: The methods to show, or none for all.
        names: What methods are shown as.
        titles: What experiments are shown as.
    """

    def __init__(
        self,
        results: Experiments,
        methods: Sequence[str],
        names: Names,
        titles: Names,
    ) -> None:
        self.results = {name: each for name, each in results.items() if len(each.runs)}
        self.methods = methods
        self.names = names
        self.titles = titles

    def values(self, fact: str) -> Values:
        """Return a fact by experiment and method."""
        values = {}
        for name, each in self.results.items():
            for method in shown_methods(each, self.methods):
                values[name, method] = FACTS[fact].of(each, method)
        return values

    def varies_by_method(self, fact: str) -> bool:
        """Say whether two methods of one experiment differ in a fact."""
        return _varies_within(self.values(fact), EXPERIMENT)

    def sentences(self, facts: Sequence[str]) -> list[str]:
        """State these facts, each in a sentence. One that is blank for every row gets none."""
        sentences = map(self._sentence, facts)
        return [f"{sentence}." for sentence in sentences if sentence]

    def for_caption(self, columns: Sequence[str] = ()) -> list[str]:
        """State every fact that has no column, so that none is lost."""
        said = set(columns)
        if self.explain_mark():
            said.add("group_labels")
        unsaid = [fact for fact in FACTS if fact not in said]
        return self.sentences(unsaid)

    def explain_mark(self) -> list[str]:
        """Say which methods were told the groups, if any."""
        told = notes.told_note(self.results, self.methods, self.names)
        return [f"{told}."] if told else []

    def _sentence(self, fact: str) -> str:
        holders = self._holders(self.values(fact))
        if not any(holders):  # every value is blank
            return ""
        return f"{FACTS[fact].heading}: {by_holders(holders)}"

    def _holders(self, values: Values) -> dict[str, list[str]]:
        """Name the rows that have each value: by experiment or by method, where that suffices."""
        goes_by_experiment = not _varies_within(values, EXPERIMENT)
        goes_by_method = not _varies_within(values, METHOD)
        titles = unique_titles(self.results, self.titles)
        holders: dict[str, list[str]] = defaultdict(list)
        for (experiment, method), value in values.items():
            name = self.names.get(method, method)
            if goes_by_experiment:
                holder = titles[experiment]
            elif goes_by_method:
                holder = name
            else:
                holder = f"{name} on {titles[experiment]}"
            if holder not in holders[value]:
                holders[value].append(holder)
        return holders


def by_holders(holders: Mapping[str, list[str]]) -> str:
    """Word values and who has each, as `5 (CelebA); otherwise 3`. A blank value goes unsaid."""
    commonest = max(holders, key=lambda value: len(holders[value]))
    usual = "" if "" in holders else commonest
    if len(holders) == 1:
        return usual
    is_shared = len(holders[usual]) > 1
    parts = []
    for value, who in holders.items():
        is_the_default = value == usual and is_shared
        if value and not is_the_default:
            listed = notes.joined_titles(who)
            parts.append(f"{value} ({listed})")
    if usual and is_shared:
        parts.append(f"otherwise {usual}")
    return "; ".join(parts)


def _varies_within(values: Values, place: int) -> bool:
    """Say whether some experiment, or some method, has two values."""
    found = defaultdict(set)
    for key, value in values.items():
        experiment_or_method = key[place]
        found[experiment_or_method].add(value)
    return any(len(own) > 1 for own in found.values())


def shown_methods(results: Results, wanted: Sequence[str]) -> list[str]:
    """Return an experiment's methods that a table shows, in the table's order if it has one."""
    ordered = wanted or results.methods
    return [method for method in ordered if method in results.methods]


def unique_titles(results: Experiments, titles: Names) -> dict[str, str]:
    """Return each experiment's title. One that could be mistaken has the name added."""
    given = {name: titles.get(name, name) for name in results}
    uses = Counter([*given.values(), *OWN_HEADINGS])
    unique = {}
    for name, title in given.items():
        if uses[title] == 1:
            unique[name] = title
        else:
            unique[name] = f"{title} [{name}]"
    return unique


def marked_name(method: str, results: Experiments, names: Names) -> str:
    """Return what a method is shown as, with the mark if it was told the groups."""
    name = names.get(method, method)
    is_told = any(notes.labels_told(each, method) for each in results.values())
    return name + notes.MARK if is_told else name


def caveat_columns(results: Results, method: str) -> dict[str, Any]:
    """Return the columns that every CSV has beside a method's score."""
    if results.left_out:
        caveats = [f"Not run: {results.left_out}"]
    else:
        caveats = notes.caveats({"this experiment": results}, [method])
    return {
        "collapsed": results.count(method, "collapsed"),
        "caveats": "; ".join(caveats),
        "search_points": results.budget(method),
    }
