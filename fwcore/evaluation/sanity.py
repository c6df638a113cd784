"""A model that guesses, or passes no gradient, has no robustness to measure. The cause is usually how it was loaded."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fwcore.data.image_set import ImageSet
from fwcore.errors import InputError
from fwcore.models.architectures import CIFAR_MEAN, CIFAR_STD, Normalise
from fwcore.models.classifier import Classifier

_OVERRIDE = "(--no-check-accuracy, or check_accuracy=False, goes on anyway)"
_FEWEST, _RUN, _RUNS = 20, 8, 32
_USUAL = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    (CIFAR_MEAN, CIFAR_STD),
    ((0.1307,), (0.3081,)),
    ((0.5,), (0.5,)),
)


def check_worth_attacking(
    name: str, classifier: Classifier, images: Tensor | ImageSet, labels: Tensor, classes: Sequence[str]
) -> None:
    if not (classifier.defences or classifier.passes_gradients(images[:1])):
        raise InputError(
            f"{name} passes no gradient to its images, so it would only look robust; "
            f"take any no_grad, detach or NumPy out of its forward pass {_OVERRIDE}."
        )
    if len(labels) < _FEWEST:
        return
    chance = 1 / classifier.classes
    bar = min(chance + 0.1 * (1 - chance), 3 * chance + 0.01)
    # Short runs from all over the set, which may be sorted by class.
    starts = range(0, len(labels), max(_RUN, len(labels) // _RUNS))[:_RUNS]
    seen, truths, answers = [], [], []
    for start in (*starts[::4], *(start for place, start in enumerate(starts) if place % 4)):
        seen.append(images[start : start + _RUN].to(classifier.device))
        truths.append(labels[start : start + _RUN])
        answers.append(classifier.judge(seen[-1]).argmax(1).cpu())
        truth, answer = torch.cat(truths), torch.cat(answers)
        accuracy = float((truth == answer).float().mean())
        if len(truth) >= 2 * _RUN and accuracy > bar + 1.5 / len(truth) ** 0.5:
            return
    if accuracy <= bar:
        cause = _class_order(truth, answer, classes) or _normalisation(classifier, torch.cat(seen), truth, bar)
        raise InputError(
            f"{name} gets {accuracy:.0%} of {len(truth)} clean images right, where chance is {100 * chance:.3g}%: "
            f"{cause} {_OVERRIDE}."
        )


def _class_order(truth: Tensor, answer: Tensor, classes: Sequence[str]) -> str | None:
    """Images of one class get one answer, and it is another class's."""
    pairs = ~torch.eye(len(truth), dtype=torch.bool)
    alike, agree = truth[:, None] == truth, (answer[:, None] == answer).float()
    if not (agree[alike & pairs].mean() - agree[~alike].mean() > 0.4):
        return None
    label = int(truth[truth != answer].mode().values)
    names = [classes[index] if classes else str(index) for index in (label, int(answer[truth == label].mode().values))]
    return f"the class order is likely wrong, as it takes {names[0]!r} for {names[1]!r}; give its own with --classes"


def _normalisation(classifier: Classifier, images: Tensor, truth: Tensor, bar: float) -> str:
    """Try what people usually forget, or do twice."""
    images, truth = images[:64], truth[:64]
    trials = []
    for mean, std in (pair for pair in _USUAL if len(pair[0]) in (1, images.shape[1])):
        normalise = Normalise(mean, std).to(images.device)
        flags = f"--mean {','.join(map(str, mean))} --std {','.join(map(str, std))}"
        trials += [
            (f"it likely lacks its normalisation; try {flags}, or put that inside the model", normalise(images)),
            (
                "its normalisation is likely done twice; leave out --mean and --std",
                images * normalise.std + normalise.mean,
            ),
        ]
    trials.append(("it likely expects levels from 0 to 255; give --std 1/255", images * 255))
    scores = [float((classifier.judge(tried).argmax(1).cpu() == truth).float().mean()) for _, tried in trials]
    if max(scores) > bar + 0.2:
        return next(cause for (cause, _), score in zip(trials, scores, strict=True) if score >= max(scores) - 0.02)
    return "check that its weights are loaded, its normalisation (--mean, --std) and its class order (--classes)"
