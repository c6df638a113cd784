import json
import random
from functools import partial
from itertools import chain

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from toys import random_images

import fwcore
from benchmarks import trades
from fwcore.devices import has_fast_bfloat16
from fwcore.models.tuning.kernels import Filter, ImageKernel, Kernel, OneDnnKernel, WinogradKernel
from fwcore.models.tuning.replay import Replay

needs_bfloat16 = pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="no native bfloat16")


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, features):
        return features.clone()

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


def hooked(features):
    if features.requires_grad:
        features.register_hook(lambda gradient: 2 * gradient)
    return features


def stamped(features):
    features = features.clone()
    features[:, 0] = 1
    return features


RECORDED = {
    "plain": lambda m, x: m.norm(m.conv(x)).relu(),
    "relu first": lambda m, x: m.norm(m.conv(x).relu_()),
    "branch": lambda m, x: m.norm(y := m.conv(x)) + y,
    "residual": lambda m, x: F.relu((y := m.conv(x)) + m.norm(m.inner(y))),
    "shared": lambda m, x: m.inner(m.inner(y := m.conv(x).relu()) + y) + y,
    "unused": lambda m, x: (m.inner(y := m.conv(x)).relu(), y)[1],
    "in place": lambda m, x: m.conv(x.sub_(0.5)).mul_(2),
    "view": lambda m, x: m.conv(x).view(x.size(0) * 2, 4, 8, 8).flip(1).view(len(x), 8, 8, 8),
    "pool": lambda m, x: F.max_pool2d(m.conv(x), 3, 1, 1).relu(),
    "strided": lambda m, x: F.interpolate(F.conv2d(m.conv(x), m.inner.weight, None, 2, 1), 8),
    "grouped": lambda m, x: F.conv2d(m.conv(x), m.inner.weight[:, :2].detach(), groups=4, padding="same"),
    "strided groups": lambda m, x: F.interpolate(
        F.conv2d(m.conv(x), m.inner.weight[:, :1].detach(), None, 2, 1, 1, 8), 8
    ),
    "two readers of the image": lambda m, x: m.inner(m.conv(F.conv2d(x, m.blur, padding=1, groups=3))) + m.conv(x),
    "gate": lambda m, x: (y := m.conv(x)) * y.mean((2, 3), keepdim=True) + F.adaptive_avg_pool2d(y, 1),
    "other means": lambda m, x: (y := m.conv(x)) * y.mean((1, 3), keepdim=True) + y.mean((2, 3))[..., None, None],
    "setitem": lambda m, x: stamped(m.conv(x)),
    "detach": lambda m, x: (y := m.conv(x)) + y.square().detach(),
    "constant branch": lambda m, x: m.conv(x) + m.inner(torch.ones(1, 8, 8, 8)),
    "chunks": lambda m, x: torch.cat([m.conv(part) for part in x.split(2)]),
    "loop over the batch": lambda m, x: torch.cat([m.conv(x[i : i + 3]) for i in range(0, len(x), 3)]),
}
AS_IT_IS = {
    "custom function": lambda m, x: Doubled.apply(m.conv(x)),
    "hook": lambda m, x: hooked(m.conv(x)),
    "decision": lambda m, x: m.conv(x) * (2 if x.mean() > 0 else 3),
    "write through a view": lambda m, x: ((y := m.conv(x)).view(len(y), -1).clamp_(-9, 9), y)[1],
    "write after a pool": lambda m, x: F.max_pool2d(m.conv(x).relu(), 3, 1, 1).add_(1),
    "size of a selection": lambda m, x: m.conv(x) / (1 + len(x[x > 0.9995])),
    "numpy": lambda m, x: m.conv(x + torch.from_numpy(x.detach().numpy() ** 2)),
}


class Quirky(nn.Module):
    def __init__(self, features):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.inner = nn.Conv2d(3, 8, 3, padding="same"), nn.Conv2d(8, 8, 3, padding=1)
        self.features, self.norm, self.head = features, nn.BatchNorm2d(8), nn.Linear(512, 3)
        self.blur = torch.rand(3, 1, 3, 3)
        self.norm.running_mean.fill_(0.1)
        self.norm.running_var.fill_(0.3)
        self.eval()

    def forward(self, images):
        return self.head(self.features(self, images).flatten(1))


def gradient(function, images):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(function(images.clone())[:, 0].sum(), images)[0]


def assert_same_gradient(model, images, tolerance=1e-4, coarse=False):
    classifier = fwcore.prepare(model, images, "cpu")
    replayed = isinstance(classifier._tuned, Replay)
    ours, theirs = gradient(lambda x: classifier.logits(x, coarse=coarse), images), gradient(model, images)
    assert (ours - theirs).norm() <= tolerance * theirs.norm()
    assert not coarse or classifier.has_coarse_path
    return replayed


