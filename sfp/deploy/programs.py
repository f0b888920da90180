"""A network as a program that runs without this package: torch's own, or ONNX.

Each takes a batch of any size, and carries a record of its classes and its preparation.
"""

import copy
import json
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

TOLERANCE = 1e-4  # on logits


def tolerance(logits: Tensor) -> float:
    """Return by how much another format may differ. Rounding grows with very large logits."""
    largest = float(logits.abs().max())
    return TOLERANCE * max(1, largest / 10)


def traced(network: nn.Module, inputs: Tensor) -> ExportedProgram:
    """Record what a network does to inputs like these."""
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    any_batch = {0: torch.export.Dim.DYNAMIC}
    example = inputs[:2].clone()
    program = torch.export.export(network, (example,), dynamic_shapes=(any_batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of this machine
    return program


def write_pt2(
    program: ExportedProgram, inputs: Tensor, folder: Path, record: Mapping[str, Any]
) -> Tensor:
    """Write model.pt2, and return the logits that the file gives for the inputs."""
    path = folder / "model.pt2"
    extra_files = {"sfp.json": json.dumps(record)}
    torch.export.save(program, path, extra_files=extra_files)
    reloaded = torch.export.load(path).module()
    logits: Tensor = reloaded(inputs)
    return logits


def write_onnx(
    program: ExportedProgram, inputs: Tensor, folder: Path, record: Mapping[str, Any]
) -> Tensor:
    """Write model.onnx, and return the logits that the file gives for the inputs."""
    import onnxruntime

    path = str(folder / "model.onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        converted = torch.onnx.export(
            program,
            input_names=["images"],
            output_names=["logits"],
            verbose=False,
        )
        assert converted is not None
        converted.model.metadata_props["sfp"] = json.dumps(record)
        converted.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (logits,) = session.run(["logits"], {"images": inputs.numpy()})
    return torch.from_numpy(logits)
