"""The named models."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from fwcore.data.datasets import DATASETS, Dataset, Photographs
from fwcore.data.downloads import RemoteFile
from fwcore.data.intake import Intake
from fwcore.errors import InputError
from fwcore.models import architectures as networks
from fwcore.models.checkpoints import load_checkpoint
from fwcore.models.recipes import HeadRecipe, Recipe
from fwcore.models.weights import read_card, read_weights
from fwcore.models.zoos import IMAGENET, timm_blueprint, timm_weights
from fwcore.paths import ASSETS

MNIST, CIFAR10 = DATASETS["mnist"], DATASETS["cifar10"]
# timm's framing for both ResNets, stated here so that the picker need not import timm.
PHOTOS = Photographs("imagenet", "ImageNet", Intake((3, 224, 224), IMAGENET, crop=0.95, resample="bicubic"))


@dataclass(frozen=True, eq=False)
class ModelSpec:
    name: str
    title: str
    dataset: Dataset
    build: Callable[[], networks.Preprocessed]
    recipe: Recipe | HeadRecipe | None = None  # for the weights that we train and bundle
    download: RemoteFile | None = None  # a public checkpoint, or the backbone under our head
    published_accuracy: float | None = None
    complete: bool = False  # whether `build` loads the weights as well
    weights: Path | None = None  # from `fwcore train`, in place of the bundled ones
    arguments: dict[str, Any] = field(default_factory=dict)  # what else `load_model` needs to make it again

    @property
    def weight_file(self) -> Path | None:
        """In our own format, if it has one."""
        return self.weights or (ASSETS / "weights" / f"{self.name}.safetensors" if self.recipe else None)

    @property
    def accuracy(self) -> float | None:
        return float(read_card(self.weight_file)["accuracy"]) if self.weight_file else self.published_accuracy

    @property
    def needs_download(self) -> bool:
        return self.download is not None and not self.download.path.is_file()


def _chenyaofo(release: str, stem: str, sha256_prefix: str) -> RemoteFile:
    file = f"{stem}-{sha256_prefix}.pt"
    url = f"https://github.com/chenyaofo/pytorch-cifar-models/releases/download/{release}/{file}"
    return RemoteFile(f"checkpoints/{file}", url, sha256_prefix)


def _vit(name: str, title: str, timm_name: str, blocks: int, recipe: HeadRecipe) -> ModelSpec:
    return ModelSpec(
        name, title, CIFAR10, partial(networks.cifar_vit, timm_name, blocks), recipe, timm_weights(timm_name)
    )


def _imagenet(timm_name: str, title: str, accuracy: float) -> ModelSpec:
    def build() -> networks.Preprocessed:
        plan = timm_blueprint(timm_name)
        return networks.Preprocessed(plan.built(plan.download), networks.Normalise(plan.mean or (), plan.std or ()))

    return ModelSpec(f"timm:{timm_name}", title, PHOTOS, build, None, timm_weights(timm_name), accuracy, complete=True)


MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            "cifar10-resnet20",
            "ResNet-20",
            CIFAR10,
            partial(networks.cifar_resnet, 20),
            Recipe(epochs=24, learning_rate=0.2, shift=2, flip=True, bfloat16=True),
        ),
        ModelSpec(
            "cifar10-resnet20-robust",
            "ResNet-20, robust",
            CIFAR10,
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
            CIFAR10,
            partial(networks.cifar_resnet, 56),
            download=_chenyaofo("resnet", "cifar10_resnet56", "187c023a"),
            published_accuracy=0.9437,
        ),
        ModelSpec(
            "cifar10-vgg19-slim",
            "VGG-19, quarter width",
            CIFAR10,
            partial(networks.cifar_vgg19, 16, 0.0),
            Recipe(epochs=26, learning_rate=0.08, weight_decay=1e-3, shift=2, flip=True, bfloat16=True),
        ),
        ModelSpec(
            "cifar10-vgg19",
            "VGG-19",
            CIFAR10,
            partial(networks.cifar_vgg19, 64, 0.5),
            download=_chenyaofo("vgg", "cifar10_vgg19_bn", "57191229"),
            published_accuracy=0.9391,
        ),
        _vit("cifar10-vit-tiny", "ViT-Ti/16", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", 6, HeadRecipe(15_000, 1e-2)),
        _vit("cifar10-vit", "ViT-B/16", "vit_base_patch16_224.augreg2_in21k_ft_in1k", 1, HeadRecipe(6_000, 1e-3)),
        ModelSpec(
            "mnist-logreg",
            "Logistic regression",
            MNIST,
            networks.logistic_regression,
            Recipe(epochs=12, learning_rate=1e-3, optimiser="adam", one_cycle=False, weight_decay=0.0, batch_size=64),
        ),
        ModelSpec("mnist-cnn", "Small CNN", MNIST, networks.mnist_cnn, Recipe(epochs=5, learning_rate=0.08, shift=2)),
        ModelSpec(
            "mnist-cnn-robust",
            "Small CNN, robust",
            MNIST,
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
        _imagenet("resnet18.a1_in1k", "ResNet-18", 0.7149),
        _imagenet("resnet50.a1_in1k", "ResNet-50", 0.8038),
    )
}


def model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise InputError(
            f"Unknown model {name!r}; choose from {', '.join(MODELS)}, or name timm:MODEL or your FILE.py:FACTORY."
        )
    return MODELS[name]


_building = threading.RLock()


@contextmanager
def seeded() -> Iterator[None]:
    """Initialisation draws from the global generator, which belongs to the caller."""
    with _building, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def build_model(spec: ModelSpec) -> networks.Preprocessed:
    """The architecture with whatever public weights it has; ours are still to be loaded or trained."""
    if spec.download:
        spec.download.fetch()  # before the lock, which others may be waiting for
    with seeded():
        model = spec.build()
    if spec.download and not spec.complete:
        with spec.download.opened() as path:
            if isinstance(model.network, networks.ProbedTransformer):
                backbone = {key: value for key, value in load_file(path).items() if not key.startswith("head.")}
                model.network.backbone.load_state_dict(backbone)
            else:
                load_checkpoint(model.network, path)
    return model


def trained_part(model: networks.Preprocessed) -> torch.nn.Module:
    return model.network.head if isinstance(model.network, networks.ProbedTransformer) else model.network


def load_network(spec: ModelSpec) -> networks.Preprocessed:
    model = build_model(spec)
    if path := spec.weight_file:
        state = read_weights(path)
        try:
            trained_part(model).load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"{path} holds weights for {read_card(path)['model']}, not for {spec.name}.") from error
    return model.eval().requires_grad_(False)
