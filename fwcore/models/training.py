"""Training a model. An interrupted run resumes from its last epoch."""

import re
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from fwcore.data.datasets import Dataset, PublicDataset, load_dataset
from fwcore.data.inputs import checked_classes
from fwcore.devices import DeviceLike, has_fast_bfloat16, keep_freed_memory, resolve_device
from fwcore.errors import InputError
from fwcore.fingerprint import sha256_of
from fwcore.models.architectures import Preprocessed, ProbedTransformer
from fwcore.models.catalogue import MODELS, ModelSpec, build_model, load_network, trained_part
from fwcore.models.recipes import FINE_TUNING, HeadRecipe, Recipe
from fwcore.models.weights import compact, write_weights
from fwcore.paths import written_whole

Perturb = Callable[[Tensor, Tensor, int, bool], Tensor]  # (images, labels, epoch, whether training is in bfloat16)
InnerStep = Callable[[nn.Module, Tensor, dict[str, Any]], Perturb]

_FORMAT_VERSION = 1
_MOST_GIGABYTES = 4
_FEATURES_PER_SAVE = 500
_CLOSE_CALL = 1.0  # logits; far above bfloat16's error in the ViTs


class _Progress:
    """The saved state of an unfinished run, which only the same run may continue."""

    def __init__(self, path: Path, card: dict[str, Any], inputs: str, device: torch.device) -> None:
        """`inputs` is a fingerprint of the images, and of any weights that the run starts from."""
        self.path = path
        self.state: dict[str, Any] = {"format_version": _FORMAT_VERSION, "card": card}
        if path.exists():
            self.state = torch.load(path, map_location=device, weights_only=True)
        if self.state["format_version"] > _FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer fwcore; upgrade to continue it.")
        if (self.state["card"], self.state.setdefault("inputs", inputs)) != (card, inputs):
            raise InputError(
                f"{path} belongs to an unfinished run with other settings, images or weights; choose another --out."
            )

    def save(self, **state: Any) -> None:
        self.state.update(state)
        with written_whole(self.path) as scratch:
            torch.save(self.state, scratch)


def train(
    spec: ModelSpec,
    out: Path,
    *,
    epochs: int | None = None,
    limit: int | None = None,
    device: DeviceLike = None,
    adversary: dict[str, Any] | None = None,
    inner_step: InnerStep | None = None,
) -> tuple[Path, float]:
    """Train into the folder `out`; return the weight file and its test accuracy.

    `limit` cuts both the training and the test set, for a quick trial. `adversary` replaces the recipe's
    attack, which `inner_step` carries out: attacks import models, so it cannot be imported here.
    """
    name, target = re.sub(r"[^\w.-]", "-", spec.name), resolve_device(device)
    recipe = spec.recipe or (FINE_TUNING if spec.complete else None)
    if recipe is None:
        trainable = ", ".join(key for key, other in MODELS.items() if other.recipe)
        raise InputError(f"{name} is a public checkpoint and has no recipe; choose from {trainable}.")
    if epochs is not None:
        if epochs < 1 or isinstance(recipe, HeadRecipe):
            raise InputError("Epochs must be at least 1, and do not apply to a ViT's head.")
        recipe = replace(recipe, epochs=epochs)
    if adversary:
        if isinstance(recipe, HeadRecipe):
            raise InputError("A ViT's head is fitted on fixed features, so it cannot be trained adversarially.")
        recipe = replace(recipe, adversary=adversary)
    path = out / f"{name}.safetensors"
    if path.exists():
        raise InputError(f"{path} already exists; move it or choose another --out.")

    train_limit = min(limit or recipe.images, recipe.images) if isinstance(recipe, HeadRecipe) else limit
    images, labels, test_images, test_labels = (part.to(target) for part in _splits(spec.dataset, train_limit, limit))
    checked_classes("labels", labels, len(labels), len(spec.dataset.classes))
    card = {"model": name, "recipe": asdict(recipe), "train_images": len(images), "test_images": len(test_images)}
    model = (load_network(spec) if spec.weights else build_model(spec)).to(target).requires_grad_()
    start = model.state_dict().values() if spec.weights or spec.complete else ()
    progress = _Progress(out / f"{name}.unfinished.pt", card, sha256_of((images, labels, *start)), target)
    keep_freed_memory()

    if isinstance(recipe, HeadRecipe):
        _fit_head(trained_part(model), _features(model, images, progress, "train"), labels, recipe)
    else:
        if recipe.start_from and not spec.weights:
            model.load_state_dict(load_network(MODELS[recipe.start_from]).state_dict())
        perturb = None
        if recipe.adversary:
            assert inner_step is not None
            perturb = inner_step(model.eval(), images[:1], recipe.adversary)
        # Channels last is faster, but breaks the `.view` that many users' networks flatten with.
        layout = torch.channels_last if spec.recipe else torch.contiguous_format
        _descend(model, images, labels, recipe, progress, perturb, layout)
    state = compact(trained_part(model).state_dict())
    trained_part(model).load_state_dict(state)  # measure the weights as they are stored
    accuracy = int((_test_logits(model.eval(), test_images, progress).argmax(1) == test_labels).sum()) / len(
        test_labels
    )
    write_weights(path, state, card | {"accuracy": accuracy, "torch": str(torch.__version__)})
    progress.path.unlink()
    return path, accuracy


