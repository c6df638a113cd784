import argparse
import json
import re
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from toys import Function

import fwcore
from benchmarks import trades
from fwcore.cli.main import main
from fwcore.models.catalogue import MODELS, PHOTOS
from fwcore.models.user_code import place_of
from fwcore.models.zoos import timm_blueprint, torchvision_blueprint
from fwcore.paths import ASSETS

CAT = ASSETS / "images/photos/1-cat.jpg"
SOURCE = """
from torch import nn
from layers_nearby import WIDTH

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(WIDTH, 10)

    def forward(self, x):
        return self.fc(x.view(x.size(0), -1)), "features"
"""


@pytest.fixture
def state(logreg, tmp_path, monkeypatch):
    """The logistic regression as someone's own, for images with a mean of 0.1307 and a std of 0.3081."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("own_net.py").write_text(SOURCE)
    Path("layers_nearby.py").write_text("WIDTH = 784")
    weight, bias = logreg.parameters()
    weights = {"fc.weight": 0.3081 * weight, "fc.bias": bias + 0.1307 * weight.sum(1)}
    torch.save(weights, "net.pt")
    return weights


OWN = "--model own_net.py --weights net.pt --mean 0.1307 --std 0.3081"


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def save_on_a_gpu(state, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(state, path)
    assert b"cuda:3" in Path(path).read_bytes()


SAVERS = {
    "safetensors": save_file,
    "old format": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "on a gpu": save_on_a_gpu,
    "parallel and compiled": lambda state, path: torch.save(prefixed("module._orig_mod.", state), path),
    "training state": lambda state, path: torch.save(
        {
            "ema": {key: 0 * value for key, value in state.items()},
            "state_dict": prefixed("module.", state),
            "optimizer": {"state": {0: {"momentum_buffer": torch.ones(1)}}},
            "torch": torch.__version__,
            "best": np.float64(0.9),
            "history": np.arange(3),
            "args": argparse.Namespace(out=Path("runs")),
        },
        path,
    ),
    "in a list": lambda state, path: torch.save([state, 12], path),
    "lightning": lambda state, path: torch.save(
        {"state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(10)}}, path
    ),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_weights_load_as_people_save_them(state, logreg, digits, saver):
    SAVERS[saver](state, "saved.bin")
    model = fwcore.load_model("own_net:Net", weights="saved.bin", mean=0.1307, std=0.3081)
    assert torch.allclose(model(digits[0]), logreg(digits[0]), atol=1e-4)


def test_a_file_may_lie_anywhere_and_join_a_pipeline(state, logreg, digits):
    folder = Path("c++ work/me@uni.edu")
    folder.mkdir(parents=True)
    Path("own_net.py").rename(folder / "net.py")
    model = fwcore.load_model(f"{folder}/net.py:Net/bits:8", weights="net.pt", mean=[0.1307], std=[0.3081])
    assert torch.allclose(model(digits[0]), logreg(digits[0]), atol=1e-4)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: (z, None),
        lambda z: [z],
        lambda z: {"logits": z},
        lambda z: SimpleNamespace(logits=z),
        torch.squeeze,
        lambda z: namedtuple("Output", "aux logits")(-z, z),
        lambda z: (z.softmax(1), z),
    ],
)
def test_logits_are_found_in_what_a_model_returns(logreg, digits, wrap):
    model = Function(lambda flat: wrap(logreg(flat)))
    expected = fwcore.attack(logreg, *digits, eps=3, steps=3).prediction
    assert torch.equal(fwcore.attack(model, *digits, eps=3, steps=3).prediction, expected)
    assert torch.equal(fwcore.attack(fwcore.Ensemble([model]), *digits, eps=3, steps=3).prediction, expected)


def test_it_works_in_every_command(state, capsys):
    sweep = "sweep --method auto --eps 2 --limit 200 --out"
    assert main(f"{sweep} own {OWN} --data mnist".split()) == main(f"{sweep} ours".split()) == 0
    own, ours = (pd.read_csv(f"{folder}/summary.csv") for folder in ("own", "ours"))
    assert (own.model[0], own.accuracy[0]) == ("own_net.py", ours.accuracy[0])
    assert main(f"attack {OWN} --data mnist --index 1 --eps 12 --out one".split()) == 0
    assert "Flipped: 2 →" in capsys.readouterr().out
    assert (
        main(f"attack {OWN} --input-size 1x28x28 --classes a,b,c,d,e,f,g,h,i,j --image one/original.png".split()) == 0
    )
    assert "Flipped: c →" in capsys.readouterr().out
    assert main(f"diagnose {OWN} --data mnist --limit 10 --steps 2".split()) == 0
    assert main(f"transfer {OWN.replace('.py', '.py,mnist-cnn')} --data mnist --limit 10".split()) == 0
    assert re.search(r"own_net\.py +100\.0% white-box", capsys.readouterr().out)
    assert main(["train", "--model", "own_net.py", "--data", "mnist", "--limit", "1000", "--out", "new"]) == 0
    model, (images, labels) = (
        fwcore.load_model("own_net.py", weights="new/own_net.py.safetensors"),
        fwcore.load_dataset("mnist", 1000),
    )
    assert f"{(model(images).argmax(1) == labels).float().mean():.2%}" in capsys.readouterr().out


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model missing.py", "There is no file missing.py"),
        ("--model missing.module:net", "There is no module missing.module"),
        ("--model own_net.py:Other", "own_net.py:NAME, with NAME from Net"),
        ("--model broken.py", "ZeroDivisionError: division by zero, at broken.py:2"),
        ("--model os:getcwd", "gives str"),
        ("--model own_net.py --weights gone.pt", "no weight file gone.pt"),
        ("--model own_net.py --weights empty.pt", "empty.pt is damaged"),
        ("--model own_net.py --weights cut.pt", "cut.pt is damaged"),
        ("--model own_net.py --weights page.pt", "page.pt is damaged"),
        ("--model own_net.py --weights code.pt", "not safe to open"),
        ("--model own_net.py --weights whole.pt", r"save model\.state_dict"),
        ("--model own_net.py --weights other.pt", r"fc\.weight is \[3, 784\], not \[10, 784\]"),
        ("--model own_net.py --weights part.pt", "it lacks fc.bias"),
        ("--model own_net.py --weights twins.pt", r"several sets of weights \(a, b\)"),
        ("--model own_net.py --weights wrapped.pt", "also holds normalize.mean"),
        ("--model detached.py --weights net.pt", "passes no gradient"),
        ("--model reentrant.py --weights net.pt", "backward pass failed .*use_reentrant"),
        ("--model single.py --weights net.pt", "RuntimeError: .* at single.py:11"),
        ("--model own_net.py --std 0", "std above 0"),
        ("--model own_net.py --mean 123,116,103", "divide levels by 255"),
        ("--model own_net.py --mean 0.5,0.5,0.5", "images are grey"),
        ("--model own_net.py --input-size 1x32x32", "cannot read 1×32×32"),
        ("--model own_net.py --input-size 99999", "sides up to 4096"),
        ("--model own_net.py --classes 0,1,2,3,4,5,6,7,8,9,10", "has 10 classes, but 11 are named"),
        ("--model mnist-cnn --mean 0.5", "mean describes a model of your own"),
        ("--model timm:resnet18.a1_in2k", r"try timm:resnet18\.a1_in1k"),
        ("--model torchvision:resnet17", "torchvision has no model"),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_bad_model_gets_one_line(state, flags, message, capsys):
    Path("broken.py").write_text("\n1 / 0")
    for name, content in {"empty": b"", "cut": Path("net.pt").read_bytes()[:9000], "page": b"<html>404"}.items():
        Path(f"{name}.pt").write_bytes(content)
    odd = {"code": Payload(), "whole": nn.Linear(2, 2), "part": {"fc.weight": state["fc.weight"]}}
    odd["twins"] = {"a": state, "b": {key: -value for key, value in state.items()}}
    odd["wrapped"] = prefixed("model.", state) | {"normalize.mean": torch.ones(1)}
    Path("detached.py").write_text(SOURCE.replace("x.view", "x.detach().view"))
    saving = "checkpoint(self.fc, x.view(x.size(0), -1), use_reentrant=True)"
    reentrant = SOURCE.replace("self.fc(x.view(x.size(0), -1))", saving)
    Path("reentrant.py").write_text(f"from torch.utils.checkpoint import checkpoint{reentrant}")
    Path("single.py").write_text(SOURCE.replace("x.size(0), -1", "1, 784"))
    for name, content in (odd | {"other": state | {"fc.weight": torch.zeros(3, 784)}}).items():
        torch.save(content, f"{name}.pt")
    assert main(f"sweep {flags} --data mnist --limit 30 --eps 1 --out out".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not Path("ran").exists()
    assert not Path("out").exists()


def test_chance_accuracy_stops_a_sweep_with_its_cause(cnn, digits, state, capsys):
    resnet, (images, labels) = fwcore.load_model("cifar10-resnet20"), fwcore.load_dataset("cifar10", 200)
    with pytest.raises(fwcore.FwcoreError, match="class order is likely wrong"):
        fwcore.sweep(cnn, digits[0], (digits[1] + 1) % 10, eps=1)
    levels = Function(lambda flat: resnet(flat.view(-1, 3, 32, 32) / 255))
    with pytest.raises(fwcore.FwcoreError, match="levels from 0 to 255"):
        fwcore.sweep(levels, images, labels, eps=1)
    bare = Function(lambda flat: cnn((flat.view(-1, 1, 28, 28) * 0.3081 + 0.1307 - 0.45).relu() * 2))
    with pytest.raises(fwcore.FwcoreError, match=r"lacks its normalisation; try --mean 0\.1307 --std 0\.3081"):
        fwcore.sweep(bare, *digits, eps=1)
    untrained = ["sweep", "--model", "own_net.py", "--data", "mnist", "--limit", "200", "--eps", "1"]
    assert main(untrained) == 2
    assert "check that its weights are loaded" in capsys.readouterr().err
    assert main([*untrained, "--no-check-accuracy"]) == 0


@pytest.mark.skipif(not trades.checkpoint().exists(), reason="needs the TRADES checkpoint")
def test_the_manuals_trades_example(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/own.md").read_text(encoding="utf-8")
    weights = trades.checkpoint()
    monkeypatch.chdir(tmp_path)
    Path("small_cnn.py").write_text(re.search(r"```py\n(.*?)```", manual, re.DOTALL)[1])
    model, (images, labels) = fwcore.load_model("small_cnn.py", weights=weights), fwcore.load_dataset("mnist")
    assert (fwcore.prepare(model, images).judge(images).argmax(1) == labels).sum() == 9948
    table = fwcore.sweep(model, "mnist", limit=500, methods="auto", norm="linf", eps=0.3).table()
    assert 0.9 < table.accuracy[0] <= 0.95


def test_the_pickers_framing_is_timms():
    assert {timm_blueprint(name[5:]).intake for name in MODELS if name.startswith("timm:")} == {PHOTOS.intake}


@pytest.mark.parametrize("size", [(451, 300), (300, 451), (97, 120)])
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "inception_v3.tv_in1k", "convnext_tiny.fb_in22k_ft_in1k_384", ""])
def test_a_picture_is_framed_as_its_zoo_would(name, size, tmp_path):
    import timm
    from torchvision.models import ResNet50_Weights

    picture = Image.open(CAT).resize(size)
    picture.save(tmp_path / "cat.png")
    plan = timm_blueprint(name) if name else torchvision_blueprint("resnet50")
    transform = ResNet50_Weights.DEFAULT.transforms()
    if name:
        transform = timm.data.create_transform(
            **timm.data.resolve_data_config({}, timm.get_pretrained_cfg(name).to_dict())
        )
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (plan.mean, plan.std))
    ours = fwcore.load_image(tmp_path / "cat.png", plan)[0]
    assert (ours - (transform(picture) * std + mean)).abs().max() <= 2.1 / 255


def test_a_timm_model_by_name_flips_a_photograph(imagenet_data, tmp_path, capsys):
    flags = f"--model timm:resnet18 --image {CAT} --method auto --norm linf --eps 2/255 --steps 5 --out {tmp_path}"
    assert main(["attack", *flags.split()]) == 0
    assert re.search(r"Flipped: (tabby|tiger cat|Egyptian cat) →", capsys.readouterr().out)
    model = fwcore.load_model("timm:resnet18.a1_in1k")
    saved = json.loads((tmp_path / "result.json").read_text())
    assert model(fwcore.load_image(tmp_path / "adversarial.png", model)).argmax() == saved["png_prediction"]


@pytest.mark.parametrize("name", ["resnet18", "googlenet"])
def test_a_torchvision_model_loads_a_file_in_the_published_layout(name, tmp_path, monkeypatch):
    import torchvision

    monkeypatch.setenv("FWCORE_DATA", str(tmp_path))
    theirs = torchvision.models.get_model(name, **{"init_weights": False} if name == "googlenet" else {})
    path = torchvision_blueprint(name).download.path
    path.parent.mkdir()
    torch.save(theirs.state_dict(), path)
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: theirs.state_dict())
    weights = torchvision.models.get_model_weights(name).DEFAULT
    expected = torchvision.models.get_model(name, weights=weights).eval()(weights.transforms()(Image.open(CAT))[None])
    model = fwcore.load_model(f"torchvision:{name}")
    assert torch.allclose(model(fwcore.load_image(CAT, model)), expected, atol=0.01 * expected.abs().max().item())


def test_a_timm_model_takes_fine_tuned_weights(tmp_path):
    import timm

    tuned = timm.create_model("test_resnet", num_classes=3).eval()
    torch.save(tuned.state_dict(), tmp_path / "pets.pt")
    model = fwcore.load_model("timm:test_resnet", weights=tmp_path / "pets.pt", classes=["cat", "dog", "fish"])
    image = fwcore.load_image(CAT, model)
    assert torch.allclose(model(image), tuned(model.normalise(image)))


def test_a_zoo_models_new_class_names_are_counted(imagenet_data, capsys):
    assert main(["attack", "--model", "timm:resnet18.a1_in1k", "--classes", "cat,dog", "--image", str(CAT)]) == 2
    assert "has 1000 classes, but 2 are named" in capsys.readouterr().err


def test_a_defended_model_or_an_ensemble_reads_pictures_as_its_member_does(cnn):
    for wrapped in (fwcore.defend(cnn, "jpeg"), fwcore.Ensemble([cnn, cnn])):
        assert torch.equal(fwcore.load_image(CAT, wrapped), fwcore.load_image(CAT, cnn))


def test_a_network_that_flattens_with_view_trains_and_resumes_only_its_own_run(state, monkeypatch, capsys):
    layers = "self.conv, self.fc = nn.Conv2d(1, 4, 3, 2, 1), nn.Linear(WIDTH, 10)"
    source = SOURCE.replace("self.fc = nn.Linear(WIDTH, 10)", layers).replace("x.view", "self.conv(x).view")
    Path("viewer.py").write_text(source)
    other = fwcore.load_model("viewer.py").network.state_dict()
    torch.save({key: -value for key, value in other.items()}, "other.pt")
    command = "train --model viewer.py --data mnist --limit 200 --epochs 1 --method fgsm --eps 0.1 --out new"
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda path, missing_ok=False: None)
        assert main(command.split()) == 0
    Path("new/viewer.py.safetensors").unlink()
    assert main(f"{command} --weights other.pt".split()) == 2
    assert "other settings, images or weights" in capsys.readouterr().err
    assert main(command.split()) == 0


def test_a_librarys_error_is_not_blamed_on_the_model():
    with pytest.raises(KeyError) as failure:
        pd.Series({"known": 1})["missing"]
    assert place_of(failure.value.__cause__) is None  # raised in compiled code
