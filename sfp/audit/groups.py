"""The groups of a repair: from the source's attributes, or spread from a few known ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sfp.audit.user_images import UserImages
from sfp.core.errors import UserError
from sfp.data.packing.reading import naturally
from sfp.methods.base.spreading import Answers, spread_answers


@dataclass(frozen=True)
class Groups:
    """Each image's attribute, which with its class makes its group.

    Attributes:
        shares: A row for each image, and a column for each value: 1 or 0 where the attribute is
            known, and elsewhere the probability of that value.
        reliability: From 0 to 1, how surely guesses matched answers that they were not given.
        trust: The same, but lower where the answers show no shortcut. It scales the adjustment.
        origin: A sentence that says where the groups came from.
    """

    shares: pd.DataFrame
    reliability: float
    trust: float
    origin: str

    @property
    def likeliest(self) -> pd.Series:
        """Each image's likeliest value, or "" if it has neither an attribute nor a guess.

        A repair is judged by these. Counting an image partly in each group would fill the rare
        groups with usual images, and so hide what they gain.
        """
        has_a_value = self.shares.any(axis=1)
        return self.shares.idxmax(axis=1).where(has_a_value, "")


def find_groups(images: UserImages, index: pd.DataFrame, seed: int) -> Groups:
    """Take the known attributes, and guess any others. No test image informs a guess.

    Args:
        images: All the images of the source.
        index: For each, its class `number`, `split`, `attribute` ("" if unknown) and why it was
            `asked` about.
        seed: Of the check of the guesses.
    """
    attributes = index["attribute"]
    is_fitted = index["split"] != "test"
    is_known = attributes != ""
    if is_known[is_fitted].all():
        origin = "The groups are those of the attribute column."
        return Groups(_known_shares(attributes), reliability=1.0, trust=1.0, origin=origin)

    given = index[is_known & is_fitted]
    values = sorted(set(given["attribute"]), key=naturally)
    if len(values) < 2:
        raise UserError(
            f"every known attribute is '{values[0]}', so there are no groups to tell apart. Ask "
            "about something in which the images differ."
        )
    answers = Answers(
        rows=given.index.to_numpy(),
        values=given["attribute"].map(values.index).to_numpy(),
        at_random=(given["asked"] != "doubted").to_numpy(),
    )
    spreading = spread_answers(
        images.features.views["content"],
        index["number"].to_numpy(),
        answers,
        len(values),
        fitted=np.flatnonzero(is_fitted),
        seed=seed,
    )
    guesses = pd.DataFrame(spreading.probabilities, columns=values)
    known_shares = _known_shares(attributes)
    shares = known_shares.add(guesses[~is_known], fill_value=0).fillna(0)
    origin = (
        f"The groups are estimated from {len(given):,} answers. Guesses matched "
        f"{spreading.agreement:.0%} of the answers that they were not given; chance is 50%."
    )
    return Groups(
        shares,
        reliability=spreading.check.reliability,
        trust=spreading.trust,
        origin=origin,
    )


def _known_shares(attributes: pd.Series) -> pd.DataFrame:
    """Return a column of 0 and 1 for each value. An unknown attribute gives a row of zeros."""
    shares = pd.get_dummies(attributes, dtype=float)
    return shares.drop(columns="", errors="ignore")
