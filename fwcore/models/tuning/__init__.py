"""The tuned gradient path: record a model's forward pass, fuse it, and replay it with frozen weights."""

from contextlib import suppress
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from fwcore.models.defences import Defended, Ensemble
from fwcore.models.outputs import checked_scores, scores_in
from fwcore.models.tuning.replay import Replay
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
        if known := _still_valid(model, sample):
            return known
        if (tape := record(model, sample)) and _is_faithful(replay := Replay(tape), model):
            _known[model] = replay
            return replay
    return model


def _still_valid(model: nn.Module, sample: Tensor) -> Replay | None:
    known = _known.get(model)
    if known is None or (known.tape.sample.shape, known.tape.sample.device) != (sample.shape, sample.device):
        return None
    tape = record(model, known.tape.sample)
    return known if tape and tape.repeats(known.tape) else None


@torch.no_grad()
def _is_faithful(replay: Replay, model: nn.Module) -> bool:
    sample, expected = replay.tape.sample, checked_scores(replay.tape.scores)
    repeatable = all(torch.allclose(scores_in(model(sample.clone())), expected) for _ in range(2))
    # CUDA convolutions round to TF32 by default.
    tolerance = (1e-3 if sample.is_cpu else 1e-2) * float(expected.abs().max())
    return repeatable and torch.allclose(replay(sample.clone()), expected, rtol=0, atol=tolerance)
