"""The tuned gradient path: record a model's forward pass, fuse it, and replay it with frozen weights."""

from contextlib import suppress
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from fwcore.models.defences import Defended, Ensemble
from fwcore.models.outputs import agree, checked_scores, scores_in
from fwcore.models.tuning.replay import Replay, behaviour, is_near
from fwcore.models.tuning.tape import record

# For callers who attack one image after another. Each use records the model again, so a changed one is noticed.
_known: WeakKeyDictionary[nn.Module, Replay] = WeakKeyDictionary()


def tuned(model: nn.Module, sample: Tensor) -> nn.Module:
    """A faster model with the same logits and gradients. What is random or cannot be recorded is used as it is."""
    if type(model) is Defended:
        return Defended(tuned(model.model, sample), list(model.defences))
    if type(model) is Ensemble:
        return Ensemble([tuned(member, sample) for member in model.members], model.weights)
    with suppress(Exception):  # a fault of the model itself is reported when it is probed
        if not (tape := record(model, sample)):
            return model
        known = _known.get(model)
        if known and (known.tape.shapes, known.tape.outline, known.device) == (
            tape.shapes,
            tape.outline,
            sample.device,
        ):
            return known
        if _is_faithful(replay := Replay(tape, model), model):
            _known[model] = replay
            return replay
    return model


def _is_faithful(replay: Replay, model: nn.Module) -> bool:
    """Whether the model repeats itself, and the replay has its logits and gradient on another image."""
    sample, recorded = replay.tape.sample, checked_scores(replay.tape.scores)
    with torch.no_grad():
        if not torch.allclose(scores_in(model(sample.clone())), recorded):
            return False
    noisy = sample.lerp(torch.rand(sample.shape, generator=torch.Generator().manual_seed(0)).to(sample), 0.5)
    (scores, gradient), (true_scores, true_gradient) = behaviour(replay, noisy), behaviour(model, noisy)
    # CUDA convolutions round to TF32 by default, and a ReLU at rounding distance from 0 may switch.
    tolerance = 1e-3 if sample.is_cpu else 1e-2
    return agree(scores, true_scores, tolerance) and is_near(gradient, true_gradient, 30 * tolerance)
