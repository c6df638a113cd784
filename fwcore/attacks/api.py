"""`fwcore.attack`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fwcore.attacks.objective import Objective
from fwcore.attacks.result import AttackResult
from fwcore.attacks.search import Search, images_in_flight, starts_from_clean_gradient
from fwcore.attacks.settings import Settings
from fwcore.attacks.trace import Recorder, Trace, atom_slots
from fwcore.data.datasets import open_dataset
from fwcore.data.inputs import checked_classes, checked_images
from fwcore.data.intake import Intake, intake_of
from fwcore.data.sources import is_source
from fwcore.devices import DeviceLike, describe_device
from fwcore.errors import InputError
from fwcore.models.classifier import Classifier, prepare
from fwcore.stopwatch import Stopwatch

MAX_TRACE_VALUES = 1 << 29  # 2 GB of iterates


@torch.inference_mode(False)
def attack(
    model: nn.Module | Classifier,
    images: Any,
    labels: Any = None,
    *,
    method: str = "fw",
    norm: str | None = None,
    eps: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    target: Any = None,
    device: DeviceLike = None,
    trace: bool = False,
    on_step: Callable[[Trace], None] | None = None,
    heartbeat: Callable[[], None] = lambda: None,
    **options: Any,
) -> AttackResult:
    """Search for a perturbation of each image, within `eps`, that changes the model's answer.

    cw, deepfool, ead and pixels search for the smallest one, so for them `eps` is an optional cap.

    `model` maps [0, 1] images to logits. Without `labels` its own predictions are used, unless
    `images` is a source of both, as for `load_dataset`. `on_step`
    gets the trace so far after every step, and `heartbeat` is called before every batch; either cancels
    the attack by raising. `options` are the other fields of `Settings`.
    """
    watch = Stopwatch()
    settings = Settings.of(method=method, norm=norm, eps=eps, steps=steps, seed=seed, **options)
    described = Intake()
    if is_source(images) and labels is None:
        dataset = open_dataset(images, intake_of(model))
        (images, labels), described = dataset.read(), dataset.intake
    images = checked_images(images).clone(memory_format=torch.contiguous_format)
    trace_length = settings.runs * (settings.steps + 1) if trace or on_step else 0
    if trace_length * (images.numel() + len(images) * atom_slots(settings)) > MAX_TRACE_VALUES:
        raise InputError("The trace would take over 2 GB; trace fewer images or fewer steps.")
    classifier = prepare(model, images, device)
    described.check_class_count(classifier.classes)
    if labels is None:
        labels = classifier.judge(images.to(classifier.device)).argmax(1)
    labels = checked_classes("labels", labels, len(images), classifier.classes).to(images.device)
    if target is not None:
        target = checked_classes("targets", target, len(images), classifier.classes).to(images.device)

    group = len(images) if trace_length else images_in_flight(settings, images[0].numel())
    parts, recorder = [], None
    for some, classes in zip(images.split(group), (labels if target is None else target).split(group), strict=True):
        objective = Objective(classifier, some, classes, settings, targeted=target is not None)
        objective.before_batch = partial(watch.aside, heartbeat)
        clean = objective.clean(with_gradient=starts_from_clean_gradient(settings))
        search = Search(objective, clean, ~clean.met, with_gap=bool(trace_length))
        recorder = Recorder(objective, clean, trace_length) if trace_length else None
        for iterate in search.run(last="score" if classifier.random else "judge"):
            if recorder:
                recorder.record(iterate, watch.seconds())
                if on_step:
                    watch.aside(on_step, recorder.trace())
        search.judge(search.wanted)
        best = search.best
        success = best.met & search.wanted
        parts.append(
            {
                "adversarial": objective.images(best.delta),
                "success": success,
                "clean_logits": clean.logits,
                "logits": best.logits,
                "best_step": best.step,
                "flip_step": torch.where(success, torch.where(best.flip_step < 0, best.step, best.flip_step), -1),
                "gradient_calls": best.gradient_calls,
                "forward_calls": objective.tally.forward_calls,
                "stop_reason": best.stop,
            }
        )
    joined = {name: torch.cat([part[name].to(images.device) for part in parts]) for name in parts[0]}
    return AttackResult(
        original=images,
        labels=labels,
        target=target,
        settings=replace(
            settings.as_run(objective.may_be_coarse), eot=settings.draws(True) if classifier.random else None
        ),
        device=describe_device(classifier.device),
        seconds=watch.seconds(),
        defences=classifier.defences,
        trace=recorder.trace() if recorder else None,
        **joined,
    )
