"""The interval over seeds and test images. benchmarks/intervals.py is the long form."""

import numpy as np
import pytest

from benchmarks.intervals import coverage
from sfp.report.stats import TestSet, estimate, margins


@pytest.mark.parametrize(("seeds", "size"), [(3, 4), (10, 4), (3, 100)])
def test_it_covers_the_truth_and_is_not_merely_wide(seeds, size):
    found = coverage(seeds, size, trials=100)
    assert found["covered"].min() >= 90
    assert found["width"]["accuracy"] < {4: 55, 100: 25}[size]


def interval(correct, units):
    test_set = TestSet(
        np.array([correct] * 3), np.zeros(len(units), int), np.array(units), np.ones(1)
    )
    mean = 100 * np.mean(correct)
    draws = test_set.draws([0, 1, 2], "accuracy", "ERM").mean(1)
    return estimate([mean] * 3).with_images(*margins(mean, draws, "accuracy")).interval


def test_seeds_that_agree_on_four_images_still_leave_doubt():
    low, high = interval([1, 1, 0, 0], range(4))
    assert 0 <= low < 15 and 85 < high <= 100
    assert interval([1] * 4, range(4)) == (pytest.approx(44, abs=8), pytest.approx(100))


def test_copies_count_once():
    correct = np.arange(100) < 80
    once = interval(correct, range(100))
    assert once == pytest.approx((71.3, 87.0), abs=1.5)  # the mid-p interval
    assert interval(correct.repeat(5), np.arange(100).repeat(5)) == pytest.approx(once, abs=0.01)
