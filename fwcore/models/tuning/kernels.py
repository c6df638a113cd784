"""A frozen convolution, forward and backward, by the fastest route for its device and shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Geometry = tuple[list[int], list[int], list[int], int]  # padding, stride, dilation, groups
_LAST = torch.channels_last


@dataclass
class Filter:
    weight: Tensor
    bias: Tensor | None
    geometry: Geometry
    shape: torch.Size  # of one image's input

    @property
    def can_flip(self) -> bool:
        """Whether its backward pass is a plain convolution by the flipped kernel."""
        padding, stride, dilation, _ = self.geometry
        inside = all(pad < size for pad, size in zip(padding, self.weight.shape[2:], strict=True))
        return inside and stride == dilation == [1, 1]

    def fold(self, mean: Tensor, variance: Tensor, eps: float, gain: Tensor | None, shift: Tensor | None) -> None:
        """Take in the batch norm that follows."""
        scale = (variance + eps).rsqrt() if gain is None else gain / (variance + eps).sqrt()
        bias = scale * (-mean if self.bias is None else self.bias - mean)
        self.weight, self.bias = self.weight * scale.view(-1, 1, 1, 1), bias if shift is None else bias + shift


class Kernel:
    """Plain torch, for any device."""

    def __init__(self, filter: Filter, dtype: torch.dtype) -> None:
        self.filter, self.dtype, self.geometry = filter, dtype, filter.geometry
        self.bias = None if filter.bias is None else filter.bias.to(dtype)

    @cached_property
    def weight(self) -> Tensor:
        return self.filter.weight.to(self.dtype, memory_format=_LAST)

    def forward(self, source: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
        padding, stride, dilation, groups = self.geometry
        return _finished(torch.conv2d(source, self.weight, self.bias, stride, padding, dilation, groups), skip, relu)

    def backward(self, gradient: Tensor, total: Tensor | None) -> Tensor:
        """The source's gradient, added in place to `total` if there is one."""
        padding, stride, dilation, groups = self.geometry
        source = blank_features((len(gradient), *self.filter.shape), gradient)
        own: Tensor = torch.ops.aten.convolution_backward(
            gradient, source, self.weight, None, stride, padding, dilation, False, [0, 0], groups, [True, False, False]
        )[0]
        return _added(own, total)


def blank_features(shape: Sequence[int], like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=_LAST)


def _added(gradient: Tensor, total: Tensor | None) -> Tensor:
    return gradient if total is None else total.add_(gradient)


def _finished(output: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    output = output if skip is None else output.add_(skip)
    return output.relu_() if relu else output


class OneDnnKernel(Kernel):
    """The operators that torch.compile uses, without its wait: weights packed once, sum and ReLU in the same sweep."""

    def _packed(self, weight: Tensor, geometry: Geometry) -> Any:
        usual_input = [16, weight.shape[1] * geometry[3], *self.filter.shape[1:]]
        return torch.ops.mkldnn._reorder_convolution_weight.default(weight, *geometry, usual_input)

    @cached_property
    def _forward_weight(self) -> Any:
        return self._packed(self.filter.weight.to(self.dtype), self.geometry)

    def _backward_filter(self) -> tuple[Tensor, Geometry]:
        (padding, stride, dilation, groups), weight = self.geometry, self.filter.weight.to(self.dtype)
        padding = [size - 1 - pad for size, pad in zip(weight.shape[2:], padding, strict=True)]
        flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        return flipped, (padding, stride, dilation, groups)

    @cached_property
    def _flipped(self) -> tuple[Any, Geometry] | None:
        if not self.filter.can_flip:
            return None
        weight, geometry = self._backward_filter()
        return self._packed(weight, geometry), geometry

    def forward(self, source: Tensor, skip: Tensor | None, relu: bool) -> Any:
        convolve, weights = torch.ops.mkldnn._convolution_pointwise, (self._forward_weight, self.bias, *self.geometry)
        if skip is None:
            return convolve.default(source, *weights, "relu" if relu else "none", [], "")
        return convolve.binary(source, skip, *weights, "add", None, "relu" if relu else None, [], "")

    def backward(self, gradient: Tensor, total: Tensor | None) -> Any:
        if self._flipped is None:
            return super().backward(gradient, total)
        operators, (weight, geometry) = torch.ops.mkldnn, self._flipped
        if total is None:
            return operators._convolution_pointwise.default(gradient, weight, None, *geometry, "none", [], "")
        return operators._convolution_pointwise_.binary(
            total, gradient, weight, None, *geometry, "add", None, None, [], None
        )


class WinogradKernel(OneDnnKernel):
    """F(2×2, 3×3): 16 products for 36. On a small map each transform is one dense matrix product."""

    LEAST_BATCH = 8  # below it the time goes to reading the weights, which are larger here
    _INPUT = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
    _WEIGHT = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
    _OUTPUT = ((1, 1, 1, 0), (0, 1, -1, -1))

    @staticmethod
    def suits(filter: Filter) -> bool:
        plain = filter.geometry == ([1, 1], [1, 1], [1, 1], 1) and filter.weight.shape[2:] == (3, 3)
        return plain and filter.shape[1:] in ((2, 2), (4, 4)) and min(filter.weight.shape[:2]) >= 256

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor, Tensor]:
        """[16·tiles, positions], [16, inputs, outputs] and [positions, 16·tiles]."""
        side, weight = self.filter.shape[1], self.filter.weight
        into, through, out = (weight.new_tensor(rows) for rows in (self._INPUT, self._WEIGHT, self._OUTPUT))
        identity = torch.eye(side).to(weight)
        windows = F.pad(identity, (1, 1)).unfold(1, 4, 2)  # [pixel, tile, 4]
        into = torch.einsum("ak,ptk->atp", into, windows)
        out = torch.einsum("ka,ptk->atp", out, identity.unfold(1, 2, 2))
        into, out = (torch.einsum("atp,buq->abtupq", axis, axis).reshape(-1, side**2) for axis in (into, out))
        weights = (through.kron(through) @ weight.reshape(-1, 9).T).to(self.dtype).view(16, *weight.shape[:2])
        return into.to(self.dtype), weights.mT.contiguous(), out.T.to(self.dtype)

    @staticmethod
    def _through(features: Tensor, into: Tensor, weights: Tensor, out: Tensor) -> Tensor:
        count, channels, height, width = features.shape
        tiles = into @ features.permute(2, 3, 0, 1).reshape(height * width, -1)
        products = (tiles.view(16, -1, channels) @ weights).view(len(into), -1)
        return (out @ products).view(height, width, count, -1).permute(2, 3, 0, 1).contiguous(memory_format=_LAST)

    def forward(self, source: Tensor, skip: Tensor | None, relu: bool) -> Any:
        if len(source) < self.LEAST_BATCH:
            return super().forward(source, skip, relu)
        output = self._through(source, *self._matrices)
        return _finished(output if self.bias is None else output.add_(self.bias.view(-1, 1, 1)), skip, relu)

    def backward(self, gradient: Tensor, total: Tensor | None) -> Any:
        if len(gradient) < self.LEAST_BATCH:
            return super().backward(gradient, total)
        own = self._through(gradient, *(matrix.mT for matrix in reversed(self._matrices)))
        return _added(own, total)


