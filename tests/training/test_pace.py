"""How often work is saved, on a clock that the test moves."""

import pytest

from sfp.training.pace import Pace


def times_of_saves(seconds, megabytes, seconds_to_save, duration=1000):
    """Return when each save began, over steps that take a second each."""
    now = 0
    saves = []

    def save():
        nonlocal now
        saves.append(now)
        now += seconds_to_save

    pace = Pace(seconds, clock=lambda: now)
    while now < duration:
        now += 1
        pace.save_if_due(save, size=lambda: megabytes * 10**6)
    return saves


@pytest.mark.parametrize(
    ("megabytes", "seconds_to_save", "first_three"),
    [
        (5, 0, [60, 120, 180]),  # small and quick: every minute
        (300, 1, [150, 301, 452]),  # a ResNet-50: 2 MB a second
        (5, 4, [60, 264, 468]),  # a slow file system: 2% of the time
    ],
)
def test_the_default_goes_by_size_and_cost(megabytes, seconds_to_save, first_three):
    assert times_of_saves(None, megabytes, seconds_to_save)[:3] == first_three


def test_a_number_of_seconds_is_taken_as_it_is():
    assert times_of_saves(10, megabytes=300, seconds_to_save=5)[:3] == [10, 25, 40]
    assert times_of_saves(0, megabytes=300, seconds_to_save=0, duration=3) == [1, 2, 3]