@pytest.mark.parametrize("onednn", [True, False], ids=["oneDNN", "as on a GPU"])
@pytest.mark.parametrize("quirk", RECORDED | AS_IT_IS)
def test_the_tuned_path_gives_the_models_own_gradient(quirk, onednn, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    model = Quirky((RECORDED | AS_IT_IS)[quirk])
    assert assert_same_gradient(model, random_images(5, 3, 8, 8)) == (quirk in RECORDED)


@pytest.mark.parametrize("coarse", [False, pytest.param(True, marks=needs_bfloat16)])
@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenetv3_small_050", "test_convnext", "test_vit", "test_efficientnet", "densenet121"]
)
def test_timm_families_are_recorded(name, coarse):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, **({"img_size": 32} if "vit" in name else {}))
    with torch.no_grad():
        for batch in random_images(4, 16, 3, 32, 32):
            model(batch)
    # A ReLU at rounding distance from 0 may switch.
    assert assert_same_gradient(model.eval(), random_images(3, 3, 32, 32), 0.4 if coarse else 1e-2, coarse)


def assert_is_a_convolution(kind, shape, size, padding, stride=1):
    torch.manual_seed(0)
    weight, bias, last = torch.randn(9, shape[0], *size), torch.randn(9), torch.channels_last
    source = torch.randn(8, *shape).contiguous(memory_format=last).requires_grad_()
    plain = F.conv2d(source, weight, bias, stride, padding)
    skip, upstream, total = torch.randn_like(plain), torch.randn_like(plain), torch.randn_like(source)
    kernel = kind(Filter(weight, bias, (list(padding), [stride] * 2, [1, 1], 1), torch.Size(shape)), torch.float32)
    assert torch.allclose(kernel.forward(source.detach(), skip, True), (plain + skip).relu(), atol=1e-4)
    expected = total + torch.autograd.grad(plain, source, upstream)[0]
    assert torch.allclose(kernel.backward(upstream, total), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "shape", "size", "padding"),
    [
        (Kernel, (5, 7, 6), 3, 0),
        (OneDnnKernel, (5, 7, 6), 5, 1),
        (OneDnnKernel, (5, 7, 6), 1, 1),
        (WinogradKernel, (6, 4, 4), 3, 1),
        (WinogradKernel, (6, 2, 2), 3, 1),
    ],
)
def test_every_kernel_is_a_convolution(kind, shape, size, padding):
    assert_is_a_convolution(kind, shape, (size, size), (padding, padding))


# An image's length, the filter's, and the padding.
AXES = st.integers(1, 7).flatmap(lambda size: st.tuples(st.integers(size, 17), st.just(size), st.integers(0, size - 1)))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 4), AXES, AXES, st.integers(1, 5))
def test_the_image_kernel_is_a_convolution_of_any_shape(channels, rows, columns, stride):
    sides, size, padding = zip(rows, columns, strict=True)
    assert_is_a_convolution(ImageKernel, (channels, *sides), size, padding, stride)


@needs_bfloat16
@pytest.mark.parametrize("with_skip", [False, True])
def test_the_first_convolution_keeps_what_bfloat16_would_round_away(with_skip):
    weight = torch.tensor([1.001, -1.0]).repeat(16).view(32, 1, 1, 1)
    first = Filter(weight, -0.7 * weight.flatten(), ([0, 0], [1, 1], [1, 1], 1), torch.Size((1, 4, 4)))
    kernel, zero = ImageKernel(first, torch.bfloat16), torch.zeros(2, 32, 4, 4, dtype=torch.bfloat16)
    features = kernel.forward(torch.full((2, 1, 4, 4), 0.7005), zero if with_skip else None, False)
    assert torch.allclose(features.float(), 0.0005 * weight.view(32, 1, 1), rtol=0.02)
    assert torch.allclose(kernel.backward(zero + 1, None).float(), torch.tensor(16 * 0.001), rtol=0.02)


@needs_bfloat16
@pytest.mark.parametrize("first_brightness", [0, 1])
def test_a_chaotic_network_is_steered_in_float32_whichever_image_comes_first(first_brightness):
    torch.manual_seed(0)
    blocks = [
        (nn.Conv2d(16 if i else 3, 16, 3, padding=1), nn.BatchNorm2d(16, momentum=1), nn.ReLU()) for i in range(40)
    ]
    model = nn.Sequential(nn.Hardtanh(0.01, 1), *chain(*blocks), nn.Flatten(), nn.Linear(1024, 3))
    model[-1].bias.data[0] = 100  # so that only the gradient gives it away, and a black image has none
    images = random_images(16, 3, 8, 8)
    model(images)
    images[0] *= first_brightness
    classifier = fwcore.prepare(model, images, "cpu")
    assert not classifier.has_coarse_path


