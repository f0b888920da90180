"""A table that is ready to be written in any format, or laid out in the report."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pandas as pd

from sfp.report.stats import Estimate

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"
NOT_RUN = "not run"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_RUN)


@dataclass(frozen=True)
class Verdict:
    """What one set of our experiments says of a claim."""

    heading: str  # which set, such as "Ours, equally tuned"
    word: str  # one of VERDICTS
    estimate: Estimate
    figure: str  # the estimate as text; blank if there is none
    reading: str  # a sentence that says whose number is whose
    note: str  # why the verdict is what it is
    setting: str  # the seeds, the search and the selection rule


@dataclass(frozen=True)
class JudgedClaim:
    """A claim of the paper, with our verdicts on it."""

    text: str
    paper: str  # the paper's figure; blank if it gives none
    verdicts: list[Verdict]


@dataclass
class Rendered:
    """A table's numbers, its cells as text, and the sentences that go with it."""

    numbers: pd.DataFrame  # for the CSV
    shown: pd.DataFrame  # for people
    facts: list[str]  # for the caption: what is the same on every row
    explanations: list[str]  # how to read it
    numeric: frozenset[str] = frozenset()  # the columns of `shown` that hold estimates
    best: frozenset[tuple[int, str]] = frozenset()  # the rows and columns to set in bold
    claims: list[JudgedClaim] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # to the author, and not for print
    formulas: frozenset[str] = frozenset()  # each `$...$` that the study's author wrote

    @property
    def notes(self) -> list[str]:
        """Every sentence that is printed with the table."""
        return [*self.facts, *self.explanations, *self.caveats]

    @property
    def tallies(self) -> dict[str, dict[str, int]]:
        """For each heading, the number of claims that got each verdict."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for claim in self.claims:
            for verdict in claim.verdicts:
                counts[verdict.heading][verdict.word] += 1
        tallies = {}
        for heading, own in counts.items():
            tallies[heading] = {word: own[word] for word in VERDICTS}
        return tallies

    @property
    def tally(self) -> str:
        """The tallies in words; blank if the table has no claims."""
        sentences = []
        for heading, counts in self.tallies.items():
            parts = [f"{count} {word}" for word, count in counts.items() if count]
            listed = ", ".join(parts)
            sentences.append(f"{heading}: {listed}.")
        if not sentences:
            return ""
        claim_count = len(self.claims)
        total = "1 claim." if claim_count == 1 else f"{claim_count} claims."
        return " ".join([total, *sentences])


def without_blank_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Return cells of text with a blank for each gap, less the columns that are all blank."""
    filled = cells.astype(object).where(cells.notna(), "")
    has_text = (filled != "").any()
    return filled.loc[:, has_text]
