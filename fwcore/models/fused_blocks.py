"""Residual blocks as fused oneDNN calls, forward and backward.

With frozen weights the backward pass of a stride-1 convolution is a forward convolution by the
flipped kernel. So both passes can use weights packed once, with the ReLU and the sum done in the
same sweep over memory. These are the operators that torch.compile uses, without its wait.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fwcore.models.architectures import BasicBlock

_GEOMETRY = ([1, 1], [1, 1], [1, 1], 1)  # padding, stride, dilation, groups
_mkldnn = torch.ops.mkldnn


def _packed(kernel: Tensor) -> Any:
    return _mkldnn._reorder_convolution_weight(
        kernel.contiguous(memory_format=torch.channels_last), *_GEOMETRY, [16, kernel.shape[1], 16, 16]
    )


def _zero_where_inactive(gradient: Tensor, activation: Tensor) -> None:
    torch.ops.aten.threshold_backward.grad_input(gradient, activation, 0, grad_input=gradient)


class _Residual(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, block: "FusedBlock") -> Any:
        (first, first_bias), (second, second_bias) = block.kernels[features.dtype]["forward"]
        hidden = _mkldnn._convolution_pointwise(features, first, first_bias, *_GEOMETRY, "relu", [], "")
        output = _mkldnn._convolution_pointwise.binary(
            hidden, features, second, second_bias, *_GEOMETRY, "add", 1.0, "relu", [], ""
        )
        context.save_for_backward(hidden, output)
        context.block = block
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        hidden, output = context.saved_tensors
        (first, _), (second, _) = context.block.kernels[gradient.dtype]["backward"]
        gradient = torch.ops.aten.threshold_backward(gradient.contiguous(memory_format=torch.channels_last), output, 0)
        inner = _mkldnn._convolution_pointwise(gradient, second, None, *_GEOMETRY, "none", [], "")
        _zero_where_inactive(inner, hidden)
        return _mkldnn._convolution_pointwise_.binary(
            gradient, inner, first, None, *_GEOMETRY, "add", 1.0, None, [], None
        ), None


class FusedBlock(nn.Module):
    def __init__(self, block: BasicBlock) -> None:
        super().__init__()
        self.convolutions = (block.conv1, block.conv2)
        self.kernels: dict[torch.dtype, dict[str, list[tuple[Any, Tensor | None]]]] = {}

    def forward(self, features: Tensor) -> Any:
        dtype = features.dtype
        if dtype not in self.kernels:
            weights = [
                (conv.weight.to(dtype), conv.bias.to(dtype)) for conv in self.convolutions if conv.bias is not None
            ]
            self.kernels[dtype] = {
                "forward": [(_packed(kernel), bias) for kernel, bias in weights],
                "backward": [(_packed(kernel.transpose(0, 1).flip(2, 3)), None) for kernel, _ in weights],
            }
        return _Residual.apply(features, self)


def fuse_blocks(model: nn.Module) -> None:
    """In place, for each of our blocks that keeps its size and whose batch norms have been folded away."""
    if not torch.backends.mkldnn.is_available():
        return
    for name, block in list(model.named_modules()):
        if type(block) is not BasicBlock or not block.conv1.weight.is_cpu:
            continue
        if all(isinstance(part, nn.Identity) for part in (block.bn1, block.bn2, block.downsample)):
            model.set_submodule(name, FusedBlock(block))
