import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from toys import (
    BOUNDED_METHODS,
    MNIST_EPS,
    ORDERS,
    best_gain,
    binary,
    linear_survivors,
    random_images,
    row,
    smooth_network,
)

import fwcore
from fwcore import StepKind, StopReason
from fwcore.attacks.objective import Objective
from fwcore.attacks.search import Search
from fwcore.attacks.settings import Settings
from fwcore.geometry import FEASIBLE_SETS

TOY_EPS = {"l1": 0.8, "l2": 0.5, "linf": 0.3}


def test_worked_example_fgsm():
    model = binary(lambda x: x @ torch.tensor([-2.0, 0.3, 0.0, 5.0]) - 1)
    result = fwcore.attack(model, row(0.2, 0.5, 0.9, 0.1), 0, method="fgsm", norm="linf", eps=0.05)
    assert result.adversarial.flatten().tolist() == pytest.approx([0.15, 0.55, 0.90, 0.15], abs=1e-7)
    assert result.gradient_calls.tolist() == [1]


def test_worked_example_pgd():
    model = binary(lambda x: x[:, 0] - (x[:, 1] - 0.55) ** 2 - 5)  # gradient signs (1, 1), then (1, -1)
    options = {"norm": "linf", "eps": 0.1, "steps": 2, "step_size": 0.08, "random_start": False, "trace": True}
    result = fwcore.attack(model, row(0.5, 0.5), 0, method="pgd", **options)
    assert result.trace.iterate.flatten().tolist() == pytest.approx([0.5, 0.5, 0.58, 0.58, 0.6, 0.5], abs=1e-7)
    assert result.adversarial.flatten().tolist() == pytest.approx([0.6, 0.5], abs=1e-7)


def reference_iterates(model, image, label, method, norm, eps, steps):
    """The paper's sections 2 and 3 for one image, with a dictionary for the active set."""
    region = FEASIBLE_SETS[norm](image.view(1, -1), eps)
    delta = momentum = torch.zeros(image.numel(), dtype=torch.float64)
    weights = {tuple(delta.tolist()): 1.0}
    for k in range(steps):
        point = (image + delta.float().view_as(image))[None].requires_grad_()
        gradient = torch.autograd.grad(F.cross_entropy(model(point).double(), label[None]), point)[0].flatten().double()
        momentum = 0.9 * momentum + 0.1 * gradient
        vertex = region.oracle((momentum if method == "fwm" else gradient)[None].float())[0].double()
        best = tuple(vertex.tolist())
        worst = min(weights, key=lambda atom: float(gradient @ torch.tensor(atom).double()))
        gamma = 2 / (k + 2)
        if method == "pfw":
            gamma = min(gamma, weights[worst])
            weights[worst] -= gamma
            weights[best] = weights.get(best, 0) + gamma
        elif method == "afw" and gradient @ (delta - torch.tensor(worst)) > gradient @ (vertex - delta) + 1e-9:
            gamma = min(gamma, weights[worst] / (1 - weights[worst]))
            weights = {atom: (1 + gamma) * weight for atom, weight in weights.items()}
            weights[worst] -= gamma
        else:
            weights = {atom: (1 - gamma) * weight for atom, weight in weights.items()}
            weights[best] = weights.get(best, 0) + gamma
        weights = {atom: weight for atom, weight in weights.items() if weight > 1e-9}
        delta = sum(weight * torch.tensor(atom).double() for atom, weight in weights.items())
        yield delta.float(), len(weights)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("method", ["fw", "fwm", "afw", "pfw"])
def test_batched_frank_wolfe_equals_a_one_image_reference(method, norm):
    model, images = smooth_network(), random_images(12, 1, 3, 4)
    result = fwcore.attack(model, images, method=method, norm=norm, eps=TOY_EPS[norm], steps=10, trace=True)
    for index, (image, label) in enumerate(zip(images, result.labels, strict=True)):
        taken = int((result.trace.step_kind[:, index] != StepKind.NONE).sum())
        reference = reference_iterates(model, image, label, method, norm, TOY_EPS[norm], taken)
        for step, (delta, atoms) in enumerate(reference, 1):
            assert torch.allclose((result.trace.iterate[step, index] - image).flatten(), delta, atol=1e-4)
            assert method in ("fw", "fwm") or result.trace.active_set_size[step, index] == atoms
    if method in ("afw", "pfw") and norm != "l2":
        kinds = set(result.trace.step_kind.flatten().tolist())
        assert {StepKind.DROP, StepKind.AWAY if method == "afw" else StepKind.PAIRWISE} <= kinds