def _splits(dataset: Dataset, train_limit: int | None, test_limit: int | None) -> tuple[Tensor, ...]:
    """A user's own images have no test split, so a tenth of them is held out."""
    if isinstance(dataset, PublicDataset):
        return *load_dataset(dataset.name, train_limit, split="train"), *load_dataset(dataset.name, test_limit)
    images, labels = dataset.test_set(train_limit)
    if len(labels) < 10 or images[:1].nbytes * len(labels) > _MOST_GIGABYTES << 30:
        raise InputError(f"Training needs from 10 images to {_MOST_GIGABYTES} GB of them, in memory; change --limit.")
    held_out = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)) % 10 == 0
    pixels = images[:]
    return pixels[~held_out], labels[~held_out], pixels[held_out], labels[held_out]


def _descend(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    recipe: Recipe,
    progress: _Progress,
    perturb: Perturb | None,
    layout: torch.memory_format,
) -> None:
    model.to(memory_format=layout).train()
    descent = partial(torch.optim.SGD, momentum=0.9, nesterov=True) if recipe.optimiser == "sgd" else torch.optim.Adam
    optimiser = descent(model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    if "model" in progress.state:
        model.load_state_dict(progress.state["model"])
        optimiser.load_state_dict(progress.state["optimiser"])
    lower_precision = recipe.bfloat16 and has_fast_bfloat16(images.device)
    first = progress.state.get("epoch", 0)
    for epoch in (bar := tqdm(range(first, recipe.epochs), "Epochs", recipe.epochs, initial=first)):
        generator = torch.Generator().manual_seed(recipe.seed * 10_000 + epoch)
        order = torch.randperm(len(images), generator=generator)
        batches = order.tensor_split(max(1, len(images) // recipe.batch_size))
        total = images.new_zeros(())
        for number, rows in enumerate(batches):
            done = (epoch + (number + 0.5) / len(batches)) / recipe.epochs
            if recipe.one_cycle:
                optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(done / 0.2, (1 - done) / 0.8)
            # Mirroring on alternate epochs shows each image both ways sooner than a coin would.
            batch = _augment(images[rows], recipe.shift, ((rows + epoch) % 2 == 1) & recipe.flip, generator)
            if perturb:
                model.eval()
                strength = min(1.0, done / recipe.ramp) if recipe.ramp else 1.0
                perturbed = perturb(batch, labels[rows], epoch, lower_precision)
                batch = batch.lerp(perturbed, strength)
                model.train()
            with torch.autocast(images.device.type, torch.bfloat16, enabled=lower_precision):
                loss = F.cross_entropy(model(batch.contiguous(memory_format=layout)), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        bar.set_postfix(loss=float(total) / len(batches))
        progress.save(epoch=epoch + 1, model=model.state_dict(), optimiser=optimiser.state_dict())


def _augment(images: Tensor, shift: int, mirrored: Tensor, generator: torch.Generator) -> Tensor:
    count, _, height, width = images.shape
    windows = F.pad(images, [shift] * 4, mode="reflect").unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * shift + 1, (2, count), generator=generator)
    shifted = windows[torch.arange(count), :, top, left]
    return torch.where(mirrored.to(images.device).view(-1, 1, 1, 1), shifted.flip(3), shifted)


@torch.no_grad()
def _in_batches(function: Callable[[Tensor], Tensor], images: Tensor, size: int) -> Tensor:
    return torch.cat([function(batch).float() for batch in images.split(size)])


def _features(model: Preprocessed, images: Tensor, progress: _Progress, key: str) -> Tensor:
    network = model.network
    assert isinstance(network, ProbedTransformer)
    model.eval()
    parts = list(progress.state.get(key, []))
    for chunk in tqdm(images.split(_FEATURES_PER_SAVE)[len(parts) :], f"Features of the {key} images"):
        with torch.autocast(images.device.type, torch.bfloat16, enabled=has_fast_bfloat16(images.device)):
            parts.append(_in_batches(lambda batch: network.features(model.normalise(model.resize(batch))), chunk, 10))
        progress.save(**{key: parts})
    return torch.cat(parts)


def _fit_head(head: nn.Module, features: Tensor, labels: Tensor, recipe: HeadRecipe) -> None:
    weight, bias = head.parameters()
    spread, centre = torch.std_mean(features, 0, correction=0)
    spread = spread.clamp_min(1e-6)
    features = (features - centre) / spread
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=300, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        loss = F.cross_entropy(head(features), labels) + recipe.weight_decay * weight.square().sum()
        weight.grad, bias.grad = torch.autograd.grad(loss, [weight, bias])
        return loss.detach()

    optimiser.step(objective)
    with torch.no_grad():
        weight.div_(spread)
        bias.sub_(weight @ centre)


@torch.no_grad()
def _test_logits(model: Preprocessed, images: Tensor, progress: _Progress) -> Tensor:
    if not isinstance(model.network, ProbedTransformer):
        return _in_batches(model, images, 100)
    # A ViT is slow: screen in bfloat16, and let float32 decide every close call.
    logits: Tensor = model.network.head(_features(model, images, progress, "test"))
    close = logits.topk(2).values.diff().abs()[:, 0] < _CLOSE_CALL
    if close.any():
        logits[close] = _in_batches(model, images[close], 10)
    return logits