def test_a_callers_autocast_and_a_masked_class_do_no_harm(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    model, images = Quirky(RECORDED["residual"]), random_images(4, 3, 8, 8)
    model.head.bias.data[2] = -1e9
    options = {"method": "auto", "eps": 0.5, "steps": 5, "precision": "float32", "device": "cpu"}
    with torch.autocast("cpu"):
        inside = fwcore.attack(model, images, **options)
    assert torch.allclose(inside.logits, model(inside.adversarial), atol=1e-6)
    assert (inside.nnz > 0).all()


def test_a_model_is_tuned_once_until_it_changes():
    model, images = Quirky(RECORDED["plain"]), random_images(4, 3, 8, 8)
    first = fwcore.prepare(model, images, "cpu")._tuned
    assert fwcore.prepare(model, images[2:], "cpu")._tuned is first
    fwcore.prepare(model, 0 * images, "cpu")
    model.conv.weight.data *= -1  # which a black image does not show
    assert assert_same_gradient(model, images)
    model.features = lambda m, x: Doubled.apply(RECORDED["plain"](m, x))  # the same logits
    assert not assert_same_gradient(model, images)


@pytest.mark.parametrize(
    "noise", [lambda x: torch.randn_like(x), lambda x: random.random(), lambda x: torch.rand(()) < 1e-3]
)
def test_a_random_model_is_not_frozen_at_one_draw(noise):
    classifier = fwcore.prepare(Quirky(lambda m, x: m.conv(x + 0.1 * noise(x))), random_images(1, 3, 8, 8), "cpu")
    assert classifier.random
    assert not isinstance(classifier._tuned, Replay)


@needs_bfloat16
@pytest.mark.parametrize(
    ("name", "eps"), [("cifar10-resnet20", 0.25 / 255), ("mnist-cnn-robust", 0.34), ("mnist-trades", 0.34)]
)
def test_bfloat16_steers_as_well_and_judges_nothing(name, eps):
    if name == "mnist-trades" and not trades.checkpoint().exists():
        pytest.skip("needs the TRADES checkpoint")
    model = trades.trades_network() if name == "mnist-trades" else fwcore.load_model(name)
    images, labels = fwcore.load_dataset(name.split("-")[0], 200)
    options = {"method": "pgd", "norm": "linf", "eps": eps, "steps": 10, "early_stop": True, "device": "cpu"}
    coarse, exact = (fwcore.attack(model, images, labels, precision=p, **options) for p in (None, "float32"))
    assert not torch.equal(coarse.adversarial, exact.adversarial)
    assert coarse.accuracy <= exact.accuracy + 0.015
    assert torch.equal(coarse.prediction, model(coarse.adversarial).argmax(1))
    assert coarse.success[coarse.stop_reason == fwcore.StopReason.FLIPPED].all()


@needs_bfloat16
def test_a_result_says_what_steered_it(cnn, logreg, digits):
    def stated(model, method, **options):
        shared = {"norm": "l2", "eps": 1, "steps": 2, "device": "cpu", **options}
        precision = fwcore.attack(model, *digits, method=method, **shared).settings.precision
        assert (
            f"steered in {precision}" in fwcore.sweep(model, *digits, methods=method, **shared).table().threat_model[0]
        )
        return precision

    assert stated(cnn, "fw") == "bfloat16"
    assert stated(cnn, "fw", precision="float32") == stated(cnn, "deepfool") == stated(logreg, "fw") == "float32"
    assert [stated(cnn, "cw", steps=steps) for steps in (13, 14)] == ["float32", "bfloat16"]


@needs_bfloat16
def test_a_sweep_begun_in_float32_resumes_in_it(cnn, digits, tmp_path):
    run = partial(fwcore.sweep, cnn, *digits, methods="bim", norm="l2", eps=1, steps=3, device="cpu", out=tmp_path)
    exact = run(precision="float32").records()
    manifest = json.loads((tmp_path / "manifest.json").read_bytes())
    del manifest["models"][0]["bfloat16"], manifest["plan"]["cells"][0]["precision"]  # as 0.1.0 wrote it
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    for precision in (None, "float32"):
        max((tmp_path / "parts").iterdir()).unlink()
        assert run(precision=precision).records().drop(columns="seconds").equals(exact.drop(columns="seconds"))