@pytest.mark.parametrize("rule", ["classic", "constant", "sqrt", "adaptive"])
@pytest.mark.parametrize(("method", "norm"), list(itertools.product(["afw", "pfw"], ORDERS)))
def test_active_set_stays_a_convex_combination_of_distinct_atoms(method, norm, rule):
    model, images = smooth_network(), random_images(16, 1, 3, 4)
    settings = Settings.of(method=method, norm=norm, eps=TOY_EPS[norm], steps=30, step_rule=rule, restarts=2)
    objective = Objective(fwcore.prepare(model, images, "cpu"), images, model(images).argmax(1), settings)
    clean = objective.clean(with_gradient=True)
    for now in Search(objective, clean, ~clean.met).run():
        weights, atoms = now.method.active.weights, now.method.active.atoms
        assert (weights >= 0).all()
        assert torch.allclose(weights.sum(1), torch.ones(len(weights)))
        assert torch.allclose((weights[..., None] * atoms).sum(1), now.move.delta, atol=1e-6)
        for own_weights, own_atoms in zip(weights, atoms, strict=True):
            assert (torch.pdist(own_atoms[own_weights > 0]) > 0).all()


@pytest.mark.parametrize(
    ("rule", "sizes"),
    [("classic", [1, 2 / 3, 2 / 4, 2 / 5]), ("constant", [0.2] * 4), ("sqrt", [1, 2**-0.5, 3**-0.5, 0.5])],
)
def test_step_rules(rule, sizes):
    model = binary(lambda x: -((x - 0.537) ** 2).sum(1) - 1)
    result = fwcore.attack(model, row(0.5, 0.4), 0, norm="l2", eps=0.3, steps=4, step_rule=rule, trace=True)
    assert result.trace.step_size[1:, 0].tolist() == pytest.approx(sizes)


def test_the_adaptive_rule_closes_in_on_an_inner_optimum_where_a_constant_one_bounces():
    model = binary(lambda x: -1000 * ((x - 0.537) ** 2).sum(1) - 0.1)
    errors = {}
    for rule in ("constant", "adaptive"):
        result = fwcore.attack(model, row(0.5, 0.4, 0.6), 0, norm="l2", eps=0.4, steps=40, step_rule=rule)
        errors[rule] = (result.adversarial - 0.537).norm()
    assert errors["adaptive"] < min(1e-3, errors["constant"] / 3)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("method", BOUNDED_METHODS)
def test_every_method_nears_a_binary_linear_models_optimum(method, norm):
    weights, images = torch.randn(100, generator=torch.Generator().manual_seed(1)), random_images(4, 1, 10, 10)
    eps = TOY_EPS[norm] * 2
    result = fwcore.attack(binary(lambda x: x @ weights - 100), images, 0, method=method, norm=norm, eps=eps, steps=60)
    for image, delta in zip(images.flatten(1), result.delta.flatten(1), strict=True):
        best = best_gain(weights.numpy(), image.numpy(), norm, eps)
        slack = 0.05 if method in ("bim", "pgd", "mifgsm") else 1e-5
        assert best * (1 - slack) <= delta @ weights <= best * (1 + 1e-5)


@pytest.mark.parametrize("norm", ORDERS)
def test_targeting_every_class_reaches_the_exact_robust_accuracy(logreg, digits, norm):
    images, labels = digits[0][:60], digits[1][:60]
    options = {"norm": norm, "eps": MNIST_EPS[norm] / 3, "loss": "margin", "steps": 30}
    survived = fwcore.attack(logreg, images, labels, **options).prediction == labels
    exact = linear_survivors(logreg, images, labels, norm, options["eps"])
    assert not (exact & ~survived).any()
    for target in range(10):
        survived &= fwcore.attack(logreg, images, labels, target=target, **options).prediction == labels
    assert 0 < exact.sum() <= survived.sum() <= exact.sum() + 2


