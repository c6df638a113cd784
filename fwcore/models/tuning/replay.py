"""Running a fused tape, in float32 or with its middle in bfloat16."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fwcore.devices import has_fast_bfloat16
from fwcore.models.outputs import agree, scores_in
from fwcore.models.passes import is_coarse
from fwcore.models.tuning.fusion import Layer, fused
from fwcore.models.tuning.kernels import IMAGE_CHANNELS, kernel_for
from fwcore.models.tuning.stretch import Stretch
from fwcore.models.tuning.substitutes import faster, is_linear
from fwcore.models.tuning.tape import Call, PerBatch, Slot, Tape, mapped, tensors_in

COARSE_ERROR = 0.01  # of the spread of the logits; bfloat16 seldom strays further
_COARSE_GRADIENT_ERROR = 0.35  # most trained networks stay below it; past it an attack at a small ε is weaker
REPLAY_ERRORS = (RuntimeError, TypeError, ValueError, AttributeError, LookupError)


class _Step:
    def __init__(self, call: Call, tape: Tape, dtype: torch.dtype) -> None:
        self.call, self.inputs = faster(call, tape, dtype), call.inputs

    def __call__(self, values: dict[Slot, Tensor], batch: int) -> None:
        def filled(leaf: Any) -> Any:
            kind = type(leaf)
            return values[leaf] if kind is Slot else leaf.base + leaf.slope * batch if kind is PerBatch else leaf

        call = self.call
        output = call.function(*mapped(filled, call.args), **mapped(filled, call.kwargs))
        values.update(zip(call.outputs, tensors_in(output), strict=True))


class _Section:
    """Steps that share a precision. Each tensor is let go after its last reader."""

    def __init__(self, steps: Sequence[Call | Layer], needed: set[Slot], tape: Tape, dtype: torch.dtype) -> None:
        """`needed` is what later sections read; this one's inputs are added to it."""
        self.steps: list[tuple[_Step | Stretch, set[Slot]]] = []
        for _, group in groupby(reversed(steps), lambda step: isinstance(step, Layer) or id(step)):
            run: list[Any] = list(group)[::-1]
            step = Stretch(run, needed, dtype) if isinstance(run[0], Layer) else _Step(run[0], tape, dtype)
            self.steps.insert(0, (step, set(step.inputs) - needed))
            needed.update(step.inputs)

    def __call__(self, values: dict[Slot, Tensor], batch: int) -> None:
        for step, spent in self.steps:
            step(values, batch)
            for slot in spent:
                del values[slot]


@torch.enable_grad()
def behaviour(network: Callable[[Tensor], Any], image: Tensor) -> tuple[Tensor, Tensor]:
    """Its scores, and the gradient of the lead of the first class over the last."""
    image = image.detach().requires_grad_()
    scores = scores_in(network(image.clone()))
    return scores.detach(), torch.autograd.grad(scores[0, 0] - scores[0, -1], image)[0]


def is_near(gradient: Tensor, expected: Tensor, share: float) -> bool:
    return bool((gradient - expected).norm() <= share * expected.norm())


def _clouds(like: Tensor) -> Tensor:
    """A fixed picture with detail at several scales, as a photograph has. White noise hides bfloat16's errors."""
    generator, (channels, *size) = torch.Generator().manual_seed(0), like.shape[1:]
    grids = (torch.randn(1, channels, side, side, generator=generator) for side in (4, 8, 16, 32))
    layers = torch.stack([F.interpolate(grid, size, mode="bilinear") for grid in grids])
    return (0.5 + 0.2 * layers.sum(0)).clamp(0, 1).to(like)


class Replay(nn.Module):
    def __init__(self, tape: Tape, model: nn.Module) -> None:
        super().__init__()
        self.model, self.device, self.largest_batch = weakref.ref(model), tape.sample.device, 1
        self.tape, self.steps, self.training = tape, fused(tape), False
        # The first wide convolution must read float32, or a small δ and the gradient's fine part would be rounded
        # away, and a pool after it would pick the wrong places. The head stays in it, for precise logits.
        places = list(enumerate(self.steps))
        starts = (
            i if kernel_for(step.filter, torch.bfloat16).reads_float32 and not step.pool else i + 1
            for i, step in places
            if isinstance(step, Layer) and len(step.filter.weight) > IMAGE_CHANNELS
        )
        start = next(starts, len(places))
        self.middle = range(start, max((i for i, step in places[start:] if is_linear(step)), default=len(places)))

    @cached_property
    def _exact(self) -> _Section:
        return _Section(self.steps, {self.tape.output}, self.tape, torch.float32)

    @cached_property
    def _coarse(self) -> list[_Section]:
        needed, start, stop = {self.tape.output}, self.middle.start, self.middle.stop
        parts = (slice(stop, None), torch.float32), (slice(start, stop), torch.bfloat16), (slice(start), torch.float32)
        return [_Section(self.steps[part], needed, self.tape, dtype) for part, dtype in parts][::-1]

    @cached_property
    def has_coarse_path(self) -> bool:
        """Whether bfloat16 is both fast on this device and faithful for this model."""
        if self.middle and has_fast_bfloat16(self.tape.sample.device):
            probe = _clouds(self.tape.sample)  # not the caller's image, which would decide for its neighbours
            with suppress(*REPLAY_ERRORS):
                exact, coarse = (behaviour(partial(self._run, coarse=flag), probe) for flag in (False, True))
                return agree(coarse[0], exact[0], 3 * COARSE_ERROR) and is_near(
                    coarse[1], exact[1], _COARSE_GRADIENT_ERROR
                )
        return False

    def forward(self, images: Tensor) -> Tensor:
        """Raises if the recording, made on one or two images, does not hold for this many."""
        coarse, model = is_coarse() and self.has_coarse_path, self.model()
        if len(images) <= self.largest_batch or model is None:
            return self._run(images, coarse)
        with torch.no_grad():
            last = scores_in(model(images[-1:].clone()))
        scores = self._run(images, coarse)
        if len(scores) != len(images) or not agree(scores[-1:], last, 0.1 if coarse else 0.01):
            raise ValueError("The pass depends on the batch size.")
        self.largest_batch = len(images)
        return scores

    def _run(self, images: Tensor, coarse: bool) -> Tensor:
        values, batch = {Slot(0): images}, len(images)
        if coarse:
            before, middle, after = self._coarse
            before(values, batch)
            with torch.autocast(images.device.type, torch.bfloat16):
                middle(values, batch)
            after(values, batch)
        else:
            self._exact(values, batch)
        return scores_in(values[self.tape.output])
