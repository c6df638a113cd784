"""The named models."""

import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fwcore.data.downloads import RemoteFile
from fwcore.errors import InputError
from fwcore.models import architectures as networks
from fwcore.models.recipes import HeadRecipe, Recipe
from fwcore.models.weights import read_card, read_weights
from fwcore.paths import ASSETS


@dataclass(frozen=True)
class ModelSpec:
    name: str
    title: str
    dataset: str
    build: Callable[[], networks.Preprocessed]
    recipe: Recipe | HeadRecipe | None = None  # for the weights that we train and bundle
    download: RemoteFile | None = None  # a public checkpoint, or the backbone under our head
    published_accuracy: float = 0.0

    @property
    def bundled_weights(self) -> Path:
        return ASSETS / "weights" / f"{self.name}.safetensors"

    @property
    def accuracy(self) -> float:
        return float(read_card(self.bundled_weights)["accuracy"]) if self.recipe else self.published_accuracy

    @property
    def needs_download(self) -> bool:
        return self.download is not None and not self.download.path.is_file()


def _chenyaofo(release: str, stem: str, sha256_prefix: str) -> RemoteFile:
    file = f"{stem}-{sha256_prefix}.pt"
    url = f"https://github.com/chenyaofo/pytorch-cifar-models/releases/download/{release}/{file}"
    return RemoteFile(f"checkpoints/{file}", url, sha256_prefix)


def _vit(name: str, title: str, timm_name: str, blocks: int, recipe: HeadRecipe) -> ModelSpec:
    url = f"https://huggingface.co/timm/{timm_name}/resolve/main/model.safetensors"
    backbone = RemoteFile(f"checkpoints/{timm_name}.safetensors", url)
    return ModelSpec(name, title, "cifar10", partial(networks.cifar_vit, timm_name, blocks), recipe, backbone)


MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            "cifar10-resnet20",
            "ResNet-20",
            "cifar10",
            partial(networks.cifar_resnet, 20),
            Recipe(epochs=24, learning_rate=0.2, shift=2, flip=True, bfloat16=True),
        ),
        ModelSpec(
            "cifar10-resnet20-robust",
            "ResNet-20, robust",
            "cifar10",
            partial(networks.cifar_resnet, 20),
            Recipe(
                epochs=8,
                learning_rate=0.08,
                weight_decay=2e-4,
                shift=2,
                flip=True,
                bfloat16=True,
                start_from="cifar10-resnet20",
                adversary={"method": "pgd", "norm": "linf", "eps": 8 / 255, "steps": 1, "step_size": 10 / 255},
                ramp=0.2,
            ),
        ),
        ModelSpec(
            "cifar10-resnet56",
            "ResNet-56",
            "cifar10",
            partial(networks.cifar_resnet, 56),
            download=_chenyaofo("resnet", "cifar10_resnet56", "187c023a"),
            published_accuracy=0.9437,
        ),
        ModelSpec(
            "cifar10-vgg19-slim",
            "VGG-19, quarter width",
            "cifar10",
            partial(networks.cifar_vgg19, 16, 0.0),
            Recipe(epochs=26, learning_rate=0.08, weight_decay=1e-3, shift=2, flip=True, bfloat16=True),
        ),
        ModelSpec(
            "cifar10-vgg19",
            "VGG-19",
            "cifar10",
            partial(networks.cifar_vgg19, 64, 0.5),
            download=_chenyaofo("vgg", "cifar10_vgg19_bn", "57191229"),
            published_accuracy=0.9391,
        ),
        _vit("cifar10-vit-tiny", "ViT-Ti/16", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", 6, HeadRecipe(15_000, 1e-2)),
        _vit("cifar10-vit", "ViT-B/16", "vit_base_patch16_224.augreg2_in21k_ft_in1k", 1, HeadRecipe(6_000, 1e-3)),
        ModelSpec(
            "mnist-logreg",
            "Logistic regression",
            "mnist",
            networks.logistic_regression,
            Recipe(epochs=12, learning_rate=1e-3, optimiser="adam", one_cycle=False, weight_decay=0.0, batch_size=64),
        ),
        ModelSpec("mnist-cnn", "Small CNN", "mnist", networks.mnist_cnn, Recipe(epochs=5, learning_rate=0.08, shift=2)),
        ModelSpec(
            "mnist-cnn-robust",
            "Small CNN, robust",
            "mnist",
            networks.mnist_cnn,
            Recipe(
                epochs=8,
                learning_rate=2e-3,
                optimiser="adam",
                weight_decay=0.0,
                batch_size=64,
                bfloat16=True,
                start_from="mnist-cnn",
                adversary={"method": "pgd", "norm": "linf", "eps": 0.32, "steps": 7, "step_size": 0.08},
                ramp=0.2,
            ),
        ),
    )
}


def model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise InputError(f"Unknown model {name!r}; choose from {', '.join(MODELS)}.")
    return MODELS[name]


_building = threading.Lock()


def build_model(spec: ModelSpec, seed: int = 0) -> networks.Preprocessed:
    """The architecture with whatever public weights it has; ours are still to be loaded or trained."""
    # Initialisation draws from the global generator, which belongs to the caller.
    with _building, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = spec.build()
    if spec.download:
        path = spec.download.fetch()
        try:
            if isinstance(model.network, networks.ProbedTransformer):
                backbone = {key: value for key, value in load_file(path).items() if not key.startswith("head.")}
                model.network.backbone.load_state_dict(backbone)
            else:
                model.network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError, SafetensorError) as error:
            raise InputError(f"{path} is damaged or is not {spec.title}; delete it and run fwcore fetch.") from error
    return model


def trained_part(model: networks.Preprocessed) -> torch.nn.Module:
    return model.network.head if isinstance(model.network, networks.ProbedTransformer) else model.network


def load_network(name: str, weights: str | Path | None = None) -> networks.Preprocessed:
    spec = model_spec(name)
    model = build_model(spec)
    if spec.recipe or weights:
        path = Path(weights or spec.bundled_weights)
        state: dict[str, Tensor] = read_weights(path)
        try:
            trained_part(model).load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"{path} holds weights for {read_card(path)['model']}, not for {name}.") from error
    return model.eval().requires_grad_(False)
