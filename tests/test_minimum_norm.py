import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import ORDERS, best_gain, binary, random_images, row, smooth_network

import fwcore
from benchmarks.trades import checkpoint, trades_network
from fwcore import FwcoreError, StopReason
from fwcore.geometry.halfspace import shortest_step
from fwcore.geometry.norms import shrink

ATTACKS = [
    ("cw", "l2"),
    ("cw", "linf"),
    ("cw", "l0"),
    ("deepfool", "l2"),
    ("deepfool", "linf"),
    ("deepfool", "l1"),
    ("ead", "l1"),
]
every_attack = pytest.mark.parametrize(("method", "norm"), ATTACKS)


def least_eps(normal, image, norm, gain):
    """The smallest ball whose best point gains `gain`, by bisection on the textbook oracle."""
    low, high = 0.0, {"l1": 100.0, "l2": 10.0, "linf": 1.0}[norm]
    for _ in range(18):
        middle = (low + high) / 2
        low, high = (middle, high) if best_gain(normal, image, norm, middle) < gain else (low, middle)
    return high


def exact_distances(logreg, images, labels, norm):
    weight, bias = (tensor.double().numpy() for tensor in logreg.parameters())
    distances = []
    for image, label in zip(images.flatten(1).double().numpy(), labels.tolist(), strict=True):
        logits = weight @ image + bias
        rivals = (rival for rival in range(10) if rival != label)
        distances.append(
            min(least_eps(weight[r] - weight[label], image, norm, logits[label] - logits[r]) for r in rivals)
        )
    return torch.tensor(distances)


def test_worked_example_shrinkage():
    assert (0.50 + shrink(torch.tensor(0.57) - 0.50, 0.03)).item() == pytest.approx(0.54, abs=1e-7)
    assert shrink(torch.tensor([0.02, -0.07]), 0.03).tolist() == pytest.approx([0, -0.04])


@pytest.mark.parametrize("norm", ORDERS)
@given(st.integers(0, 2**32), st.floats(0.05, 0.95))
def test_the_shortest_step_across_a_plane_is_the_shortest(norm, seed, share):
    generator = np.random.default_rng(seed)
    image, normal = generator.uniform(0, 1, 8), generator.normal(size=8)
    gain = share * best_gain(normal, image, "linf", 1)
    normals, images, gains = (torch.tensor(np.array([value]), dtype=torch.float32) for value in (normal, image, gain))
    step = shortest_step(normals, gains, -images, 1 - images, norm)[0].double().numpy()
    assert normal @ step == pytest.approx(gain, rel=1e-4)
    assert np.linalg.norm(step, ORDERS[norm]) == pytest.approx(least_eps(normal, image, norm, gain), abs=1e-3)
    assert ((image + step > -1e-6) & (image + step < 1 + 1e-6)).all()


@pytest.mark.parametrize(("method", "norm"), [attack for attack in ATTACKS if attack[1] != "l0"])
def test_on_a_linear_model_each_lands_within_3_percent_of_the_exact_distance(logreg, digits, method, norm):
    options = {"beta": 100} if method == "ead" else {}  # the elastic net is ℓ1 only for a large β
    result = fwcore.attack(logreg, digits[0][:25], digits[1][:25], method=method, norm=norm, **options)
    right = ~result.clean_error
    assert torch.equal(result.success, right)
    ratios = result.norm(norm)[right] / exact_distances(logreg, result.original[right], result.labels[right], norm)
    assert 0.995 <= ratios.min() <= ratios.max() <= 1.03


def test_l0_finds_the_fewest_values_of_a_linear_model():
    weights, images = torch.randn(64, generator=torch.Generator().manual_seed(0)), random_images(20, 1, 8, 8)
    result = fwcore.attack(binary(lambda x: x @ weights - 12), images, 0, method="cw", norm="l0")
    flat = images.flatten(1)
    gains = (weights.abs() * torch.where(weights > 0, 1 - flat, flat)).sort(descending=True).values.cumsum(1)
    fewest = 1 + (gains < (12 - flat @ weights)[:, None]).sum(1)
    assert result.success.all()
    assert (result.nnz >= fewest).all()
    assert result.nnz.float().mean() <= 1.15 * fewest.float().mean()


@every_attack
def test_flips_are_real_in_the_box_within_budget_and_survive_saving(cnn, digits, method, norm):
    images, labels = digits[0][:6], digits[1][:6]
    result = fwcore.attack(cnn, images, labels, method=method, norm=norm, steps=60, trace=True)
    assert result.success.all()
    assert (cnn(result.adversarial).argmax(1) != labels).all()
    assert 0 <= result.trace.iterate.min() <= result.trace.iterate.max() <= 1
    assert result.trace.gap.isnan().all()
    assert method == "deepfool" or result.gradient_calls.tolist() == [60] * 6
    saved = fwcore.round_to_8bit(cnn, result)
    assert (cnn(saved.pixels / 255).argmax(1) != labels).all()
    assert saved.stretch.median() <= 1.1

    cap = float(result.norm(norm).median()) * 1.001
    capped = fwcore.attack(cnn, images, labels, method=method, norm=norm, steps=60, eps=cap)
    assert torch.equal(capped.success, result.norm(norm) <= cap)
    assert torch.equal(capped.adversarial[~capped.success], images[~capped.success])


