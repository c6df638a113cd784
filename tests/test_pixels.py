import io
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from toys import binary, random_images

import fwcore
from fwcore import StepKind
from fwcore.cli.main import main
from fwcore.data.image_files import png, to_bytes
from fwcore.evaluation.lessons import Playground, decision_slice, fgsm_example, pgd_example
from fwcore.evaluation.pixels import changed_values
from fwcore.figures import takeaways
from fwcore.models.pipelines import Pipeline


@pytest.mark.parametrize("unit", ["value", "pixel"])
def test_a_linear_models_fewest_pixels_are_found_exactly(unit):
    weights = torch.randn(3 * 36, generator=torch.Generator().manual_seed(0))
    images = (random_images(12, 3, 6, 6) * 255).round() / 255
    model, flat = binary(lambda x: x @ weights - 16), images.flatten(1)
    result = fwcore.fewest_pixels(model, images, 0, steps=40, unit=unit)

    gains = weights.abs() * torch.where(weights > 0, 1 - flat, flat)
    gains = gains if unit == "value" else gains.view(12, 3, 36).sum(1)
    fewest = 1 + (gains.sort(descending=True).values.cumsum(1) < (16 - flat @ weights)[:, None]).sum(1)
    assert torch.equal(result.nnz if unit == "value" else result.changed_pixels, fewest)
    assert torch.equal(to_bytes(result.adversarial) / 255, result.adversarial)
    assert (model(result.adversarial).argmax(1) == 1).all()
    assert (result.gradient_calls <= 40).all()
    assert (result.forward_calls > 2 * result.gradient_calls).all()
    for scale, flips in ((1.001, True), (0.97, False)):
        for image, radius in zip(images, result.l1_radius, strict=True):
            assert fwcore.attack(model, image[None], 0, eps=scale * radius, steps=1).success.item() == flips


def test_the_table_says_when_each_value_was_chosen_and_what_depends_on_it():
    model = binary(lambda x: x @ torch.tensor([0.0, 3.0, 0.1, -2.0]) - 2.5)
    image = torch.tensor([51, 102, 51, 204]).view(1, 1, 2, 2) / 255
    result = fwcore.fewest_pixels(model, image, 0, steps=10, trace=True)
    pixels = to_bytes(result.adversarial[0])
    pixels[0, 0, 0] = 9
    table = changed_values(fwcore.prepare(model, image), result, pixels).fillna(-1)
    assert table.drop(columns="margin_lost").to_numpy().tolist() == [
        [0, 1, 0, 102, 255, 1, True],
        [1, 1, 0, 204, 0, 2, True],
        [0, 0, 0, 51, 9, -1, False],
    ]
    assert table.margin_lost.tolist() == pytest.approx([1.8, 1.6, 0], abs=1e-5)


@pytest.mark.parametrize("method", ["afw", "pfw"])
def test_the_trace_follows_each_atoms_weight(cnn, digits, method):
    trace = fwcore.attack(cnn, digits[0][:3], digits[1][:3], method=method, eps=6, steps=12, trace=True).trace
    assert torch.allclose(trace.atom_weights.sum(2), torch.ones(13, 3))
    assert torch.equal((trace.atom_weights > 0).sum(2), trace.active_set_size)
    assert not trace.atom_weights[:, 0].triu(1).any()  # no atom has weight before its step
    assert trace.gradient_calls[:, 0].tolist() == list(range(13))
    assert (trace.seconds.diff(dim=0) >= 0).all()


@pytest.mark.parametrize(
    ("name", "upload", "options"),
    [
        (
            "mnist-cnn",
            False,
            {"method": "pgd", "norm": "linf", "eps": 40 / 255, "seed": 4, "restarts": 2, "target": 3, "box": False},
        ),
        ("mnist-cnn@2+mnist-logreg/bits:4", True, {"method": "afw", "eps": 9.0, "step_rule": "adaptive"}),
        ("mnist-logreg/noise:0.02", False, {"method": "cw", "steps": 20, "confidence": 2, "eot": 2}),
        ("mnist-logreg", True, {"method": "pixels", "unit": "pixel", "steps": 10}),
    ],
)
def test_the_snippet_and_the_command_give_the_same_result(name, upload, options, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, index = digits[0][5:6], None if upload else 5
    (tmp_path / takeaways.UPLOAD_NAME).write_bytes(png(to_bytes(image[0])))
    result = fwcore.attack(fwcore.load_model(name), image, None if upload else digits[1][5], trace=True, **options)
    assert result.nnz > 0
    scope = {}
    exec(takeaways.python_snippet(Pipeline.parse(name), index, result), scope)
    assert torch.equal(scope["result"].adversarial, result.adversarial)
    assert main(shlex.split(takeaways.command_line(Pipeline.parse(name), index, result))[1:]) == 0
    assert np.array_equal(np.load("attack/arrays.npz")["adversarial"], result.adversarial[0])

    gif = Image.open(io.BytesIO(takeaways.animation(result)))
    gif.seek(gif.n_frames - 1)
    last = np.asarray(gif.convert("L"))[::9, : 28 * 9 : 9]
    assert np.abs(last - 255 * result.adversarial[0, 0].clamp(0, 1).numpy()).max() <= 1
    assert takeaways.attack_figure(result, to_bytes(image[0]), "1", "7").startswith(b"%PDF")


def test_away_steps_cure_the_playgrounds_zig_zag():
    world = Playground((0.45, 0.45), (0.85, 0.8), "l1", 0.45)
    plain, away = world.steps("fw"), world.steps("afw")
    assert len({tuple(step.aim.tolist()) for step in plain}) == 2
    assert StepKind.DROP in [step.kind for step in away]
    assert plain[-1].point.sum() < 1.345
    assert away[-1].point.sum() == pytest.approx(1.35)
    for step in plain[:-1]:
        assert torch.allclose(step.following, step.point + step.size * (step.aim - step.point), atol=1e-6)
    for step in world.steps("bim")[:-1]:
        outside = float((step.aim - 0.45).abs().sum()) > 0.4501
        assert outside != torch.allclose(step.following, step.aim, atol=1e-6)


def test_the_worked_examples():
    assert fgsm_example([0.2, 0.5, 0.9, 0.1], [-2, 0.3, 0, 5], 0.05) == pytest.approx([0.15, 0.55, 0.9, 0.15])
    steps = pgd_example([0.5, 0.5], [[1, 1], [1, -1]], 0.1, 0.08)
    assert np.allclose(steps, [[[0.58, 0.58], [0.58, 0.58]], [[0.66, 0.5], [0.6, 0.5]]])


def test_the_slice_passes_through_the_original_and_the_adversarial_image(cnn, digits):
    result = fwcore.attack(cnn, digits[0][:1], digits[1][:1], norm="l2", eps=2.5)
    plane = decision_slice(fwcore.prepare(cnn, digits[0]), result, lambda: None)
    middle = plane.predictions[plane.across.abs().argmin()]
    assert middle[plane.along.abs().argmin()] == 7 != middle[(plane.along - 1).abs().argmin()] == result.prediction


def test_eps_counts_values_in_either_unit_and_says_so():
    model = binary(lambda x: x[:, ::16].sum(1) - 2.5)  # all three channels of one pixel
    table = fwcore.sweep(model, torch.zeros(1, 3, 4, 4), 0, methods="pixels", eps=[1, 3], unit="pixel").table()
    assert table.success_rate.tolist() == [0, 1]
    assert "fewest pixels, though ε counts values" in table.threat_model[0]
