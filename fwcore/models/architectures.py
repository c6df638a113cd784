"""The networks. Each takes images in [0, 1] and returns logits."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fwcore.models.outputs import scores_in

CIFAR_MEAN = (0.4914, 0.4822, 0.4465)
CIFAR_STD = (0.2023, 0.1994, 0.2010)


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Preprocessed(nn.Module):
    """A network behind its resizing and normalisation, so that attacks work in pixel units."""

    def __init__(self, network: nn.Module, normalise: nn.Module | None = None, resize: nn.Module | None = None) -> None:
        super().__init__()
        self.resize = resize or nn.Identity()
        self.normalise = normalise or nn.Identity()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return scores_in(self.network(self.normalise(self.resize(images))))


def logistic_regression() -> Preprocessed:
    return Preprocessed(nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 10)))


def mnist_cnn() -> Preprocessed:
    return Preprocessed(
        nn.Sequential(
            *(nn.Conv2d(1, 16, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
        )
    )


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = (
            nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
            if stride > 1
            else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(features)), inplace=True)))
        residual += self.downsample(features)
        return F.relu(residual, inplace=True)


def cifar_resnet(depth: int) -> Preprocessed:
    """He et al.'s CIFAR ResNet, with torchvision's parameter names."""

    def stage(inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(*(BasicBlock(outputs if block else inputs, outputs) for block in range((depth - 2) // 6)))

    layers = OrderedDict(
        conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(16),
        relu=nn.ReLU(inplace=True),
        layer1=stage(16, 16),
        layer2=stage(16, 32),
        layer3=stage(32, 64),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(64, 10),
    )
    return Preprocessed(nn.Sequential(layers), Normalise(CIFAR_MEAN, CIFAR_STD))


def cifar_vgg19(width: int, dropout: float) -> Preprocessed:
    """VGG-19 with batch norm; `width` is the first stage's channel count, 64 in the original."""
    features: list[nn.Module] = []
    inputs = 3
    for multiple, convolutions in ((1, 2), (2, 2), (4, 4), (8, 4), (8, 4)):
        for _ in range(convolutions):
            outputs = width * multiple
            features += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            inputs = outputs
        features.append(nn.MaxPool2d(2))
    classifier = nn.Sequential(
        *(nn.Linear(inputs, inputs), nn.ReLU(), nn.Dropout(dropout)),
        *(nn.Linear(inputs, inputs), nn.ReLU(), nn.Dropout(dropout)),
        nn.Linear(inputs, 10),
    )
    layers = OrderedDict(features=nn.Sequential(*features), flatten=nn.Flatten(), classifier=classifier)
    return Preprocessed(nn.Sequential(layers), Normalise(CIFAR_MEAN, CIFAR_STD))


class BicubicResize(nn.Module):
    """Bicubic resizing as two matrix products, whose gradient is fast and repeatable on every device."""

    matrix: Tensor

    def __init__(self, source: int, target: int) -> None:
        super().__init__()
        matrix = F.interpolate(torch.eye(source)[None, None], (target, source), mode="bicubic")[0, 0]
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.matrix @ images @ self.matrix.T


class ProbedTransformer(nn.Module):
    """A frozen timm ViT with a linear head on its last blocks' class token and mean patch token."""

    def __init__(self, backbone: Any, blocks: int) -> None:
        super().__init__()
        self.backbone, self.blocks = backbone, blocks
        self.head = nn.Linear(2 * blocks * backbone.num_features, 10)

    def features(self, images: Tensor) -> Tensor:
        outputs = self.backbone.forward_intermediates(
            images, self.blocks, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        return torch.cat([part for patches, token in outputs for part in (token[:, 0], patches.mean(1))], 1)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


def cifar_vit(timm_name: str, blocks: int) -> Preprocessed:
    import timm

    network = ProbedTransformer(timm.create_model(timm_name, num_classes=0), blocks)
    return Preprocessed(network, Normalise([0.5] * 3, [0.5] * 3), BicubicResize(32, 224))