@every_attack
def test_targets_and_confidence(logreg, digits, method, norm):
    images, labels = digits[0][:8], digits[1][:8]
    target = (labels + 4) % 10
    result = fwcore.attack(logreg, images, labels, method=method, norm=norm, target=target, confidence=2)
    top = logreg(result.adversarial).topk(2)
    assert torch.equal(top.indices[:, 0], target)
    assert (top.values[:, 0] - top.values[:, 1] >= 2).all()


@every_attack
def test_results_do_not_depend_on_the_batch(method, norm):
    model, images = smooth_network(), random_images(5, 1, 3, 4)
    together = fwcore.attack(model, images, method=method, norm=norm, steps=25)
    alone = torch.cat(
        [fwcore.attack(model, image[None], method=method, norm=norm, steps=25).adversarial for image in images]
    )
    assert torch.allclose(together.adversarial, alone, atol=1e-3)


@every_attack
def test_no_gradient_is_reported_and_any_scale_works(method, norm):
    flat = fwcore.attack(binary(lambda x: x.round().sum(1) - 9), row(0.3, 0.6), 0, method=method, norm=norm)
    assert (flat.stop_reason.item(), flat.success.item(), flat.nnz.item()) == (StopReason.ZERO_GRADIENT, False, 0)
    for scale in (1e-12, 1e4):
        model = binary(lambda x, scale=scale: scale * (x[:, 0] - 0.7))
        result = fwcore.attack(model, row(0.5, 0.5), 0, method=method, norm=norm)
        assert result.success.item()
        assert result.norm(norm).item() == pytest.approx(1 if norm == "l0" else 0.2, rel=0.03)


def test_eads_rules_each_win_on_their_own_measure(cnn, digits):
    by_l1, by_en = (
        fwcore.attack(cnn, digits[0][:10], digits[1][:10], method="ead", steps=60, rule=r, beta=0.1)
        for r in ("l1", "en")
    )
    assert (by_l1.norm("l1") <= by_en.norm("l1") + 1e-5).all()
    assert (
        0.1 * by_en.norm("l1") + by_en.norm("l2") ** 2 <= 0.1 * by_l1.norm("l1") + by_l1.norm("l2") ** 2 + 1e-5
    ).all()
    assert not torch.equal(by_l1.adversarial, by_en.adversarial)


def test_deepfool_on_a_thousand_classes_takes_few_gradients():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 1000)).eval()
    result = fwcore.attack(model, random_images(20, 3, 8, 8), method="deepfool")
    assert result.success.all()
    assert result.gradient_calls.max() <= 20


@pytest.mark.parametrize(
    ("method", "norm", "most"), [("cw", "l2", 2.5), ("cw", "linf", 0.45), ("ead", "l1", 12), ("deepfool", "l2", 7)]
)
@pytest.mark.skipif(not checkpoint().exists() and not os.environ.get("CI"), reason="no TRADES checkpoint")
def test_the_trades_network_is_broken_in_spite_of_its_flat_gradients(digits, method, norm, most):
    result = fwcore.attack(trades_network(), digits[0][:12], digits[1][:12], method=method, norm=norm, steps=100)
    assert result.success.all()
    assert result.norm(norm).median() <= most


@pytest.mark.parametrize(("method", "norm", "budgets"), [("deepfool", "l2", [0.2, 0.5, 1]), ("cw", "l0", [1, 3, 8])])
def test_one_run_gives_a_sweeps_whole_curve(logreg, digits, method, norm, budgets):
    alone = fwcore.attack(logreg, *digits, method=method, norm=norm, steps=40)
    table = fwcore.sweep(logreg, *digits, methods=method, norm=norm, eps=budgets, steps=40).table()
    left = [
        (~alone.clean_error & ~(alone.success & (alone.norm(norm) <= eps))).float().mean().item() for eps in budgets
    ]
    assert table.accuracy.tolist() == pytest.approx(left)
    assert left[0] > left[1] > left[2]
    assert table.gradient_calls.tolist() == pytest.approx([alone.gradient_calls.float().mean().item(), 0, 0])


def test_a_sweep_mixes_both_families(logreg, digits):
    result = fwcore.sweep(logreg, *digits, methods=["deepfool", "fw"], norm="l2", eps=[0.3, 0.8])
    table = result.table().set_index("method")
    assert table.steps.tolist() == [50, 50, 20, 20]
    assert table.accuracy["deepfool"].tolist() == pytest.approx(result.exact().accuracy.tolist(), abs=0.016)


@pytest.mark.parametrize(
    "options",
    [{"method": "cw", "norm": "l1"}, {"method": "fw", "norm": "l0", "eps": 3}, {"method": "ead", "loss": "ce"}],
)
def test_settings_that_do_not_fit_are_refused(logreg, digits, options):
    with pytest.raises(FwcoreError, match=r"works in|does not apply"):
        fwcore.attack(logreg, *digits, **options)
