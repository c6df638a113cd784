"""A linear model's exact answer: one oracle call for each rival class."""

import torch
from torch import Tensor

from fwcore.geometry import FeasibleSet
from fwcore.models.classifier import Classifier
from fwcore.per_image import dot


def jacobian_if_linear(classifier: Classifier, sample: Tensor) -> Tensor | None:
    """[classes, values] for a model whose logits are affine in the image; None for any other."""
    generator = torch.Generator().manual_seed(0)
    corners = torch.rand(2, *sample.shape[1:], generator=generator).round().to(sample)
    points = torch.cat([sample, corners, (sample + corners.sum(0)) / 3])
    logits = classifier.judge(points)
    if classifier.random or (logits[:3].mean(0) - logits[3]).abs().max() > 1e-5 * logits.std(0).max():
        return None
    with torch.enable_grad():
        jacobian: Tensor = torch.autograd.functional.jacobian(classifier.logits, sample)[0].flatten(1)
    # A model that blocks gradients can pass the first test.
    error = (points - sample).flatten(1) @ jacobian.T - (logits - logits[0])
    return jacobian if error.abs().max() <= 1e-4 * logits.abs().max() else None


def worst_perturbation(jacobian: Tensor, logits: Tensor, labels: Tensor, region: FeasibleSet) -> Tensor:
    """The feasible δ that gives the largest margin over the label."""
    own_weights, own_logit = jacobian[labels], logits.gather(1, labels[:, None])[:, 0]
    worst, highest = torch.zeros_like(own_weights), torch.full_like(own_logit, -torch.inf)
    for rival, weights in enumerate(jacobian):
        direction = weights - own_weights
        delta = region.oracle(direction)
        margin = logits[:, rival] - own_logit + dot(direction, delta)
        rows = ((margin > highest) & (labels != rival)).nonzero()[:, 0]
        worst[rows], highest[rows] = delta[rows], margin[rows]
    return worst