@pytest.mark.parametrize("loss", ["ce", "margin"])
@pytest.mark.parametrize("method", ["fw", "afw", "pgd", "mifgsm"])
def test_targeted_attacks_reach_their_target(logreg, digits, method, loss):
    images, labels = digits[0][:30], digits[1][:30]
    target = (labels + 3) % 10
    result = fwcore.attack(logreg, images, labels, target=target, method=method, loss=loss, norm="linf", eps=0.3)
    assert torch.equal(result.success, logreg(result.adversarial).argmax(1) == target)
    assert result.success.float().mean() > 0.9


@pytest.mark.parametrize("method", ["fw", "fwm", "pgd"])
def test_the_trace_holds_the_true_loss_gap_and_probabilities(method):
    model, image = smooth_network(), random_images(1, 1, 3, 4, seed=3)
    result = fwcore.attack(model, image, method=method, norm="l2", eps=0.6, steps=6, trace=True)
    trace = result.trace
    assert len(trace) == 7
    for step, iterate in enumerate(trace.iterate[:-1]):
        iterate = iterate.clone().requires_grad_()
        loss = F.cross_entropy(model(iterate), result.labels)
        gradient = torch.autograd.grad(loss, iterate)[0].flatten().numpy()
        delta = (iterate.detach() - image).flatten().numpy()
        gap = best_gain(gradient, image.flatten().numpy(), "l2", 0.6) - gradient @ delta
        assert [trace.loss[step, 0], trace.gap[step, 0]] == pytest.approx([loss.item(), gap], abs=1e-4)
        assert torch.allclose(trace.probabilities[step], model(iterate).softmax(1), atol=1e-6)
        assert trace.nnz[step, 0] == np.count_nonzero(delta)
    assert torch.equal(result.adversarial, trace.iterate[result.best_step[0]])


def test_frank_wolfe_stops_when_the_gap_closes():
    result = fwcore.attack(binary(lambda x: x.sum(1) - 9), row(0.5, 0.2), 0, norm="linf", eps=0.1, steps=50)
    assert (result.stop_reason.item(), result.gradient_calls.item()) == (StopReason.GAP, 2)


def test_a_settled_loss_stops_after_five_idle_steps():
    options = {"method": "bim", "norm": "linf", "eps": 0.1, "step_size": 0.05, "steps": 50, "loss_tolerance": 1e-4}
    result = fwcore.attack(binary(lambda x: x.sum(1) - 9), row(0.5, 0.2), 0, **options)
    assert (result.stop_reason.item(), result.gradient_calls.item()) == (StopReason.SETTLED, 8)


def test_early_stop_ends_at_the_first_flip():
    options = {"method": "bim", "norm": "linf", "eps": 0.5, "step_size": 0.1, "early_stop": True}
    result = fwcore.attack(binary(lambda x: x[:, 0] - 0.45), row(0.2), 0, **options)
    assert (result.flip_step.item(), result.stop_reason.item()) == (3, StopReason.FLIPPED)
    assert result.adversarial.item() == pytest.approx(0.5)


def test_restarts_keep_the_best_and_seeds_repeat():
    model, images = smooth_network(), random_images(30, 1, 3, 4)

    def run(**options):
        return fwcore.attack(model, images, method="pgd", norm="linf", eps=0.1, steps=2, loss="margin", **options)

    def margins(result):
        own = result.logits.gather(1, result.labels[:, None])[:, 0]
        return result.logits.scatter(1, result.labels[:, None], -torch.inf).amax(1) - own

    gain = margins(run(restarts=5, trace=True)) - margins(run())
    assert gain.min() > -1e-6
    assert gain.max() > 1e-3
    assert run(restarts=5).gradient_calls.tolist() == [10] * 30
    assert torch.equal(run(seed=1).adversarial, run(seed=1).adversarial)
    assert not torch.equal(run(seed=1).adversarial, run(seed=2).adversarial)


def test_the_plain_ball_may_leave_the_box():
    result = fwcore.attack(binary(lambda x: x[:, 0] - 9), row(0.5, 0.5), 0, eps=2.0, box=False)
    assert result.adversarial.flatten().tolist() == [2.5, 0.5]
