"""Small models whose answers are known, and independent solvers."""

import numpy as np
import torch
from torch import nn

BOUNDED_METHODS = ["fw", "fwm", "afw", "pfw", "fgsm", "bim", "pgd", "mifgsm", "auto"]
ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}
MNIST_EPS = {"l1": 8.0, "l2": 1.5, "linf": 0.1}


class Function(nn.Module):
    """Any function of the flattened image, as a model."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images.flatten(1))


def binary(score):
    """Class 1's logit is `score`, and class 0's is zero."""
    return Function(lambda flat: torch.stack([torch.zeros_like(flat[:, 0]), score(flat)], 1))


def row(*values):
    return torch.tensor(values).view(1, 1, 1, -1)


def smooth_network(values=12, classes=4, seed=0):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(values, 24), nn.Tanh(), nn.Linear(24, classes))
    network[1].weight.data *= 6
    return network.eval()


def random_images(count, *shape, seed=0):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(seed))


def best_gain(gradient, image, norm, eps):
    """max ⟨gradient, δ⟩ over the ball and the box, by the textbook routes, in float64."""
    room = np.where(gradient > 0, 1 - image, image)
    worth = np.abs(gradient)
    if norm == "linf":
        return worth @ np.minimum(room, eps)
    if norm == "l1":
        order = np.argsort(-worth)
        return worth[order] @ np.diff(np.minimum(np.cumsum(room[order]), eps), prepend=0)
    low, high = 0.0, 1e4
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if np.linalg.norm(np.minimum(middle * worth, room)) < eps else (low, middle)
    return worth @ np.minimum(low * worth, room)


def linear_survivors(logreg, images, labels, norm, eps):
    """Which images no allowed perturbation can flip."""
    weight, bias = (tensor.double().numpy() for tensor in logreg.parameters())
    survivors = []
    for image, label in zip(images.flatten(1).double().numpy(), labels.tolist(), strict=True):
        logits = weight @ image + bias
        rivals = (rival for rival in range(10) if rival != label)
        gains = (logits[r] - logits[label] + best_gain(weight[r] - weight[label], image, norm, eps) for r in rivals)
        survivors.append(max(gains) < 0)
    return torch.tensor(survivors)
