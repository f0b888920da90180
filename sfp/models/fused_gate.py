"""`Gate` as one autograd node, for channels-last maps on a CPU.

Its backward passes over the map about half as often as autograd's own. It has no second
derivative, so only the built-in structures use it.
"""

from typing import Any

import torch
from torch import Tensor

from sfp.models.layers import VECTOR_BYTES

SMALLEST_RMS = 1e-20  # a silent sample gets no gradient, not 0 / 0


class FusedGate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, mask: Tensor, with_rms: bool, *weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """The output, saliency, response and root mean square. Call it outside autocast."""
        squeeze, squeeze_bias, excite, excite_bias = weights
        rows = _rows(x)
        pooled = _channel_sums(rows, len(mask)).div_(x.shape[2] * x.shape[3])
        masked = pooled * mask
        hidden = torch.addmm(squeeze_bias, masked, squeeze.T).relu_()
        saliency = torch.addmm(excite_bias, hidden, excite.T).sigmoid_()
        doubled = mask + mask
        scale = saliency * doubled
        row_scale = _as_row(scale, rows)
        output = rows * row_scale
        rms = root_mean_square(output) if with_rms else None

        ctx.set_materialize_grads(False)
        gating = (mask, doubled, pooled, masked, hidden, saliency, scale, row_scale)
        ctx.save_for_backward(rows, output, rms, squeeze, excite, *gating)
        ctx.shape = x.shape
        return _map(output, x.shape), saliency, pooled * scale, rms

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        """`d_name` is the loss's gradient in `name`."""
        d_map, d_saliency, d_response, d_rms = gradients
        rows, output, rms, squeeze, excite, *gating = ctx.saved_tensors
        mask, doubled, pooled, masked, hidden, saliency, scale, row_scale = gating

        d_output = torch.zeros_like(rows) if d_map is None else _rows(d_map)
        if d_rms is not None:
            factor = d_rms / (rms.clamp(min=SMALLEST_RMS) * ctx.shape[1:].numel())
            d_output = torch.addcmul(d_output, output, factor.to(rows.dtype).view(-1, 1, 1))
        d_scale = _channel_sums(d_output * rows, len(mask))
        if d_response is not None:
            d_scale.addcmul_(d_response, pooled)

        d_gating = d_scale * doubled
        if d_saliency is not None:
            d_gating += d_saliency
        d_excited = torch.ops.aten.sigmoid_backward.default(d_gating, saliency)
        d_squeezed = torch.ops.aten.threshold_backward.default(d_excited @ excite, hidden, 0)
        d_masked = d_squeezed @ squeeze
        d_pooled = d_masked * mask
        if d_response is not None:
            d_pooled.addcmul_(d_response, scale)

        d_positions = _as_row(d_pooled.div_(ctx.shape[2:].numel()), rows)
        d_x = _map(torch.addcmul(d_positions, d_output, row_scale), ctx.shape)
        d_mask = None
        if ctx.needs_input_grad[1]:
            d_mask = torch.addcmul(d_masked * pooled, d_scale, saliency, value=2).sum(0)
        d_squeeze = (d_squeezed.T @ masked, d_squeezed.sum(0))
        return d_x, d_mask, None, *d_squeeze, d_excited.T @ hidden, d_excited.sum(0)


def root_mean_square(values: Tensor) -> Tensor:
    """Of each sample."""
    flat = values.flatten(1)
    norms: Tensor = torch.linalg.vector_norm(flat, dim=1)
    return norms.float() / float(flat.shape[1] ** 0.5)


def _rows(x: Tensor) -> Tensor:
    """Samples x rows x values. A row is a pixel, or a line of pixels if one is too short.

    A CPU broadcasts over a last axis of under two vectors one value at a time.
    """
    count, channels, _, width = x.shape
    is_short = channels * x.element_size() < 2 * VECTOR_BYTES
    return x.permute(0, 2, 3, 1).contiguous().view(count, -1, channels * (width if is_short else 1))


def _map(rows: Tensor, shape: torch.Size) -> Tensor:
    count, channels, height, width = shape
    return rows.view(count, height, width, channels).permute(0, 3, 1, 2)


def _as_row(values: Tensor, rows: Tensor) -> Tensor:
    """A value for each sample and channel, shaped to broadcast over `rows`."""
    row, pixels = values.to(rows.dtype).unsqueeze(1), rows.shape[2] // values.shape[1]
    return row if pixels == 1 else row.expand(-1, pixels, -1).reshape(len(row), 1, -1)


def _channel_sums(rows: Tensor, channels: int) -> Tensor:
    return rows.view(len(rows), -1, channels).sum(1).float()
