"""The tuned gradient path: a frozen, channels-last copy of a model with batch norm folded away."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fwcore.models.fused_blocks import fuse_blocks


def frozen_copy(model: nn.Module, device: torch.device) -> nn.Module:
    """An eval-mode float32 twin on `device`. It shares the weights' memory and never writes to it."""
    shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in model.parameters()}
    return copy.deepcopy(model, shared).eval().to(device, torch.float32)


class ChannelsLast(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Any:
        return self.model(images.contiguous(memory_format=torch.channels_last))


class OneDnnLinear(nn.Linear):
    """Large products go through oneDNN: on AMD processors the default, MKL, runs at half its speed."""

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() < 128 * self.in_features or input.dtype != torch.float32:
            return super().forward(input)
        return nn.functional.linear(input.contiguous().to_mkldnn(), self.weight, self.bias).to_dense()


def reroute_large_linears(model: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available() or "AMD" not in torch.cpu.get_capabilities().get("cpu_name", ""):
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and min(module.weight.shape) >= 128:
            module.__class__ = OneDnnLinear


def fold_batch_norm(model: nn.Module, sample: Tensor) -> nn.Module:
    """Merge, in place, each batch norm into the convolution that feeds it.

    The pairs are found by watching one forward pass. torch.fx would patch every nn.Module in
    the process while it traces, which breaks models that other threads are running.
    """
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    names = {module: name for name, module in model.named_modules() if type(module) in (nn.Conv2d, nn.BatchNorm2d)}
    if not any(isinstance(module, nn.BatchNorm2d) for module in names):
        return model
    hooks = [
        module.register_forward_hook(lambda module, inputs, output: calls.append((module, inputs[0], output)))
        for module in names
    ]
    model(sample.clone())
    for hook in hooks:
        hook.remove()
    uses = Counter(module for module, _, _ in calls)
    makers = {id(output): module for module, _, output in calls if uses[module] == 1}
    for norm, features, _ in calls:
        conv = makers.get(id(features))
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and uses[norm] == 1:
            if norm.running_mean is None or norm.running_var is None:
                continue
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            model.set_submodule(names[norm], nn.Identity())
    return model


def tuned_copy(model: nn.Module, sample: Tensor, expected: Tensor) -> nn.Module:
    """The fastest variant of `model` that gives `expected` on `sample`; the model itself if none does."""
    # CUDA convolutions round to TF32 by default.
    tolerance = (1e-3 if sample.is_cpu else 1e-2) * float(expected.abs().max())
    for fold, channels_last in ((True, True), (True, False), (False, True), (False, False)):
        try:
            candidate = frozen_copy(model, sample.device)
            if fold:
                candidate = fold_batch_norm(candidate, sample)
            reroute_large_linears(candidate)
            if channels_last and any(weight.ndim == 4 for weight in candidate.parameters()):
                candidate = ChannelsLast(candidate)
                fuse_blocks(candidate)
            # Two images, because .view() on a channels-last tensor can pass with one.
            if torch.allclose(candidate(sample.repeat(2, 1, 1, 1)), expected, rtol=0, atol=tolerance):
                return candidate
        except (RuntimeError, TypeError, AttributeError):
            continue
    return model
