import contextlib
import os

import pytest

import sfp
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
            os._exit(1)
        (tmp_path / run.name).touch()

    with pytest.raises(sfp.UserError, match=r"2 of 6 runs failed") as caught:
        train_together(runs, train, workers, contextlib.nullcontext)
    assert ": bad" in str(caught.value) and "was killed" in str(caught.value)
    assert {path.name for path in tmp_path.iterdir()} == {run.name for run in runs[4:]}
