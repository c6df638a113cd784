"""A GPU must agree with the CPU. These are skipped where there is none."""

import pytest
import torch
from toys import BOUNDED_METHODS, MNIST_EPS, ORDERS

import fwcore
from fwcore.devices import resolve_device
from fwcore.models.catalogue import MODELS
from fwcore.models.training import train

pytestmark = pytest.mark.skipif(resolve_device().type == "cpu", reason="no GPU")


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("method", BOUNDED_METHODS)
def test_attacks_agree_with_the_cpu(cnn, digits, method, norm):
    options = {"method": method, "norm": norm, "eps": MNIST_EPS[norm], "steps": 10, "trace": True}
    on_gpu, on_cpu = (fwcore.attack(cnn, *digits, device=device, **options) for device in ("auto", "cpu"))
    assert on_gpu.device != "CPU"
    assert on_gpu.adversarial.is_cpu
    assert next(cnn.parameters()).is_cpu
    assert on_gpu.norm(norm).max() <= MNIST_EPS[norm] * (1 + 1e-5)
    assert on_gpu.accuracy == pytest.approx(on_cpu.accuracy, abs=0.03)
    assert fwcore.round_to_8bit(cnn, on_gpu).pixels.dtype == torch.uint8


@pytest.mark.parametrize(
    ("method", "norm"),
    [("cw", "l2"), ("cw", "linf"), ("cw", "l0"), ("deepfool", "l2"), ("deepfool", "l1"), ("ead", "l1")],
)
def test_minimum_norm_attacks_agree_with_the_cpu(cnn, digits, method, norm):
    on_gpu, on_cpu = (
        fwcore.attack(cnn, *digits, method=method, norm=norm, device=device) for device in ("auto", "cpu")
    )
    assert on_gpu.accuracy == pytest.approx(on_cpu.accuracy, abs=0.02)
    assert on_gpu.norm(norm).median() == pytest.approx(on_cpu.norm(norm).median(), rel=0.15)


@pytest.mark.parametrize("defence", ["jpeg", "bits", "noise", "resize"])
def test_defences_are_broken(cnn, digits, defence):
    diagnosis = fwcore.diagnose(fwcore.defend(cnn, defence), *digits, eps=0.3)
    assert diagnosis.flagged
    assert diagnosis.adaptive.accuracy < 0.1


def test_sweeps_agree_with_the_cpu(logreg, digits):
    runs = [
        fwcore.sweep(logreg, *digits, methods=["afw", "pgd"], eps=[1, 4], device=device) for device in ("auto", "cpu")
    ]
    for table in ("table", "exact"):
        on_gpu, on_cpu = (getattr(run, table)().accuracy.tolist() for run in runs)
        assert on_gpu == pytest.approx(on_cpu, abs=0.011)


def test_bfloat16_keeps_the_strength():
    model, data = fwcore.load_model("cifar10-resnet56"), fwcore.load_dataset("cifar10", 1000)
    options = {"method": "pgd", "norm": "linf", "eps": 1 / 255}
    coarse, exact = (fwcore.attack(model, *data, precision=name, **options) for name in ("bfloat16", "float32"))
    assert coarse.accuracy <= exact.accuracy + 0.003


def test_training_learns(tmp_path):
    assert train(MODELS["mnist-cnn"], tmp_path, epochs=2, limit=5000)[1] > 0.85
