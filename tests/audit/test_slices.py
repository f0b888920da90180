"""The search for slices, on invented features."""

import numpy as np

from sfp.audit.slices import WEAK_HEAD, find_slices


def test_searching_manufactures_no_finding_and_a_weak_class_is_none():
    rng = np.random.RandomState(0)
    labels = np.arange(300) % 3
    error_rates = np.array([0.05, 0.1, 0.6])[labels]
    alarms = 0
    for _ in range(40):
        views = {"content": rng.randn(300, 20) + labels[:, None], "layout": rng.randn(300, 60)}
        wrong = rng.rand(300) < error_rates
        half = rng.rand(300) < 0.5
        alarms += any(each.confirmed for each in find_slices(views, labels, wrong, half, ~half))
    assert alarms <= 1


def test_the_weak_heads_slice_is_taken_only_where_no_view_has_one():
    rng = np.random.RandomState(0)
    labels = np.arange(600) % 2
    hard = rng.rand(600) < 0.2
    half = rng.rand(600) < 0.5
    ease = rng.rand(600, 1) - hard[:, None]
    marked = hard & (rng.rand(600) < 0.5)
    contents = {WEAK_HEAD: rng.randn(600, 4), "content": marked[:, None].astype(float)}
    for expected_view, content in contents.items():
        first = find_slices({"content": content, WEAK_HEAD: ease}, labels, hard, half, ~half)[0]
        assert first.confirmed and first.view == expected_view
        assert hard[first.members].all()


def test_a_slice_within_one_class():
    rng = np.random.RandomState(0)
    labels = np.arange(600) % 3
    content = rng.randn(600, 20)
    is_odd_kind = rng.rand(600) < 0.25
    content[is_odd_kind, :8] += 2
    planted = is_odd_kind & (labels == 1)
    wrong = rng.rand(600) < np.where(planted, 0.9, 0.03)
    half = rng.rand(600) < 0.5
    first = find_slices({"content": content}, labels, wrong, half, ~half)[0]
    assert first.confirmed and planted[first.members].mean() > 0.8
