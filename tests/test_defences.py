import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from toys import Function, binary, random_images

import fwcore
from benchmarks import peers
from fwcore import FwcoreError
from fwcore.cli.main import main
from fwcore.data.datasets import load_pixels
from fwcore.evaluation.verdict import threat_model_of
from fwcore.models.pipelines import Pipeline
from fwcore.models.weights import read_card
from fwcore.names import METHODS


def transformed(images, *defences):
    return fwcore.defend(nn.Identity(), *defences)(images)


@pytest.mark.parametrize("dataset", ["cifar10", "mnist"])
def test_jpeg_is_the_real_codec(dataset):
    pixels = load_pixels(dataset, 3)[0]
    for image, ours in zip(pixels, transformed(pixels / 255, "jpeg:40"), strict=True):
        file = io.BytesIO()
        Image.fromarray(image.permute(1, 2, 0).squeeze().numpy()).save(file, "JPEG", quality=40)
        assert np.array_equal((ours * 255).round().permute(1, 2, 0).squeeze(), np.asarray(Image.open(file)))


def test_bit_depth_noise_resize_and_their_order():
    ramp = torch.tensor([0.0, 0.1, 0.2, 0.6, 0.9]).view(1, 1, 1, 5)
    assert transformed(ramp, "bits:2").flatten().tolist() == pytest.approx([0, 0, 1 / 3, 2 / 3, 1])
    grey = torch.full((200, 1, 32, 32), 0.5)
    assert (transformed(grey, "noise:0.05") - grey).std() == pytest.approx(0.05, rel=0.02)
    assert transformed(grey, "noise:0.05", "bits:1").unique().tolist() == [0, 1]
    assert len(transformed(grey, "bits:1", "noise:0.05").unique()) > 100
    areas = transformed(2 * grey, "resize:0.5").mean((1, 2, 3))
    assert 0.22 < areas.min() < 0.3 < 0.9 < areas.max() <= 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("defences", [("bits:4",), ("jpeg:90", "noise:0.01")])
def test_bpda_and_eot_work_with_every_attack(logreg, digits, method, defences):
    model, images, labels = fwcore.defend(logreg, *defences), digits[0][:8], digits[1][:8]
    options = {"method": method, "steps": 30, "random_start": False}
    options |= {"confidence": 2} if METHODS[method].minimises_norm else {"norm": "linf", "eps": 0.2}
    naive, adaptive = (fwcore.attack(model, images, labels, adaptive=flag, **options) for flag in (False, True))
    assert naive.accuracy == 1 or method == "auto"  # which tries random points where there is no gradient
    assert adaptive.accuracy <= 1 / 8
    route = "BPDA (a smooth likeness on the way back)" + " and EOT over 8 draws" * (len(defences) == 2)
    assert route in threat_model_of(adaptive)
    assert "naive" in threat_model_of(naive)


def test_eot_finds_the_mean_gradient_that_one_draw_misses():
    def signs_right(**options):
        model = fwcore.defend(binary(lambda x: (x**2).sum(1) - 0.9 * x.sum(1) - 500), "noise:0.1")
        result = fwcore.attack(
            model, torch.full((1, 1, 20, 20), 0.5), 0, method="fgsm", norm="linf", eps=0.1, **options
        )
        return (result.delta > 0).float().mean().item(), result.gradient_calls.item()

    # The gradient is 0.1 + N(0, 0.2²), so the mean of n draws has the right sign with probability Φ(√n / 2).
    assert signs_right(adaptive=False) == (pytest.approx(0.69, abs=0.07), 1)
    assert signs_right(eot=36) == (pytest.approx(1, abs=0.01), 36)


def test_a_random_defence_is_seeded_for_each_image(logreg, digits):
    model, images, labels = fwcore.defend(logreg, "resize", "noise"), digits[0][:4], digits[1][:4]
    state = torch.get_rng_state()

    def run(rows, seed=0):
        return fwcore.attack(
            model, images[rows], labels[rows], method="bim", norm="linf", eps=0.1, steps=2, seed=seed
        ).adversarial

    assert (run(slice(None))[2] == run(slice(2, 3))[0]).float().mean() > 0.99
    assert not torch.equal(run(slice(None)), run(slice(None), seed=1))
    assert torch.equal(torch.get_rng_state(), state)