class ImageKernel(OneDnnKernel):
    """One or three channels would leave most of a vector register idle, so its backward pass fills four rows."""

    ROWS = 4

    @classmethod
    def suits(cls, filter: Filter) -> bool:
        return filter.shape[0] <= 4 and filter.shape[1] % cls.ROWS == 0 and filter.can_flip and filter.geometry[3] == 1

    def _backward_filter(self) -> tuple[Tensor, Geometry]:
        weight, (padding, _, dilation, groups) = super()._backward_filter()
        shifted = [F.pad(weight, (0, 0, row, self.ROWS - 1 - row)) for row in range(self.ROWS)]
        return torch.cat(shifted), (padding, [self.ROWS, 1], dilation, groups)

    def backward(self, gradient: Tensor, total: Tensor | None) -> Any:
        rows = super().backward(gradient, None).unflatten(1, (self.ROWS, -1))
        own = rows.permute(0, 3, 1, 4, 2).flatten(1, 2).contiguous().permute(0, 3, 1, 2)
        return _added(own, total)


class StemKernel(OneDnnKernel):
    """The same for a stride above 1: the backward pass gives each place within a stride a channel of its own."""

    @staticmethod
    def suits(filter: Filter) -> bool:
        _, (down, across), dilation, groups = filter.geometry
        return filter.shape[0] <= 4 and down == across > 1 and (dilation, groups) == ([1, 1], 1)

    @cached_property
    def _flipped(self) -> tuple[Any, Geometry] | None:
        weight, stride = self.filter.weight.to(self.dtype), self.geometry[1][0]
        whole = F.pad(weight, (0, -weight.shape[3] % stride, 0, -weight.shape[2] % stride))
        places = F.pixel_unshuffle(whole, stride).transpose(0, 1).flip(2, 3)
        geometry = ([size - 1 for size in places.shape[2:]], [1, 1], [1, 1], 1)
        return self._packed(places.contiguous(), geometry), geometry

    def backward(self, gradient: Tensor, total: Tensor | None) -> Any:
        (top, left), (stride, _), (_, height, width) = *self.geometry[:2], self.filter.shape
        padded = F.pixel_shuffle(super().backward(gradient, None), stride)
        own = F.pad(padded, (-left, left + width - padded.shape[3], -top, top + height - padded.shape[2]))
        return _added(own.contiguous(memory_format=_LAST), total)


def kernel_for(filter: Filter, dtype: torch.dtype) -> Kernel:
    if not (filter.weight.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return Kernel(filter, dtype)
    if dtype == torch.bfloat16 and WinogradKernel.suits(filter):
        return WinogradKernel(filter, dtype)
    return next((kind for kind in (ImageKernel, StemKernel) if kind.suits(filter)), OneDnnKernel)(filter, dtype)
