"""The ways in which attack libraries go wrong."""

import copy
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from toys import BOUNDED_METHODS, MNIST_EPS, ORDERS, Function, binary, random_images, row, smooth_network

import fwcore
from fwcore import FwcoreError, StopReason

every_attack = pytest.mark.parametrize(("method", "norm"), list(itertools.product(BOUNDED_METHODS, ORDERS)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x * 255, "range from 0 to 255; divide by 255"),
        (lambda x: (x * 255).byte(), "divide by 255"),
        (lambda x: (x - 0.5) / 0.25, "range from -2 to 2; put any normalisation inside"),
        (lambda x: x / 0 * 0, "NaN"),
        (lambda x: x[0], "shaped"),
        (lambda x: x[:0], "non-empty"),
        (lambda x: x[..., :20], "cannot read 1×28×20"),
    ],
)
def test_unusable_images_are_named(logreg, digits, spoil, message):
    with pytest.raises(FwcoreError, match=message):
        fwcore.attack(logreg, spoil(digits[0]), digits[1], eps=1)


def test_rounding_noise_at_the_edges_is_accepted(logreg, digits):
    result = fwcore.attack(logreg, digits[0] * (1 + 2e-6) - 1e-6, digits[1], eps=1)
    assert (result.adversarial.min(), result.adversarial.max()) == (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": -1}, "eps must be"),
        ({"eps": float("nan")}, "eps must be"),
        ({"eps": None}, "eps must be"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 2.5}, "whole number"),
        ({"method": "frank"}, "Unknown method 'frank'; choose from fw"),
        ({"norm": "l3"}, "Unknown norm"),
        ({"stepsize": 1}, "Unknown option 'stepsize'"),
        ({"momentum": 0.5}, "does not apply to fw"),
        ({"labels": 10}, "classes 0 to 9"),
        ({"labels": [1, 2]}, "Expected 200"),
        ({"target": -1}, "classes 0 to 9"),
        ({"device": "abacus"}, "not available"),
        ({"steps": 100_000, "trace": True}, "trace would take"),
    ],
)
def test_bad_settings_are_named(logreg, digits, options, message):
    with pytest.raises(FwcoreError, match=message):
        fwcore.attack(logreg, digits[0], **{"eps": 1, **options})


@every_attack
def test_results_are_in_the_ball_and_the_box(cnn, digits, method, norm):
    images, labels = digits[0][:6], digits[1][:6]
    options = {"method": method, "norm": norm, "steps": 4, "restarts": 1 if method == "auto" else 2, "trace": True}
    assert torch.equal(fwcore.attack(cnn, images, labels, eps=0, **options).adversarial, images)
    result = fwcore.attack(cnn, images, labels, eps=MNIST_EPS[norm], **options)
    iterates = result.adversarial[None] if method == "auto" else result.trace.iterate  # it explores beyond ε
    assert (iterates - images).flatten(2).norm(ORDERS[norm], dim=2).max() <= MNIST_EPS[norm] * (1 + 1e-5)
    assert 0 <= iterates.min() <= iterates.max() <= 1
    assert (result.nnz > 0).all()


@every_attack
@pytest.mark.parametrize("scale", [1e-25, 1e4])
def test_tiny_gradients_and_saturated_losses_still_give_a_direction(method, norm, scale):
    model = binary(lambda x: scale * (x[:, 0] - 0.7))
    assert fwcore.attack(model, row(0.5, 0.5), 0, method=method, norm=norm, eps=0.4).success.item()


@every_attack
@pytest.mark.parametrize("block", [torch.round, torch.Tensor.detach, lambda x: (x - x).sqrt()])
def test_no_gradient_is_reported(method, norm, block):
    result = fwcore.attack(binary(lambda x: block(x).sum(1) - 9), row(0.3, 0.6), 0, method=method, norm=norm, eps=0.1)
    assert result.adversarial.isfinite().all()
    assert (result.stop_reason.item(), result.success.item()) == (StopReason.ZERO_GRADIENT, False)


@pytest.mark.parametrize(
    ("scale", "ending"),
    [
        (200, nn.Softmax(1)),
        (200, Function(lambda z: z.softmax(1))),
        (1, Function(lambda z: z.exp() / z.exp().sum(1, True))),
    ],
)
def test_a_model_that_ends_in_softmax_is_attacked_at_full_strength(logreg, digits, scale, ending):
    logits = nn.Sequential(logreg, Function(lambda z: scale * z))
    plain = fwcore.attack(logits, *digits, norm="l2", eps=1.0)
    wrapped = fwcore.attack(nn.Sequential(logits, ending), *digits, norm="l2", eps=1.0)
    assert plain.success.sum() > 100
    assert torch.equal(wrapped.success, plain.success)
    assert torch.allclose(wrapped.logits.softmax(1), plain.logits.softmax(1), atol=1e-3)


