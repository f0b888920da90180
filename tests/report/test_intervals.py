"""The interval over seeds and images. benchmarks/intervals.py is the long form."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import sfp
from benchmarks.intervals import coverage
from sfp.report import bootstrap, tidy
from sfp.report.answers import Answers, Entry, Question, write_answers
from sfp.report.bootstrap import TestSet
from sfp.report.counts import scores_over_training
from sfp.report.results import Results
from sfp.report.stats import estimate, wilson
from sfp.report.units import overlap_of_domains
from tests.helpers import ROOT
from tests.report.collected import write_cued


def test_t_interval():
    half = 4.302653 / math.sqrt(3)
    assert estimate([1, 2, math.nan, 3])[:4] == pytest.approx((2, 2 - half, 2 + half, 3))
    assert estimate([7]).text() == "7.00"
    assert estimate([math.nan]).text() == "missing"

    table = tidy.over_seeds(pd.DataFrame({"key": list("aaab"), "value": [1, 2, 3, 7]}), ["key"])
    three, one = table.to_dict("records")
    assert (three["mean"], three["low"], three["high"]) == pytest.approx((2, 2 - half, 2 + half))
    assert three["values"] == (1, 2, 3)
    assert math.isnan(one["low"]) and math.isnan(one["high"])


def test_wilsons_interval():
    assert wilson(8, 10) == pytest.approx((49.02, 94.33), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "size"), [(3, 4), (10, 4), (3, 100)])
def test_it_covers_the_truth_and_is_not_merely_wide(seeds, size):
    found = coverage(seeds, size, trials=100)
    assert found["covered"].min() >= 90
    assert found["width"]["accuracy"] < {4: 55, 100: 25}[size]


def answers_of(run, correct, units):
    """Return a test set of one group, with one run's answers."""
    groups = np.zeros(len(correct), np.int32)
    return TestSet([run], np.array([correct], bool), np.array(units), groups, np.ones(1))


def interval(folder, datasets, seeds=None):
    """Return the images' interval of the mean of all runs, which are of one seed by default."""
    test_sets = [test_set for dataset in datasets for test_set in dataset]
    runs = [test_set.runs[0] for test_set in test_sets]
    write_answers(datasets, folder)
    answers = Answers(folder, dict.fromkeys(runs, "ERM"), {})
    seeds = seeds or [0] * len(runs)
    entries = [Entry(seed, run, None) for seed, run in zip(seeds, runs, strict=True)]
    below, above = answers.margins(entries, Question())
    mean = 100 * np.mean([test_set.correct.mean() for test_set in test_sets])
    return mean - below.item(), mean + above.item()


EIGHTY = np.arange(100) < 80
MID_P = pytest.approx((71.3, 87.0), abs=1.5)  # the mid-p interval of 80 of 100


def test_seeds_that_agree_on_four_images_still_leave_doubt(tmp_path):
    low, high = interval(tmp_path, [[answers_of("r", [1, 1, 0, 0], range(4))]])
    assert 0 <= low < 15 and 85 < high <= 100
    all_right = interval(tmp_path, [[answers_of("r", [1] * 4, range(4))]])
    assert all_right == (pytest.approx(44, abs=8), pytest.approx(100))


def test_copies_count_once(tmp_path):
    once = interval(tmp_path, [[answers_of("r", EIGHTY, range(100))]])
    copied = answers_of("r", EIGHTY.repeat(5), np.arange(100).repeat(5))
    assert once == MID_P
    assert interval(tmp_path, [[copied]]) == pytest.approx(once, abs=0.01)


def test_a_dataset_for_each_seed_adds_no_images(tmp_path):
    datasets = [[answers_of(f"seed {seed}", EIGHTY, range(100))] for seed in range(4)]
    assert interval(tmp_path, datasets, seeds=[0, 1, 2, 3]) == MID_P


def test_held_out_domains_add_images_only_if_their_subjects_are_new(tmp_path):
    same = [answers_of(domain, EIGHTY, range(100)) for domain in "ABCD"]
    assert interval(tmp_path, [same]) == MID_P
    new = [answers_of(str(n), EIGHTY, range(100 * n, 100 * n + 100)) for n in range(4)]
    assert interval(tmp_path, [new]) == pytest.approx(wilson(320, 400), abs=1)


def test_draws_in_several_batches_give_the_same_interval(tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "AT_ONCE", 300)
    assert interval(tmp_path, [[answers_of("r", EIGHTY, range(100))]]) == MID_P


def dataset(folder, **columns):
    """Return a dataset whose rows are test images, unless `split` says otherwise."""
    index = pd.DataFrame({"split": "test", "cue": 0} | columns)
    index["picture"] = index.index
    count = 1 + index.get("attribute", index["label"]).max()
    write_cued(folder, index, envs=["A", "B"], attributes=list(map(str, range(count))))
    return sfp.load_dataset(folder)


