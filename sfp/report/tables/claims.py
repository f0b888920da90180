"""The table of claims: each claim of the paper beside our figure, with a verdict."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from sfp.report import notes
from sfp.report.notes import Experiments, Names
from sfp.report.stats import PERCENT, UNLIMITED
from sfp.report.tables.facts import Facts, search_of, selection_of
from sfp.report.tables.rendered import (
    NOT_RUN,
    JudgedClaim,
    Rendered,
    Verdict,
    without_blank_columns,
)
from sfp.report.tables.scoreboard import fields
from sfp.report.tables.verdicts import RULE, Judgement, judge
from sfp.specs.table import Claim, Table


class Evidence(NamedTuple):
    """One of the two sets of experiments that can judge a claim, with its columns."""

    figure_heading: str
    verdict_heading: str
    csv_prefix: str = ""
    is_tuned: bool = False

    def part_of(self, claim: Claim) -> Claim | None:
        """Return the claim with only these experiments; or None if it names none of them."""
        own = claim
        if self.is_tuned:
            own = claim.replace(experiments=claim.tuned, theory=None)
        return own if own.experiments or own.theory else None


OURS = [Evidence("Ours", "Verdict")]
PUBLISHED_AND_TUNED = [
    Evidence("Ours, with their recipe", "Verdict"),
    Evidence("Ours, equally tuned", "Verdict, tuned", "tuned_", is_tuned=True),
]


def claims_table(
    table: Table,
    results: Experiments,
    names: Names,
    scale: str,
    rehearsal: bool,
) -> Rendered:
    """Make a table of claims. If any names `tuned` experiments, it has two sets of verdicts."""
    has_tuned = any(claim.tuned for claim in table.claims)
    evidence = PUBLISHED_AND_TUNED if has_tuned else OURS
    referee = _Referee(results, names, table.digits, rehearsal)

    judged = []
    records = []
    rows = []
    for claim in table.claims:
        verdicts = referee.verdicts(claim, evidence)
        judged_claim = JudgedClaim(
            text=claim.text,
            paper=_papers_figure(claim),
            verdicts=list(verdicts.values()),
        )
        judged.append(judged_claim)
        records.append(_record(claim, verdicts, results, scale))
        rows.append(_row(claim, verdicts))

    headings = ["Claim", "Paper"]
    for each in evidence:
        headings += [each.figure_heading, each.verdict_heading]
    cells = pd.DataFrame(rows, columns=headings)
    shown = without_blank_columns(cells)
    figure_headings = [each.figure_heading for each in evidence]

    rendered = Rendered(
        numbers=pd.DataFrame(records),
        shown=shown,
        facts=[],
        explanations=_explanations(table, results, names),
        numeric=frozenset(["Paper", *figure_headings]),
        claims=judged,
    )
    if rendered.tally:
        rendered.facts.append(rendered.tally)
    if scale:
        rendered.facts.append(f"Scale: {scale}.")
    return rendered


def _explanations(table: Table, results: Experiments, names: Names) -> list[str]:
    """Say how the verdicts are reached, and how the experiments behind them were set up."""
    meaning = notes.interval_meaning(results, paired=True)
    sentences = [f"{meaning}.", RULE]
    if any(map(_is_pooled, table.claims)):
        sentences.append("Where a claim spans several experiments, each counts as one seed.")

    named = [method for claim in table.claims for method in claim.methods]
    methods = list(dict.fromkeys(named))
    facts = Facts(results, methods, names, table.experiments)
    sentences += facts.sentences(["seeds", "search", "selection"])
    # A claim's text is its author's, so no name in it carries the mark.
    for told in facts.explain_mark():
        sentences.append(told.removeprefix(notes.MARK).strip())
    return sentences


class _Referee:
    """Judges claims, and words each verdict."""

    def __init__(
        self,
        results: Experiments,
        names: Names,
        digits: int,
        rehearsal: bool,
    ) -> None:
        self.results = results
        self.names = names
        self.digits = digits
        self.rehearsal = rehearsal

    def verdicts(self, claim: Claim, evidence: list[Evidence]) -> dict[Evidence, Verdict]:
        """Return the verdict of each set of experiments that the claim names."""
        verdicts = {}
        for each in evidence:
            own = each.part_of(claim)
            if own:
                verdicts[each] = self._verdict(own, each.figure_heading)
        return verdicts

    def _verdict(self, claim: Claim, heading: str) -> Verdict:
        found = judge(claim, self.results)
        if self.rehearsal:
            found = replace(found, word=NOT_RUN, note="a rehearsal")
        is_signed = bool(claim.baseline or claim.theory)
        is_percent = not claim.theory and claim.metric != "saliency"
        limits = PERCENT if is_percent else UNLIMITED
        figure = ""
        if found.ours.seeds:
            figure = found.ours.text(is_signed, self.digits, limits)
        return Verdict(
            heading=heading,
            word=found.word,
            estimate=found.ours,
            figure=figure,
            reading=self._reading(claim, found, figure) if figure else "",
            note=found.note,
            setting=self._setting(claim, found) if figure else "",
        )

    def _reading(self, claim: Claim, found: Judgement, figure: str) -> str:
        """Say whose number is whose."""
        if claim.theory:
            return f"Our simulation gives {figure}"
        is_saliency = claim.metric == "saliency"
        verb = "has a saliency (x 100) of" if is_saliency else "scores"
        reading = f"In our runs {self._name(claim.method)} {verb} "
        if claim.baseline is None:
            reading += figure
        else:
            own = self._number(found.scores[claim.method])
            theirs = self._number(found.scores[claim.baseline])
            change = "fall" if is_saliency else "difference"
            baseline = self._name(claim.baseline)
            reading += f"{own} and {baseline} {theirs}"
            reading += f": a {change} of {figure}"
        if claim.paper is not None:
            reading += f"; the paper has {_papers_figure(claim)}"
        return reading

    def _name(self, method: str) -> str:
        return self.names.get(method, method)

    def _number(self, value: float) -> str:
        return f"{value:.{self.digits}f}"

    def _setting(self, claim: Claim, found: Judgement) -> str:
        """Say what a verdict rests on: its seeds, selection, search and group labels."""
        if claim.theory:
            return f"{found.ours.seeds} seeds of a simulation"
        replicates = "experiments as seeds" if len(claim.experiments) > 1 else "seeds"
        parts = [f"{found.ours.seeds} {replicates}"]
        facts = _search_and_selection(claim, self.results, claim.experiments)
        for name, value in facts.items():
            parts.append(f"{name}: {value}")
        used = {name: self.results[name] for name in claim.experiments}
        told = notes.told_groups(used)
        for method in claim.methods:
            if method in told:
                parts.append(f"{self._name(method)} was told the groups")
        return "; ".join(parts)


def _is_pooled(claim: Claim) -> bool:
    return len(claim.experiments) > 1 or len(claim.tuned) > 1


def _papers_figure(claim: Claim) -> str:
    if claim.paper is None:
        return ""
    form = "+g" if claim.baseline else "g"
    return format(claim.paper, form)


def _search_and_selection(
    claim: Claim,
    results: Experiments,
    experiments: tuple[str, ...],
) -> dict[str, str]:
    """Word the selection rules and the searches of the claim's method, where it ran."""
    used = [results[name] for name in experiments if name in results]
    ran = [each for each in used if len(each.runs)]
    rules = dict.fromkeys(selection_of(each, claim.method) for each in ran)
    searches = dict.fromkeys(search_of(each, claim.method) for each in ran)
    return {
        "selection": ", ".join(rules),
        "search": "; ".join(searches),
    }


def _row(claim: Claim, verdicts: dict[Evidence, Verdict]) -> dict[str, str]:
    row = {"Claim": claim.text, "Paper": _papers_figure(claim)}
    for evidence, verdict in verdicts.items():
        row[evidence.figure_heading] = verdict.figure
        reason = f": {verdict.note}" if verdict.note else ""
        row[evidence.verdict_heading] = verdict.word + reason
    return row


def _record(
    claim: Claim,
    verdicts: dict[Evidence, Verdict],
    results: Experiments,
    scale: str,
) -> dict[str, Any]:
    """Return a claim's row of the CSV."""
    record: dict[str, Any] = {"claim": claim.text, "paper": claim.paper}
    for evidence, verdict in verdicts.items():
        prefix = evidence.csv_prefix
        record |= fields(verdict.estimate, prefix)
        record[f"{prefix}verdict"] = verdict.word
        record[f"{prefix}note"] = verdict.note
    if claim.theory:
        record["scale"] = "simulation"
    elif any(name in results for name in claim.sources):
        record["scale"] = scale
    return record | _search_and_selection(claim, results, claim.sources)
