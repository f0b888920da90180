"""Make a run's optimiser, and move any optimiser's moments into and out of a checkpoint."""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sfp.methods.base.structure import ParameterGroup
from sfp.specs.train import TrainSpec

SECOND_BETA = 0.999  # Adam's


def new_optimizer(groups: list[ParameterGroup], train: TrainSpec) -> Optimizer:
    """Make the optimiser that `train` names."""
    if train.optimizer == "sgd":
        return torch.optim.SGD(
            groups,
            lr=train.lr,
            momentum=train.momentum,
            weight_decay=train.weight_decay,
            fused=True,
        )
    kind = torch.optim.Adam if train.optimizer == "adam" else torch.optim.AdamW
    return kind(
        groups,
        lr=train.lr,
        betas=(train.momentum, SECOND_BETA),
        weight_decay=train.weight_decay,
        fused=True,
    )


def with_own_rate(
    groups: list[ParameterGroup], chosen: set[nn.Parameter], rate: float
) -> list[ParameterGroup]:
    """Move the chosen parameters of the first group to a last one, which has its own rate."""
    first, *others = groups
    staying = [weight for weight in first["params"] if weight not in chosen]
    moving = [weight for weight in first["params"] if weight in chosen]
    new_first = first | {"params": staying}
    new_last = {"params": moving, "lr": rate}
    return [new_first, *others, new_last]


def parameters_of(optimizer: Optimizer) -> list[nn.Parameter]:
    """List the parameters of all of an optimiser's groups."""
    parameters: list[nn.Parameter] = []
    for group in optimizer.param_groups:
        parameters += group["params"]
    return parameters


def moments_of(optimizer: Optimizer) -> dict[str, Tensor]:
    """Return what an optimiser remembers, under keys such as `3/exp_avg`."""
    moments = {}
    for number, parameter in enumerate(parameters_of(optimizer)):
        remembered = optimizer.state.get(parameter, {})
        for name, value in remembered.items():
            if value is not None:
                moments[f"{number}/{name}"] = torch.as_tensor(value)
    return moments


def restore_moment(optimizer: Optimizer, key: str, value: Tensor) -> None:
    """Put back one entry of `moments_of`."""
    number, name = key.split("/")
    parameter = parameters_of(optimizer)[int(number)]
    if name == "step" and not optimizer.defaults.get("fused"):  # torch keeps that on the CPU
        optimizer.state[parameter][name] = value.clone()
        return
    # Fused optimisers walk memory in order, so a moment needs its parameter's layout.
    like = parameter if value.shape == parameter.shape else value
    moment = torch.empty_like(like, device=parameter.device)
    optimizer.state[parameter][name] = moment.copy_(value)