def curves(data, units, **history):
    counts = pd.DataFrame({"split": "test", "loss": 0.0} | history)
    return scores_over_training(counts, data, np.array(units)).set_index(["step", "by", "group"])


def test_a_subject_with_many_images_leaves_fewer_units(tmp_path):
    """Subjects of 3, 1 and 2 images are as noisy as 6 x 6 / (9 + 1 + 4) images."""
    data = dataset(tmp_path / "d", label=[0, 0, 0, 0, 1, 1])
    found = curves(data, [0, 0, 0, 1, 2, 2], step=1, label=[0, 1], count=[4, 2], correct=[3, 2])
    assert found.loc[(1, "all", "all"), ["images", "units"]].tolist() == pytest.approx([6, 36 / 14])
    assert found.loc[(1, "class", "a"), "units"] == pytest.approx(16 / 10)
    assert found.loc[(1, "metric", "worst_group"), "units"] == pytest.approx(16 / 10)


def test_an_even_sample_stands_for_cells_of_their_full_size(tmp_path):
    """Ten images are scored of a class of 90, and all ten of the other."""
    data = dataset(tmp_path / "d", label=[0] * 90 + [1] * 10)
    history = {"step": [1, 1, 2, 2], "label": [0, 1, 0, 1], "count": [10, 10, 90, 10]}
    found = curves(data, range(100), **history, correct=[10, 0, 90, 0])
    sampled, whole = (found.loc[step, "all", "all"] for step in (1, 2))
    assert sampled["accuracy"] == whole["accuracy"] == pytest.approx(90)
    assert sampled["units"] == pytest.approx(1 / (0.9**2 / 10 + 0.1**2 / 10))
    assert whole["units"] == pytest.approx(100)


def test_a_small_group_near_chance_sets_the_noise_of_a_group_mean(tmp_path):
    data = dataset(tmp_path / "d", label=[0] * 1000 + [1] * 20)
    found = curves(data, range(1020), step=1, label=[0, 1], count=[1000, 20], correct=[1000, 10])
    row = found.loc[1, "metric", "group_mean"]
    variance = 0.75 * 0.25 / row["units"]
    assert variance == pytest.approx(0.5**2 * 0.25 / 20, rel=0.05)


def test_where_no_test_attribute_is_known_there_are_classes_and_no_groups(tmp_path):
    images = {"label": [0, 1, 0, 1], "attribute": [0, 1, -1, -1]}
    data = dataset(tmp_path / "d", split=["train", "train", "test", "test"], **images)
    found = curves(data, range(4), step=1, label=[0, 1], attribute=-1, count=1, correct=[1, 0])
    assert found.loc[1, "accuracy"].to_dict() == {
        ("all", "all"): 50,
        ("class", "a"): 100,
        ("class", "b"): 0,
    }


def test_the_overlap_of_domains_is_their_number_if_they_share_every_subject(tmp_path):
    data = dataset(tmp_path / "d", label=[0, 1, 0, 1], env=[0, 0, 1, 1])
    views = [data.holding_out(domain) for domain in "AB"]
    overlaps = overlap_of_domains(views, np.array([0, 1, 0, 2])).set_index(["by", "group"])
    assert overlaps.loc[[("class", "a"), ("class", "b"), ("all", "all")], "overlap"].tolist() == [
        2,
        1,
        1.5,
    ]


def test_memory_grows_with_the_groups_and_not_with_their_square(tmp_path):
    """A matrix of 6,000 groups by themselves would take 288 MB."""
    cells = {"label": np.arange(6000) % 2, "attribute": np.arange(6000) // 2}
    data = dataset(tmp_path / "d", **cells)
    tracemalloc.start()
    found = curves(data, range(6000), step=1, **cells, count=1, correct=cells["label"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.loc[(1, "metric", "group_mean"), "accuracy"] == pytest.approx(50)
    assert peak < 30e6


def test_a_folder_of_format_1_gives_the_intervals_that_were_published_with_it():
    results = Results(ROOT / "tests/stored/collected_format_1")
    published = pd.read_csv(ROOT / "tests/stored/collected_format_1/summary.csv")
    for metric, wanted in published.groupby("metric"):
        found = tidy.scores({"e": results}, metric=metric)
        for column in ("mean", "total_ci_low", "total_ci_high"):
            assert found[column].tolist() == pytest.approx(
                wanted[column].tolist(), abs=1e-3, nan_ok=True
            )
    by_class = tidy.scores({"e": results}, by="class")
    assert (by_class["total_ci_low"] < by_class["ci_low"]).all()
    assert results.about["advice"][0].startswith("Widen the searched range of")
    assert not any("widen" in warning for warning in results.about["warnings"])
