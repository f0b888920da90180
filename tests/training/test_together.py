"""Runs that share a job."""

import os
import signal

import pytest

import sfp
from sfp.planning.slurm.failures import is_curable
from sfp.training.together import train_together
from tests.helpers import small_spec


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_that_fails_or_dies_stops_only_its_own_later_stages(tmp_path, workers):
    runs = [run for n in range(3) for run in sfp.RunSpec(**small_spec("jtt", seed=n)).lineage()]

    def train(run):
        assert all((tmp_path / parent.name).exists() for parent in run.parents.values())
        if run.seed == 0:
            raise sfp.UserError("bad")
        if run.seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / run.name).touch()

    with pytest.raises(sfp.UserError, match=r"2 of 6 runs failed") as caught:
        train_together(runs, train, workers)
    assert ": bad" in str(caught.value) and "was killed" in str(caught.value)
    assert {path.name for path in tmp_path.iterdir()} == {run.name for run in runs[4:]}


def test_a_worker_is_replaced_after_an_error_and_after_a_plug_in(tmp_path):
    """A CUDA error fails every later call in its process, and a plug-in can change anything."""
    runs = [sfp.RunSpec(**small_spec(seed=n)) for n in range(5)]
    runs[2] = runs[2].replace(structure={"file": "key", "cls": "Mine"})
    spoilt = []

    def train(run):
        (tmp_path / str(run.seed)).write_text(f"{os.getpid()} {len(spoilt)}")
        if run.seed in (0, 2):
            spoilt.append(run)
        if run.seed == 0:
            raise RuntimeError("CUDA error: device-side assert triggered")

    with pytest.raises(sfp.UserError, match="1 of 5 runs failed"):
        train_together(runs, train, 1)
    pids, found = zip(*((tmp_path / str(n)).read_text().split() for n in range(5)), strict=True)
    assert set(found) == {"0"} and pids[3] == pids[4] and len(set(pids)) == 3


@pytest.mark.parametrize(
    ("train", "words", "is_retried"),
    [
        (lambda run: {}["slip"], "KeyError: 'slip' (at ", False),
        (lambda run: os._exit(3), "exited with status 3", False),
        (lambda run: bytearray(2**60), "MemoryError", True),
        (lambda run: os.kill(os.getpid(), signal.SIGKILL), "was killed", True),
    ],
)
def test_a_failure_says_whether_a_retry_could_help(train, words, is_retried):
    with pytest.raises(sfp.UserError) as caught:
        train_together([sfp.RunSpec(**small_spec())], train, workers=1)
    assert words in str(caught.value)
    assert is_curable(str(caught.value)) == is_retried
