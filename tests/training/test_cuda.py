"""The GPU path: on a real GPU where there is one, and otherwise on a simulated device."""

import os

import pytest
import torch
from torch.utils import backend_registration

from tests.helpers import ROOT, run_command


@pytest.mark.slow
def test_the_checks_on_a_second_device():
    """In a process of their own, since the simulated device cannot be removed again."""
    can_simulate = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
    if not (can_simulate or torch.cuda.is_available() or os.environ.get("CI")):
        pytest.skip(f"torch {torch.__version__} lacks the private API for a simulated device")
    output = run_command("pytest", "-q", "-x", "tests/training/on_device.py", cwd=ROOT)
    assert " passed" in output
    assert torch.cuda.is_available() or "skipped" not in output
