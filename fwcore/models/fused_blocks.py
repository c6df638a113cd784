"""Runs of residual blocks as fused oneDNN calls, forward and backward.

With frozen weights the backward pass of a stride-1 convolution is a forward convolution by the
flipped kernel. So both passes can use weights packed once, with the ReLU and the sum done in the
same sweep over memory. These are the operators that torch.compile uses, without its wait.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from fwcore.models.architectures import BasicBlock

_GEOMETRY = ([1, 1], [1, 1], [1, 1], 1)  # padding, stride, dilation, groups


@dataclass(frozen=True)
class _Kernel:
    forward: Any
    backward: Any
    bias: Tensor

    @classmethod
    def of(cls, conv: nn.Conv2d, dtype: torch.dtype) -> "_Kernel":
        def packed(weight: Tensor) -> Any:
            weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
            return torch.ops.mkldnn._reorder_convolution_weight(weight, *_GEOMETRY, [16, conv.in_channels, 16, 16])

        assert conv.bias is not None
        return cls(packed(conv.weight), packed(conv.weight.transpose(0, 1).flip(2, 3)), conv.bias.to(dtype))


def _through_relu(gradient: Tensor, activation: Tensor) -> None:
    torch.ops.aten.threshold_backward.grad_input(gradient, activation, 0, grad_input=gradient)


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, kernels: list[tuple[_Kernel, _Kernel]]) -> Any:
        convolve, activations = torch.ops.mkldnn._convolution_pointwise, []
        for first, second in kernels:
            hidden = convolve(features, first.forward, first.bias, *_GEOMETRY, "relu", [], "")
            features = convolve.binary(
                hidden, features, second.forward, second.bias, *_GEOMETRY, "add", 1.0, "relu", [], ""
            )
            if context.needs_input_grad[0]:
                activations += [hidden, features]
        context.save_for_backward(*activations)
        context.kernels = kernels
        return features

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        operators, activations = torch.ops.mkldnn, list(context.saved_tensors)
        gradient = gradient.clone(memory_format=torch.channels_last)
        for first, second in reversed(context.kernels):
            _through_relu(gradient, activations.pop())
            inner = operators._convolution_pointwise(gradient, second.backward, None, *_GEOMETRY, "none", [], "")
            _through_relu(inner, activations.pop())
            operators._convolution_pointwise_.binary(
                gradient, inner, first.backward, None, *_GEOMETRY, "add", 1.0, None, [], None
            )
        return gradient, None


class FusedBlocks(nn.Module):
    def __init__(self, blocks: Sequence[Any]) -> None:
        super().__init__()
        self.convolutions = [(block.conv1, block.conv2) for block in blocks]
        self.kernels: dict[torch.dtype, list[tuple[_Kernel, _Kernel]]] = {}

    def forward(self, features: Tensor) -> Any:
        dtype = features.dtype
        if dtype not in self.kernels:
            self.kernels[dtype] = [(_Kernel.of(a, dtype), _Kernel.of(b, dtype)) for a, b in self.convolutions]
        return _Blocks.apply(features, self.kernels[dtype])


def _fusable(block: nn.Module) -> bool:
    """One of ours, on the CPU, that keeps its size and whose batch norms have been folded away."""
    if type(block) is not BasicBlock or not block.conv1.weight.is_cpu:
        return False
    return all(isinstance(part, nn.Identity) for part in (block.bn1, block.bn2, block.downsample))


def fuse_blocks(model: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available():
        return
    for stage in list(model.modules()):
        if type(stage) is nn.Sequential and any(map(_fusable, stage)):
            runs = [(fusable, list(run)) for fusable, run in groupby(stage, _fusable)]
            del stage[:]
            for fusable, run in runs:
                stage.extend([FusedBlocks(run)] if fusable else run)
