import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from toys import ORDERS

from fwcore.geometry import FEASIBLE_SETS
from fwcore.geometry.ranking import largest
from fwcore.geometry.rounding import round_within_budget

every_norm = pytest.mark.parametrize("norm", ORDERS)


@st.composite
def cases(draw):
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.integers(1, 12))
    image = generator.uniform(-0.2, 1.2, size).clip(0, 1).astype(np.float32)  # some pixels on the walls
    vector = (generator.normal(size=size) * (generator.random(size) > 0.15)).astype(np.float32)
    if draw(st.booleans()):
        vector = vector.round()  # ties
    return image, vector, draw(st.sampled_from([0.01, 0.3, 1.0, 2.5, 20.0])), draw(st.booleans())


def solve(cost, slope, image, norm, eps, box):
    """Minimise by SLSQP, with δ split into its positive and negative parts."""
    size = len(image)
    rooms = np.concatenate([1 - image, image]) if box else np.full(2 * size, eps)
    bounds = [(0, min(float(room), eps)) for room in rooms]
    constraints = {
        "l1": {"type": "ineq", "fun": lambda z: eps - z.sum(), "jac": lambda z: -np.ones_like(z)},
        "l2": {"type": "ineq", "fun": lambda z: eps - z @ z / eps, "jac": lambda z: -2 * z / eps},
        "linf": (),
    }[norm]

    def joined(z):
        return z[:size] - z[size:]

    found = minimize(
        lambda z: cost(joined(z)),
        np.zeros(2 * size),
        jac=lambda z: np.concatenate([slope(joined(z)), -slope(joined(z))]),
        method="SLSQP",
        bounds=bounds,
        constraints=constraints,
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return joined(found.x)


def ours(operation, image, vector, norm, eps, box):
    region = FEASIBLE_SETS[norm](torch.tensor(image)[None], eps, box)
    answer = getattr(region, operation)(torch.tensor(vector)[None])[0].double().numpy()
    assert np.linalg.norm(answer, ORDERS[norm]) <= eps * (1 + 1e-5)
    assert not box or ((image + answer >= -1e-7) & (image + answer <= 1 + 1e-7)).all()
    return answer


@every_norm
@given(cases())
def test_oracle_agrees_with_scipy(norm, case):
    image, gradient, eps, box = case
    exact = gradient.astype(float)
    theirs = solve(lambda delta: -exact @ delta, lambda delta: -exact, image, norm, eps, box)
    vertex = ours("oracle", image, gradient, norm, eps, box)
    assert gradient @ vertex == pytest.approx(gradient @ theirs, rel=1e-4, abs=1e-5)
    assert not vertex[gradient == 0].any()


@every_norm
@given(cases())
def test_projection_agrees_with_scipy(norm, case):
    image, point, eps, box = case
    theirs = solve(
        lambda delta: (delta - point) @ (delta - point) / 2, lambda delta: delta - point, image, norm, eps, box
    )
    assert ours("project", image, point, norm, eps, box) == pytest.approx(theirs, abs=2e-4)


def test_l1_oracle_looks_past_many_values_with_little_room():
    generator = np.random.default_rng(0)
    image = generator.uniform(0.99, 1, 3072).astype(np.float32)
    gradient = generator.uniform(0, 1, 3072).astype(np.float32)
    bounds = np.stack([np.zeros(3072), 1 - image], 1)
    best = -linprog(-gradient, A_ub=np.ones((1, 3072)), b_ub=[3.0], bounds=bounds).fun
    assert gradient @ ours("oracle", image, gradient, "l1", 3.0, True) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(("norm", "expected"), [("linf", [2, -2, 0]), ("l2", [1.2, -1.6, 0]), ("l1", [0, -2, 0])])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e18])
def test_plain_ball_oracles_are_the_papers_table_1_at_any_scale(norm, expected, scale):
    vertex = FEASIBLE_SETS[norm](torch.zeros(1, 3), 2.0, box=False).oracle(scale * torch.tensor([[3.0, -4.0, 0.0]]))
    assert vertex[0].tolist() == pytest.approx(expected)


@every_norm
def test_random_points_fill_the_ball_evenly(norm):
    generators = [np.random.default_rng(seed) for seed in range(2000)]
    points = FEASIBLE_SETS[norm](torch.zeros(2000, 2), 1.0, box=False).random_point(generators)
    radii = points.norm(ORDERS[norm], dim=1)
    assert radii.max() <= 1
    assert (radii < 0.5).float().mean() == pytest.approx(0.25, abs=0.03)


@every_norm
@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.4 / 255, 8 / 255, 0.3, 3.0]))
def test_rounding_stays_in_the_budget_and_within_a_level(norm, seed, eps):
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(256, (3, 50), generator=generator)
    delta = FEASIBLE_SETS[norm](pixels / 255, eps).project(torch.randn(3, 50, generator=generator) / 20)
    levels = round_within_budget(pixels / 255, pixels / 255 + delta, ORDERS[norm], eps).double() - pixels
    assert (levels.norm(ORDERS[norm], dim=1) <= eps * 255 + 1e-3).all()
    assert (levels - 255 * delta).abs().max() < 1.001


def test_rounding_keeps_a_whole_number_of_levels():
    original = torch.arange(240)[None] / 255
    assert round_within_budget(original, original + 8 / 255, np.inf, 8 / 255).tolist() == [list(range(8, 248))]


@given(st.integers(0, 2**32), st.integers(1, 300), st.data())
def test_the_largest_values_are_those_of_a_full_sort(seed, size, data):
    count = data.draw(st.integers(1, size))
    kinds = torch.tensor([0.0, -0.0, 1e-42, -1e-42, 0.5, 0.5000001, -3.0, 3e38, torch.inf, -torch.inf])
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(3, size, generator=generator)
    values[1:] = kinds[torch.randint(len(kinds), (2, size), generator=generator)]
    places = largest(values, count)
    assert torch.equal(values.gather(1, places), values.sort(descending=True).values[:, :count])
    assert all(len(set(row)) == count for row in places.tolist())
