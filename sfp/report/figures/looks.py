"""The colour, marker and hatching that a method has throughout a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Look:
    """How one series is drawn. In grey, the marker tells lines apart, and the hatching bars."""

    color: str
    marker: str
    hatch: str


# Okabe and Ito's colours for the colour-blind, then some of Paul Tol's.
PALETTE = (
    Look("#4D4D4D", "o", ""),
    Look("#0072B2", "s", "/////"),
    Look("#D55E00", "^", "\\\\\\\\\\"),
    Look("#E69F00", "D", "...."),
    Look("#009E73", "v", "xxxxx"),
    Look("#CC79A7", "P", "-----"),
    Look("#56B4E9", "X", "|||||"),
    Look("#332288", "<", "+++++"),
    Look("#882255", ">", "ooo"),
    Look("#999933", "*", "//"),
    Look("#44AA99", "p", "\\\\"),
    Look("#000000", "h", "xx"),
)
# The place in the palette that each of these methods has in every study, if it is free.
USUAL_PLACES = {
    "ERM": 0,
    "SFP": 1,
    "SFP-authors": 1,
    "MOD": 2,
    "DRO": 3,
    "MRM": 4,
    "SFP-C": 5,
    "IRM": 5,
    "SparseIRM": 5,
    "VREx": 6,
}


def deal_looks(line_ups: Sequence[Sequence[str]], colors: Mapping[str, str]) -> dict[str, Look]:
    """Give each method a look that differs from that of any method it shares a figure with.

    Args:
        line_ups: The methods that each figure of the study shows.
        colors: The user's own colours, by method.
    """
    rivals: dict[str, set[str]] = {}
    for line_up in line_ups:
        for method in line_up:
            others = set(line_up) - {method}
            rivals.setdefault(method, set()).update(others)

    places = _places(rivals)
    looks = {}
    for method, place in places.items():
        look = look_at(place)
        color = _own_color(method, rivals[method], colors)
        looks[method] = replace(look, color=color) if color else look
    return looks


def look_at(place: int) -> Look:
    """Past the end of the palette, its colours come round again with other markers."""
    rounds, position = divmod(place, len(PALETTE))
    shifted = PALETTE[(position + rounds) % len(PALETTE)]
    return replace(shifted, color=PALETTE[position].color)


def _family(method: str) -> str:
    """A pair such as SFP+IRM looks like its first part, where that confuses nobody."""
    return method.split("+")[0].strip()


def _places(rivals: Mapping[str, set[str]]) -> dict[str, int]:
    """Give each method a place in the palette that none of its rivals has."""
    places: dict[str, int] = {}

    def taken_from(method: str) -> set[int]:
        return {places[rival] for rival in rivals[method] if rival in places}

    # SFP has a better claim to its usual place than SFP-authors, and that than SFP+IRM.
    first = [method for method in USUAL_PLACES if method in rivals]
    for method in dict.fromkeys([*first, *rivals]):
        usual = USUAL_PLACES.get(_family(method))
        if usual is not None and usual not in taken_from(method):
            places[method] = usual

    # The rest take a place that the whole study has not used, for as long as there is one.
    for method in rivals:
        if method in places:
            continue
        used = set(places.values())
        unused = set(range(len(PALETTE))) - used
        free = set(range(len(rivals))) - taken_from(method)
        places[method] = min(unused or free)
    return places


def _own_color(method: str, rivals: set[str], colors: Mapping[str, str]) -> str | None:
    """Return the colour that the user gave this method, or its family if no rival is of that."""
    if method in colors:
        return colors[method]
    family = _family(method)
    if any(_family(rival) == family for rival in rivals):
        return None
    return colors.get(family)
