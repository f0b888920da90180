"""The rule by which a repair is kept, and the lesson that it trains on."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.compare import false_repairs
from sfp.audit.changes import measure_changes
from sfp.audit.evidence import weigh
from sfp.audit.groups import Groups
from sfp.audit.lesson import plan_lesson
from sfp.audit.verdict import Verdict, objection_on_test, objection_on_validation


def held_out(**groups):
    """Each argument is label_attribute=(images, right for the old model, right for the new)."""
    parts = []
    for name, (size, old, new) in groups.items():
        label, attribute = name.split("_")
        ranks = np.arange(size)
        cells = {"label": label, "attribute": attribute, "old": ranks < old, "new": ranks < new}
        parts.append(pd.DataFrame(cells))
    images = pd.concat(parts, ignore_index=True)
    return images.assign(unit=images.index)


TRADE = {"a_x": (200, 196, 170), "a_y": (20, 4, 15), "b_x": (20, 5, 16), "b_y": (200, 194, 172)}


def test_a_trade_for_the_worst_group_is_a_repair_and_its_price_is_in_the_second_line():
    evidence = weigh(held_out(**TRADE))
    assert (evidence.worst_old, evidence.worst_new) == (20, 75)
    first, second = Verdict(objection_on_validation(evidence), evidence, 440).summary()
    assert first.startswith("Repaired: the worst group rose from 20.0% to 75.0% on the 440")
    assert "a with x fell from 98.0% to 85.0%" in second and "90.7% to 84.8%" in second


def test_equal_models_seldom_pass():
    assert false_repairs(rare_size=30, trials=60) <= 3


def test_mending_one_weak_group_is_no_repair_while_another_stays():
    assert not weigh(held_out(**TRADE | {"b_x": (20, 4, 4)})).shows_a_repair


def test_a_new_worst_group_is_no_repair():
    assert not weigh(held_out(**TRADE | {"b_y": (200, 194, 30)})).shows_a_repair


def test_one_lucky_image_in_a_group_of_its_own_is_no_evidence():
    assert not weigh(held_out(a_x=(19, 19, 19), a_y=(1, 0, 1))).shows_a_repair


def test_a_harmed_class_is_named_although_the_worst_group_rises():
    evidence = weigh(held_out(**TRADE, c_x=(60, 60, 42), c_y=(60, 60, 42)))
    assert evidence.least_gain > 0 and evidence.harmed == ["c"]
    assert objection_on_validation(evidence) == "the fine-tune clearly harmed c"


def test_a_tiny_group_does_not_hide_the_harm_to_its_class():
    assert weigh(held_out(**TRADE, c_x=(200, 200, 170), c_y=(2, 2, 2))).harmed == ["c"]


def test_copies_add_no_evidence():
    images = held_out(a_x=(50, 50, 50), a_y=(6, 2, 4))
    once = weigh(images)
    many_times = weigh(pd.concat([images] * 9, ignore_index=True))
    assert many_times.least_gain == pytest.approx(once.least_gain) and once.least_gain < 0


def test_test_images_that_say_worse_withdraw_a_repair():
    def objection(**groups):
        images = held_out(**groups)
        return objection_on_test(weigh(images), measure_changes(images))

    assert objection(**TRADE) == ""
    assert "harmed c" in objection(**TRADE, c_x=(60, 60, 30))
    barely_helped = {"a_y": (4, 1, 3), "b_x": (4, 1, 3)}
    assert "nowhere clearly better" in objection(**TRADE | barely_helped)


@pytest.mark.parametrize(("known_by_heart", "strength"), [(0, 0.5), (1, 1.5)])
def test_a_lesson_by_hand(known_by_heart, strength):
    """Groups of 40 and 4 count as 40.5 and 4.5, so a rare image is drawn three times as often."""
    training = pd.DataFrame({"number": np.repeat([0, 0, 1, 1], [40, 4, 4, 40])})
    values = np.repeat(["x", "y", "x", "y"], [40, 4, 4, 40])
    groups = Groups(pd.get_dummies(values, dtype=float), reliability=1, trust=1, origin="")
    rare_rows = list(range(40, 48))

    def accuracy_on(images):
        assert sorted(images.index) == rare_rows
        return known_by_heart

    lesson = plan_lesson(training, groups, accuracy_on, draw_count=20_000, seed=0)
    assert np.isin(lesson.draws, rare_rows).mean() == pytest.approx(3 * 4 / (40 + 3 * 4), abs=0.01)
    assert lesson.crops == bool(known_by_heart)
    lead_of_first_class = lesson.offsets[:, 0] - lesson.offsets[:, 1]
    expected = np.where(values == "x", 1, -1) * strength * np.log(9)
    np.testing.assert_allclose(lead_of_first_class, expected, rtol=1e-5)
