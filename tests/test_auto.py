import pytest
import torch
from toys import MNIST_EPS, ORDERS, Function, binary, linear_survivors, random_images, row, smooth_network

import fwcore
from benchmarks import peers


@pytest.mark.parametrize("box", [True, False])
@pytest.mark.parametrize("norm", ORDERS)
def test_ten_steps_give_a_linear_models_exact_robust_accuracy(logreg, digits, norm, box):
    options = {"norm": norm, "eps": MNIST_EPS[norm] / 3, "steps": 10, "box": box}
    survived = fwcore.attack(logreg, *digits, method="auto", **options).prediction == digits[1]
    assert 0 < survived.sum() < 180
    assert survived.sum() == round(200 * fwcore.sweep(logreg, *digits, methods="auto", **options).exact().accuracy[0])
    assert not box or torch.equal(survived, linear_survivors(logreg, *digits, norm, options["eps"]))


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 40])
@pytest.mark.parametrize("norm", ORDERS)
def test_it_keeps_to_its_budgets_although_it_explores_beyond_eps(cnn, digits, norm, steps):
    images, labels, eps = digits[0][:20], digits[1][:20], MNIST_EPS[norm]
    result = fwcore.attack(cnn, images, labels, method="auto", norm=norm, eps=eps, steps=steps, trace=True)
    assert result.gradient_calls.max() == steps
    assert 0.9 * eps < result.norm(norm).max() <= eps * (1 + 1e-5)
    assert 0 <= result.adversarial.min() <= result.adversarial.max() <= 1
    sizes = (result.trace.iterate - images).flatten(2).norm(ORDERS[norm], 2)
    assert steps < 40 or sizes.max() > 1.02 * eps
    assert (sizes.gather(0, result.flip_step.clamp_min(0)[None]) <= eps * (1 + 1e-5)).all()


def test_the_gradient_calls_that_it_reports_are_those_that_the_model_sees():
    seen, network = [], smooth_network()

    def count(module, inputs, output):
        if output.requires_grad:
            output.register_hook(lambda gradient: seen.append(len(gradient)))

    network.register_forward_hook(count)
    result = fwcore.attack(network, random_images(9, 1, 3, 4), method="auto", norm="l2", eps=0.2, steps=30)
    assert sum(seen) == result.gradient_calls.sum() <= 9 * 30


@pytest.mark.parametrize("norm", ORDERS)
def test_an_image_fares_the_same_alone_and_in_a_sweep(norm):
    model, images = smooth_network(), random_images(16, 1, 3, 4)
    options = {"norm": norm, "eps": {"l1": 0.3, "l2": 0.12, "linf": 0.04}[norm], "steps": 20}
    together = fwcore.attack(model, images, method="auto", early_stop=True, **options)
    alone = [fwcore.attack(model, image[None], method="auto", early_stop=True, **options) for image in images]
    assert [bool(result.success) for result in alone] == together.success.tolist()
    assert torch.allclose(torch.stack([result.logits[0] for result in alone]), together.logits, atol=0.02)
    records = fwcore.sweep(model, images, together.labels, methods=["pgd", "auto"], **options).records()
    assert records[records.method == "auto"].gradient_calls.tolist() == together.gradient_calls.tolist()


def test_it_restarts_from_a_flat_spot():
    model = binary(lambda x: 20 * (x - 0.51).relu().sum(1) - 1)
    options = {"norm": "linf", "eps": 0.1, "steps": 20}
    assert not fwcore.attack(model, row(0.5, 0.5, 0.5), 0, method="fw", **options).success
    assert fwcore.attack(model, row(0.5, 0.5, 0.5), 0, method="auto", **options).success


def test_a_model_that_is_linear_for_one_rival_only_is_not_taken_for_linear():
    def logits(x):
        first, second = (x - 0.5).unbind(1)
        return torch.stack(
            [0 * first, first - 0.5, second - 1 + 30 * (second - 0.05).relu() - 60 * (second - 0.12).relu()], 1
        )

    assert fwcore.attack(Function(logits), row(0.5, 0.5), 0, method="auto", norm="linf", eps=0.2).success


def test_it_reaches_a_target(cnn, digits):
    images, labels = digits[0][:20], digits[1][:20]
    result = fwcore.attack(cnn, images, labels, target=(labels + 3) % 10, method="auto", norm="l2", eps=4)
    assert (cnn(result.adversarial).argmax(1) == (labels + 3) % 10).float().mean() >= 0.95


@pytest.mark.parametrize(("norm", "eps"), [("l1", 10), ("l2", 2.5), ("linf", 0.34)])
def test_half_the_gradients_match_apgd_on_a_robust_model(digits, norm, eps):
    model, (images, labels) = fwcore.load_model("mnist-cnn-robust"), digits
    theirs = peers.accuracy(model, peers.apgd(model, images, labels, norm, eps), labels)
    assert 0.15 < theirs < 0.92
    # Chance alone moves a few of 200 images; the strength benchmark holds 1,000 to half a point.
    assert fwcore.attack(model, images, labels, method="auto", norm=norm, eps=eps, steps=50).accuracy <= theirs + 0.02


def test_it_has_nothing_to_tune(logreg, digits):
    with pytest.raises(fwcore.FwcoreError, match="step_size does not apply to auto"):
        fwcore.attack(logreg, *digits, method="auto", eps=1, step_size=0.1)
