"""The TRADES MNIST network (yaodongyu/TRADES, MIT): a robust model that we did not train."""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

from fwcore.paths import data_folder


def checkpoint() -> Path:
    """fwcore does not download it: get it from the TRADES repository."""
    return data_folder() / "checkpoints/mnist_smallcnn_trades.pt"


def trades_network() -> nn.Module:
    features, classifier = nn.Sequential(), nn.Sequential()
    for number, (inputs, outputs) in enumerate([(1, 32), (32, 32), (32, 64), (64, 64)], 1):
        features.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, 3))
        features.add_module(f"relu{number}", nn.ReLU(inplace=True))
        features.add_module(f"pool{number}", nn.Identity() if number % 2 else nn.MaxPool2d(2))
    for number, (inputs, outputs) in enumerate([(1024, 200), (200, 200), (200, 10)], 1):
        classifier.add_module(f"fc{number}", nn.Linear(inputs, outputs))
        classifier.add_module(f"relu{number}", nn.ReLU(inplace=True) if number < 3 else nn.Identity())
    network = nn.Sequential(OrderedDict(feature_extractor=features, flatten=nn.Flatten(), classifier=classifier))
    network.load_state_dict(torch.load(checkpoint(), map_location="cpu", weights_only=True))
    return network.eval().requires_grad_(False)
