"""Checks of the device: that it can be used and shared, that methods train on it, and how fast."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from sfp.devices import cuda, gpus
from sfp.devices.hardware import Hardware
from sfp.doctor.findings import Finding
from sfp.doctor.methods import check_methods
from sfp.doctor.timing import measure_networks
from sfp.planning.costs import is_small
from sfp.planning.plan import Plan
from sfp.planning.training_jobs import SIDE_BY_SIDE

# Takes the GPU, says so, and holds it until its input ends.
HOLD_GPU = "import sys, torch; torch.ones(1, device='cuda'); print(1, flush=True); sys.stdin.read()"


def check_device(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    """Check the GPU if one can be used, and otherwise the CPU."""
    if gpus.visible_gpus():  # first, while this process has not yet taken the GPU
        yield check_sharing(plan, study)
    problem = cuda.gpu_problem()
    if problem:
        yield Finding("note" if plan.config.cluster.allow_cpu else "FAIL", problem)

    torch.set_num_threads(plan.config.compute.threads)
    find_hardware = Hardware.cpu if problem else Hardware.detect
    exact = find_hardware("fp32")
    if exact.device.type == "cpu":
        yield Finding("ok", f"device: {exact.name}, so no GPU is checked")
    else:
        yield Finding("ok", f"device: {exact.name}")
    with tempfile.TemporaryDirectory() as scratch:
        yield from check_methods(Path(scratch), exact)
        yield from measure_networks(plan, study, results, Path(scratch), find_hardware("auto"))


def check_sharing(plan: Plan, study: str) -> Finding:
    """Start as many processes on one GPU as a job will, and keep them there together."""
    wanted = _processes_on_a_gpu(plan, study)
    pipe = subprocess.PIPE
    holders = [
        subprocess.Popen([sys.executable, "-c", HOLD_GPU], stdin=pipe, stdout=pipe, stderr=pipe)
        for _ in range(wanted)
    ]
    working = sum(1 for holder in holders if holder.stdout and holder.stdout.readline())
    for holder in holders:
        holder.communicate()

    text = f"{working} of {wanted} processes use the GPU at once"
    if 0 < working < wanted:
        return Finding("FAIL", f"{text}. Set compute.runs_per_job and runs_per_gpu to {working}.")
    if gpus.is_exclusive():
        text += " (it is in exclusive mode)"
    return Finding("ok" if working else "note", text)


def _processes_on_a_gpu(plan: Plan, study: str) -> int:
    compute = plan.config.compute
    if gpus.is_exclusive():
        return 1
    if not gpus.gpu_was_allotted():
        return compute.runs_per_gpu
    if compute.runs_per_job:
        return compute.runs_per_job
    has_small_runs = any(is_small(run) for run in plan.runs(study).values())
    return SIDE_BY_SIDE if has_small_runs else 1
