"""Choose among the points of a sweep, and say what weakens that choice.

Each function takes an experiment's table of runs, as runs.csv has it.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from sfp.core.errors import first_few
from sfp.planning.search import Space, edge_of
from sfp.report.results import RUN_KEYS

EDGE = "A winner lies at the edge of its range"


def choose(runs: pd.DataFrame) -> list[int]:
    """Return the row of the best point for each method, seed and held-out domain."""
    searches = runs.groupby(RUN_KEYS, sort=False)
    return [_best_point(points) for _, points in searches]


def _best_point(points: pd.DataFrame) -> int:
    """Return the row with the best score; of equals, that with the lowest validation loss."""
    missing = points[points["status"] == "missing"]
    if len(missing):  # there is no choice until every point has finished
        return int(missing.index[0])
    done = points[points["status"] == "done"]
    if done.empty:
        return int(points.index[0])
    leaders = _leaders(done)
    if leaders.empty:  # there is no validation score
        return int(done.index[0])
    losses = leaders["val_loss"].astype(float)
    by_loss = losses.sort_values(kind="stable")
    return int(by_loss.index[0])


def _leaders(points: pd.DataFrame) -> pd.DataFrame:
    """Return the points that share the best score."""
    scores = points["score"].astype(float).round(6)  # a sum's order must not decide
    return points[scores == scores.max()]


@dataclass(frozen=True)
class Tie:
    """The ties in one method's searches, which are one for each searched seed and domain."""

    method: str
    leaders: int  # the most points that shared a best score
    points: int
    is_total: bool  # every point of every search had the same score

    def __str__(self) -> str:
        if self.is_total:
            return f"{self.method} (all {self.points} points)"
        return f"{self.method} (up to {self.leaders} of {self.points} points)"


def ties(runs: pd.DataFrame, search_seed: int | None) -> list[Tie]:
    """Return the ties of the methods whose score did not single out a point."""
    searched = runs
    if search_seed is not None:
        searched = runs[runs["seed"] == search_seed]
    found = []
    for method, own in searched.groupby("method", sort=False):
        if (own["status"] == "missing").any():
            continue
        points = own["settings"].nunique()
        searches = own.groupby(RUN_KEYS)
        leaders = [len(_leaders(search)) for _, search in searches]
        if max(leaders) > 1:
            tie = Tie(
                method=str(method),
                leaders=max(leaders),
                points=points,
                is_total=min(leaders) == points,
            )
            found.append(tie)
    return found


def tie_caveats(found: list[Tie], once: bool) -> list[str]:
    """Say which searches tied, and what decided them."""
    if not found:
        return []
    decision = "the first of them was kept" if once else "the validation loss decided"
    listed = first_few([str(tie) for tie in found])
    return [f"A search tied for its best score, and {decision}: {listed}"]


def optimiser_caveats(spaces: Mapping[str, Space]) -> list[str]:
    """Say so if some methods search other settings of the optimiser than the rest."""
    searched = {}
    for method, space in spaces.items():
        paths = sorted(path for path in space if path.startswith("train"))
        searched[method] = ", ".join(paths) or "none"
    all_search = all(spaces.values())
    differ = len(set(searched.values())) > 1
    if not (all_search and differ):
        return []
    parts = [f"{method} {paths}" for method, paths in searched.items()]
    listed = "; ".join(parts)
    return [f"Unequal tuning of the optimiser, in settings searched: {listed}"]


def winners_at_edges(runs: pd.DataFrame, spaces: Mapping[str, Space]) -> list[str]:
    """Name each setting whose winning value lies at one end of its range for most seeds."""
    is_done = runs["status"] == "done"
    was_searched = runs["settings"] != ""
    is_winner = runs["chosen"] & is_done & was_searched
    found = []
    for method, space in spaces.items():
        is_own = runs["method"] == method
        own = runs[is_winner & is_own]
        winners = [json.loads(point) for point in own["settings"]]
        for path, values in space.items():
            edges = Counter(edge_of(point[path], values) for point in winners)
            for edge in ("top", "bottom"):
                if edges[edge] > len(winners) / 2:
                    found.append(f"{method}'s {path} ({edge})")
    return found
