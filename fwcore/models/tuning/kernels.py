"""A frozen convolution, forward and backward, by the fastest route for its device and shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Geometry = tuple[list[int], list[int], list[int], int]  # padding, stride, dilation, groups
IMAGE_CHANNELS = 4  # or fewer is still an image, as after a blur
_LAST = torch.channels_last


@dataclass
class Filter:
    weight: Tensor
    bias: Tensor | None
    geometry: Geometry
    shape: torch.Size  # of one image's input

    @property
    def pads_lightly(self) -> bool:
        """Whether every output sees some of the input."""
        return all(pad < size for pad, size in zip(self.geometry[0], self.weight.shape[2:], strict=True))

    def fold(self, mean: Tensor, variance: Tensor, eps: float, gain: Tensor | None, shift: Tensor | None) -> None:
        """Take in the batch norm that follows."""
        scale = (variance + eps).rsqrt() if gain is None else gain / (variance + eps).sqrt()
        bias = scale * (-mean if self.bias is None else self.bias - mean)
        self.weight, self.bias = self.weight * scale.view(-1, 1, 1, 1), bias if shift is None else bias + shift


class Kernel:
    """Plain torch, for any device."""

    reads_float32 = False  # whether it keeps the fine part of its source, whatever its own precision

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
    def _in_float32(self) -> Kernel:
        return Kernel(self.filter, torch.float32)

    @cached_property
    def _forward_weight(self) -> Any:
        return self._packed(self.filter.weight.to(self.dtype), self.geometry)

    @cached_property
    def _flipped(self) -> tuple[Any, Geometry] | None:
        """The plain convolution that is its backward pass, if there is one."""
        (padding, stride, dilation, groups), weight = self.geometry, self.filter.weight.to(self.dtype)
        if not (self.filter.pads_lightly and stride == dilation == [1, 1]):
            return None
        padding = [size - 1 - pad for size, pad in zip(weight.shape[2:], padding, strict=True)]
        flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        geometry = (padding, stride, dilation, groups)
        return self._packed(flipped, geometry), geometry

    def forward(self, source: Tensor, skip: Tensor | None, relu: bool) -> Any:
        convolve, weights = torch.ops.mkldnn._convolution_pointwise, (self._forward_weight, self.bias, *self.geometry)
        if skip is None:
            return convolve.default(source, *weights, "relu" if relu else "none", [], "")
        return convolve.binary(source, skip, *weights, "add", None, "relu" if relu else None, [], "")

    def backward(self, gradient: Tensor, total: Tensor | None) -> Any:
        if self._flipped is None and self.geometry[3] > 1:  # oneDNN has only a slow reference for this in bfloat16
            return _added(self._in_float32.backward(gradient.float(), None).to(self.dtype), total)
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
    """A convolution of the image itself, whose one or three channels would leave most of a vector register idle.

    Backward, each pixel of a block gets a channel. In bfloat16, further channels carry what rounding takes from the
    pixels and the weights: a small δ is no more than that, and a robust network's filters cancel to less.
    """

    LANES = 16

    def __init__(self, filter: Filter, dtype: torch.dtype) -> None:
        super().__init__(filter, dtype)
        stride = self.geometry[1][0]
        # The extra channels pay only where the output is large beside the image.
        self.reads_float32 = dtype != torch.float32 and stride == 1 and len(filter.weight) >= 2 * self.LANES
        self.bias = filter.bias if self.reads_float32 else self.bias
        self.hop = max(1, math.isqrt(self.LANES // filter.shape[0]) // stride)  # a block's side, in outputs
        self.block = self.hop * stride  # and in pixels
        self.axes = self._axis(0), self._axis(1)

    @staticmethod
    def suits(filter: Filter) -> bool:
        _, (down, across), dilation, groups = filter.geometry
        return (
            filter.shape[0] <= IMAGE_CHANNELS
            and down == across
            and (dilation, groups) == ([1, 1], 1)
            and filter.pads_lightly
        )

    def _parts(self, values: Tensor) -> list[Tensor]:
        rounded = values.to(self.dtype)
        return [rounded, (values - rounded).to(self.dtype)] if self.reads_float32 else [rounded]

    @cached_property
    def _forward_weight(self) -> Any:
        rounded, *rest = self._parts(self.filter.weight)
        return self._packed(torch.cat([rounded] * (1 + len(rest)) + rest, 1), self.geometry)

    def forward(self, source: Tensor, skip: Tensor | None, relu: bool) -> Any:
        if not self.reads_float32:
            return super().forward(source, skip, relu)
        rounded, rest = self._parts(source.permute(0, 2, 3, 1))
        source = torch.cat([rounded, rest, rounded], 3).permute(0, 3, 1, 2)
        if skip is None:
            return super().forward(source, None, relu)
        return _finished(super().forward(source, None, False), skip, relu)  # the fused sum takes no float32 bias

    def _axis(self, axis: int) -> tuple[Tensor, int, int]:
        """Which weight links each pixel of a block to each output near it; the padding; and the pixels to skip."""
        length, size = self.filter.shape[1 + axis], self.filter.weight.shape[2 + axis]
        pad, stride = self.geometry[0][axis], self.geometry[1][axis]
        behind = (size - 1 - pad) // stride
        near = torch.arange(-behind, (self.block - 1 + pad) // stride + 1)
        links = torch.arange(self.block)[:, None] + pad - stride * near
        outputs = (length + 2 * pad - size) // stride + 1
        blocks = (outputs + 2 * behind - len(near)) // self.hop + 1
        missing = max(0, math.ceil(length / self.block) - blocks)
        return links.where((links >= 0) & (links < size), size), behind + missing * self.hop, missing * self.block

    @cached_property
    def _flipped(self) -> tuple[Any, Geometry] | None:
        (rows, above, _), (columns, before, _) = self.axes
        weight = F.pad(torch.cat(self._parts(self.filter.weight), 1), (0, 1, 0, 1))  # a zero, for no link
        weight = weight[:, :, rows[:, None, :, None], columns[:, None]].flatten(1, 3).transpose(0, 1)
        geometry = ([above, before], [self.hop] * 2, [1, 1], 1)
        return self._packed(weight.contiguous(), geometry), geometry

    def backward(self, gradient: Tensor, total: Tensor | None) -> Any:
        blocks, (_, height, width) = super().backward(gradient, None), self.filter.shape
        if self.reads_float32:
            blocks = torch.add(*blocks.chunk(2, 1))
        # As pixel_shuffle would, in half the time.
        whole = blocks.unflatten(1, (-1, self.block, self.block)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
        top, left = (skipped for _, _, skipped in self.axes)
        return _added(whole[..., top : top + height, left : left + width], total)


def kernel_for(filter: Filter, dtype: torch.dtype) -> Kernel:
    if not (filter.weight.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return Kernel(filter, dtype)
    if dtype == torch.bfloat16 and WinogradKernel.suits(filter):
        return WinogradKernel(filter, dtype)
    return (ImageKernel if ImageKernel.suits(filter) else OneDnnKernel)(filter, dtype)
