"""A second device that computes on the CPU, and refuses what CUDA would.

It refuses mixed devices, `.numpy()` and a CPU's generator, and notes each operation that would
make a GPU wait. It rests on a private API of torch, and cannot be removed from a process.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
torch.autograd.set_multithreading_enabled(False)

aten = torch.ops.aten
DEVICE = torch.device("simulated", 0)
HOST = torch.device("cpu")
waits = []
READS_BACK = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten.unique_dim,
}
TAKES_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnDevice(torch.Tensor):
    """Its storage is empty, and points to the CPU's that holds the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def of(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        made = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        made.untyped_storage().values = values.untyped_storage()
        return made

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_copy = operation.overloadpacket is aten.copy_
        leaves = kwargs.get("device") == HOST
        if is_copy:
            target, source, *non_blocking = args
            makes_wait = is_here(target) != is_here(source) and not any(non_blocking)
        else:
            makes_wait = leaves or operation.overloadpacket in READS_BACK
            refuse_strangers(operation, args, kwargs)
        if makes_wait:
            waits.append(operation)

        given = tree_map_only(torch.Tensor, values_of, (args, kwargs))
        given = tree_map_only(torch.device, lambda _: HOST, given)
        result = operation(*given[0], **given[1])
        if is_copy or leaves:
            return args[0] if is_copy else result
        if torch.Tag.inplace_view in operation.tags:
            args[0].data = cls.of(result)
        originals = {}
        if operation._schema.is_mutable:  # what it wrote in place must come back as itself
            originals = dict(
                zip(map(id, tree_leaves(given)), tree_leaves((args, kwargs)), strict=True)
            )
        return tree_map_only(
            torch.Tensor,
            lambda each: originals[id(each)] if id(each) in originals else cls.of(each),
            result,
        )


def is_here(value):
    return isinstance(value, torch.Tensor) and value.device.type == DEVICE.type


def values_of(tensor):
    """Return the CPU's tensor that shares this one's values."""
    if not is_here(tensor):
        return tensor
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().values, *place)


def refuse_strangers(operation, args, kwargs):
    """Raise where CUDA would: for an operand on the CPU, or a fused step over unlike layouts."""
    operands = tree_leaves((args, kwargs))
    if operation.overloadpacket in TAKES_INDICES:  # the CPU's indices are copied over, with a wait
        indices = [each for each in args[1] if each is not None]
        waits.extend(operation for each in indices if each.dtype == torch.bool or not is_here(each))
        operands = [args[0], *args[2:]]
    for each in operands:
        if isinstance(each, torch.Generator):
            raise RuntimeError(f"{operation}: a CPU's generator cannot draw on {DEVICE}")
        is_written = each is args[0] and operation._schema.is_mutable
        if isinstance(each, torch.Tensor) and not is_here(each) and (each.dim() or is_written):
            raise RuntimeError(f"{operation}: found two devices, {DEVICE} and the CPU")
    if "_fused_" in str(operation):
        lists = [each for each in args[:4] if isinstance(each, list) and each]
        for tensors in zip(*lists, strict=True):
            if len({each.squeeze().stride() for each in map(values_of, tensors)}) > 1:
                raise RuntimeError(f"{operation}: a parameter and its moments differ in layout")


def _made_on_host(operation):
    return lambda *args, **kwargs: OnDevice.of(operation(*args, **kwargs | {"device": HOST}))


def _from_python(source, target, non_blocking=False):
    waits.append("torch.tensor")
    values_of(target).copy_(values_of(source))
    return target


KERNELS = torch.library.Library("aten", "IMPL")
KERNELS.impl("_copy_from", _from_python, "PrivateUse1")
FACTORIES = "empty.memory_format empty_strided.default eye.default eye.m arange.default "
FACTORIES += "arange.start arange.start_step linspace.default randperm.default"
for packet, overload in (name.split(".") for name in FACTORIES.split()):
    factory = getattr(getattr(aten, packet), overload)
    KERNELS.impl(factory, _made_on_host(factory), "PrivateUse1")
# As on CUDA, a parameter stays the same object when its module moves, so an optimiser keeps it.
torch.__future__.set_swap_module_params_on_conversion(True)