def test_an_ensemble_weighs_its_members_losses(logreg, cnn, digits):
    images, labels = digits[0][:20], digits[1][:20]
    expected = 0.75 * F.cross_entropy(logreg(images), labels) + 0.25 * F.cross_entropy(cnn(images), labels)
    for model in (
        fwcore.Ensemble([nn.Sequential(logreg, nn.Softmax(1)), cnn], [3, 1]),
        fwcore.load_model("mnist-logreg@3+mnist-cnn"),
    ):
        assert F.nll_loss(model(images), labels).item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_transfer_matrix_keeps_white_box_apart(logreg, cnn, digits):
    images, labels = digits[0][:50], digits[1][:50]
    models = {"linear": logreg, "cnn": cnn, "both": fwcore.load_model("mnist-logreg+mnist-cnn")}
    table = fwcore.transfer_matrix(models, images, labels, eps=0.15, steps=5).set_index(["source", "target"])
    assert table.white_box.tolist() == [True, False, False, False, True, False, True, True, True]
    crafted = fwcore.attack(logreg, images, labels, method="mifgsm", norm="linf", eps=0.15, steps=5)
    both_right = ~crafted.clean_error & (cnn(images).argmax(1) == labels)
    fooled = (cnn(crafted.adversarial).argmax(1) != labels)[both_right].float().mean()
    assert table.success_rate["linear", "cnn"] == pytest.approx(fooled.item())
    assert fooled < 0.5 < table.success_rate["linear", "linear"]


@pytest.mark.parametrize(
    ("defence", "expected"),
    [
        ("", set()),
        ("/jpeg:75", {"zero_gradients", "transfer", "huge_eps"}),
        ("/bits:4", {"zero_gradients", "transfer"}),
        ("/noise:0.02", {"randomness"}),
    ],
)
def test_the_checklist_flags_masking_and_the_adaptive_attack_breaks_it(defence, expected):
    images, labels = fwcore.load_dataset("cifar10", 6 if "noise" in defence else 20)
    model = fwcore.load_model(f"cifar10-resnet20{defence}")
    found = fwcore.diagnose(
        model,
        images,
        labels,
        eps=8 / 255,
        steps=10,
        surrogate=None if defence else fwcore.load_model("cifar10-vgg19-slim"),
    )
    assert len(found.findings) == 9
    assert all(finding.flagged is not None for finding in found.findings)
    assert expected <= set(found.flagged) if defence else not found.flagged
    assert found.adaptive.accuracy <= 0.05


@pytest.mark.parametrize(("norm", "eps"), [("l1", 8), ("l2", 1.5), ("linf", 0.1)])
def test_the_checklist_raises_nothing_on_an_honest_model_in_any_norm(logreg, cnn, digits, norm, eps):
    assert fwcore.diagnose(cnn, digits[0][:40], digits[1][:40], norm=norm, eps=eps, surrogate=logreg).flagged == []


def test_each_remaining_check_fires_on_a_model_built_to_trip_it(logreg, digits):
    def flags(score, steps=10):
        return fwcore.diagnose(binary(score), 0.4 + random_images(40, 1, 4, 4) / 100, 0, eps=0.1, steps=steps).flagged

    def reversed_gradient(x):
        return (2 * x.detach() - x)[:, :4].sum(1) - 1.75

    assert {"random_noise", "score_search", "huge_eps"} <= set(flags(reversed_gradient))
    # Only the gradient at the clean images points the right way.
    assert "one_step" in flags(
        lambda x: x.detach().sum(1) - 7.5 + (x - x.detach()).sum(1) * torch.where(x.std(1) < 0.01, 1, -1)
    )
    # A peak too narrow for long steps to land on.
    assert "more_steps" in flags(lambda x: 0.035 - (x - 0.45).abs().mean(1), steps=2)
    softmax = nn.Sequential(logreg, Function(lambda z: z.softmax(1)))
    assert fwcore.diagnose(softmax, digits[0][:20], digits[1][:20], eps=0.1).flagged == ["probabilities"]


@pytest.mark.parametrize(
    "name",
    [
        "mnist-cnn/blur",
        "mnist-cnn/jpeg:0",
        "mnist-cnn/bits:2.5",
        "mnist-cnn+cifar10-resnet20",
        "mnist-cnn@x",
        "mnist-cnn@-1+mnist-logreg",
    ],
)
def test_bad_pipelines_are_refused(name):
    with pytest.raises(FwcoreError):
        fwcore.load_model(name)


