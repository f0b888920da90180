"""bf16's rounding on a CPU that lacks bf16. It can show an effect on accuracy, but not on speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
PRODUCTS = (aten.convolution, aten.convolution_backward, aten.addmm, aten.mm)


class _ProductsInFp32(TorchDispatchMode):
    """Like the hardware, sums bf16 products in fp32. torch's own emulation is 15 times slower."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.overloadpacket not in PRODUCTS or args[0].dtype != torch.bfloat16:
            return op(*args, **kwargs)
        in_fp32 = tree_map_only(Tensor, Tensor.float, args)
        result = op(*in_fp32, **kwargs)
        return tree_map_only(Tensor, Tensor.bfloat16, result)


@contextmanager
def bf16_rounding() -> Iterator[None]:
    """Make the runs in the block take this CPU for one with bf16."""
    with mock.patch("sfp.devices.hardware._cpu_info", return_value="amx_bf16"), _ProductsInFp32():
        yield