def test_a_model_in_training_mode_is_attacked_in_eval_mode_and_left_as_it_was():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3)
    )
    model[2].eval()
    images = random_images(8, 1, 6, 6).requires_grad_()
    before, pixels, generator = copy.deepcopy(model), images.detach().clone(), torch.get_rng_state()
    result = fwcore.attack(model, images, method="pgd", norm="linf", eps=0.1)
    assert [module.training for module in model] == [True, True, False, True, True, True]
    assert all(torch.equal(value, before.state_dict()[key]) for key, value in model.state_dict().items())
    assert all(weight.requires_grad and weight.grad is None and weight.is_contiguous() for weight in model.parameters())
    assert torch.equal(images, pixels)
    assert images.grad is None
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.equal(
        result.adversarial, fwcore.attack(before.eval(), pixels, method="pgd", norm="linf", eps=0.1).adversarial
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_switched_off(logreg, digits, mode):
    expected = fwcore.attack(logreg, *digits, eps=4).adversarial
    with mode():
        assert torch.equal(fwcore.attack(logreg, digits[0].clone(), digits[1].clone(), eps=4).adversarial, expected)


@every_attack
def test_results_do_not_depend_on_the_batch(method, norm):
    model, images = smooth_network(), random_images(9, 1, 3, 4)
    options = {"method": method, "norm": norm, "eps": 0.4, "steps": 6, "restarts": 1 if method == "auto" else 2}
    together = fwcore.attack(model, images, **options)
    small_batches = fwcore.prepare(model, images)
    small_batches.batch_size = 2
    reversed_ = fwcore.attack(small_batches, images.flip(0), **options).adversarial.flip(0)
    alone = torch.cat([fwcore.attack(model, image[None], **options).adversarial for image in images])
    assert torch.allclose(together.adversarial, alone, atol=1e-4)
    assert torch.allclose(together.adversarial, reversed_, atol=1e-4)


@pytest.mark.parametrize("target", [None, 1])
def test_margin_loss_with_two_classes_and_negative_logits(target):
    model = Function(lambda x: torch.stack([-50 - x[:, 0], -51 + 0 * x[:, 0] + 0.3], 1))
    result = fwcore.attack(model, row(0.5), 0, loss="margin", target=target, eps=0.3, trace=True)
    assert result.success.item()
    assert result.trace.loss[:2, 0].tolist() == pytest.approx([-0.2, 0.1], abs=1e-5)


def test_clean_errors_flips_and_failures_are_told_apart():
    images = torch.tensor([0.9, 0.45, 0.1]).view(3, 1, 1, 1)
    result = fwcore.attack(binary(lambda x: x[:, 0] - 0.5), images, 0, eps=0.1)
    assert result.clean_error.tolist() == [True, False, False]
    assert result.success.tolist() == [False, True, False]
    assert result.flip_step.tolist() == [-1, 1, -1]
    assert result.accuracy == 1 / 3
    assert (result.nnz[0], result.gradient_calls[0], result.stop_reason[0]) == (0, 0, StopReason.NOT_ATTACKED)


@pytest.mark.parametrize(("levels", "survives"), [(0.6, False), (1, True)])
def test_the_flip_is_checked_again_after_rounding(levels, survives):
    model = binary(lambda x: 255 * x[:, 0] - 100.4)
    result = fwcore.attack(model, row(100 / 255), 0, norm="linf", eps=levels / 255)
    saved = fwcore.round_to_8bit(model, result)
    assert result.success.item()
    assert (saved.success.item(), saved.pixels.item()) == (survives, 100 + survives)


def test_a_random_model_is_judged_on_several_draws():
    torch.manual_seed(0)
    model = binary(lambda x: 0.001 * x[:, 0] + torch.randn(len(x)) - 0.9)  # wrong on 18% of draws, whatever the image
    result = fwcore.attack(model, random_images(300, 1, 1, 1), 0, eps=0.1)
    assert result.accuracy > 0.98


def test_memory_is_flat_over_calls(cnn, digits):
    def live_tensors():
        for _ in range(3):
            fwcore.attack(cnn, digits[0][:2], digits[1][:2], method="afw", eps=4, steps=3, trace=True)
        gc.collect()
        return sum(type(thing) in (torch.Tensor, nn.Parameter) for thing in gc.get_objects())

    assert live_tensors() == live_tensors()


def test_threads_may_share_a_model(cnn, digits):
    images, labels = digits[0][:4], digits[1][:4]
    shared = fwcore.prepare(cnn, images)

    def run(seed):
        return fwcore.attack(shared, images, labels, method="pgd", norm="l2", eps=1, steps=5, seed=seed).adversarial

    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.allclose, pool.map(run, range(4)), map(run, range(4))))