def test_a_pipelines_name_is_spelt_one_way():
    assert Pipeline.parse("mnist-cnn@2.0+mnist-logreg@1/jpeg/bits:3").name == "mnist-cnn@2+mnist-logreg/jpeg:75/bits:3"


@pytest.mark.parametrize("attack", ["--method fw --norm linf --eps 0.1 --steps 2", "--method deepfool --steps 2"])
def test_adversarial_training_with_any_attack_makes_a_model_more_robust(attack, logreg, digits, tmp_path):
    assert (
        main(
            [
                "train",
                "--model",
                "mnist-logreg",
                "--limit",
                "2000",
                "--epochs",
                "6",
                "--out",
                str(tmp_path),
                *attack.split(),
            ]
        )
        == 0
    )
    path = tmp_path / "mnist-logreg.safetensors"
    assert read_card(path)["recipe"]["adversary"]["method"] == attack.split()[1]
    models = (logreg, fwcore.load_model("mnist-logreg", weights=path))
    before, after = (fwcore.sweep(model, *digits, norm="linf", eps=0.1).exact().accuracy[0] for model in models)
    assert after > before + 0.1


@pytest.mark.parametrize(
    ("name", "eps", "count", "least"),
    [("mnist-cnn-robust", 0.3, 200, 0.85), ("cifar10-resnet20-robust", 8 / 255, 40, 0.25)],
)
def test_the_robust_models_withstand_apgd(name, eps, count, least):
    model, (images, labels) = fwcore.load_model(name), fwcore.load_dataset(name.split("-")[0], count)
    assert peers.accuracy(model, peers.apgd(model, images, labels, "linf", eps), labels) >= least


@pytest.mark.parametrize("method", METHODS)
def test_every_attack_can_train_the_robust_recipe(method, tmp_path):
    flags = f"train --model mnist-cnn-robust --method {method} --steps 2 --limit 64 --epochs 1 --out {tmp_path}".split()
    assert main(flags + ([] if METHODS[method].minimises_norm else ["--eps", "2"])) == 0
    assert read_card(tmp_path / "mnist-cnn-robust.safetensors")["accuracy"] > 0.8


def test_on_a_random_model_a_cell_does_not_depend_on_the_other_cells(logreg, digits):
    model, options = fwcore.defend(logreg, "resize"), {"norm": "linf", "eps": 0.03, "adaptive": False}
    alone, shared = (
        fwcore.sweep(model, digits[0][:40], digits[1][:40], steps=steps, **options) for steps in (6, [3, 6])
    )
    assert alone.records().prediction.tolist() == shared.records().query("steps == 6").prediction.tolist()


def test_the_commands(capsys, tmp_path):
    assert main(["diagnose", "--model", "mnist-logreg/bits:3", "--limit", "30", "--eps", "0.1"]) == 0
    assert main(["transfer", "--model", "mnist-logreg,mnist-cnn", "--limit", "20"]) == 0
    assert main(["attack", "--model", "mnist-logreg/jpeg", "--method", "cw", "--confidence", "1"]) == 0
    sweep = f"sweep --method deepfool,pgd --norm l2 --eps 1,2 --limit 20 --out {tmp_path} --model".split()
    assert main([*sweep, "mnist-logreg,mnist-logreg/bits:3"]) == 0
    output = capsys.readouterr().out
    assert all(
        text in output
        for text in ("FLAGGED  Gradients are zero?", "100.0% white-box", "smallest ℓ2", "mnist-logreg/bits:3")
    )
    assert main([*sweep, "mnist-logreg,mnist-logreg/bits:4"]) == 2


def test_images_of_the_target_class_do_not_count_as_transferred(logreg, cnn, digits):
    table = fwcore.transfer_matrix({"linear": logreg, "cnn": cnn}, *digits, eps=0, steps=1, target=1)
    assert table.success_rate.tolist() == [0] * 4


def test_the_studies_name_images_that_are_not_a_tensor(cnn, digits):
    with pytest.raises(fwcore.FwcoreError, match="not ndarray"):
        fwcore.diagnose(cnn, digits[0].numpy(), digits[1], eps=0.1)
