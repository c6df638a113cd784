import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fwcore
from fwcore.cli.main import main
from fwcore.names import format_eps, parse_eps

ROOT = Path(__file__).parent.parent


def pixels(path):
    return torch.tensor(np.asarray(Image.open(path))).permute(2, 0, 1)


def test_attack_writes_a_png_that_is_in_budget_and_still_flips(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FWCORE_DATA", str(tmp_path / "empty"))
    out = tmp_path / "out"
    assert (
        main(["attack", "--index", "3", "--method", "pgd", "--norm", "linf", "--eps", "8/255", "--out", str(out)]) == 0
    )
    assert "Flipped: airplane →" in capsys.readouterr().out
    original, adversarial = pixels(out / "original.png"), pixels(out / "adversarial.png")
    assert torch.equal(original / 255, fwcore.load_dataset("cifar10", 4)[0][3])
    assert (adversarial.int() - original).abs().max() == 8
    prediction = fwcore.load_model("cifar10-resnet20")(adversarial[None] / 255).argmax()
    assert json.loads((out / "result.json").read_text())["png_prediction"] == prediction != 0
    assert not (tmp_path / "empty").exists()

    assert main(["attack", "--image", str(out / "original.png"), "--target", "frog", "--norm", "l2", "--eps", "2"]) == 0
    assert "Flipped: airplane → frog" in capsys.readouterr().out
    assert main(["attack", "--image", str(out / "adversarial.png"), "--out", str(out)]) == 2
    assert torch.equal(pixels(out / "adversarial.png"), adversarial)


def test_attack_does_not_replace_other_files(tmp_path):
    (tmp_path / "original.png").write_text("mine")
    assert main(["attack", "--out", str(tmp_path)]) == 2
    assert (tmp_path / "original.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("attack --eps nan", "eps must be"),
        ("attack --eps 1/0", "eps"),
        ("attack --eps=-1", "eps must be"),
        ("attack --model resnet", "Unknown model 'resnet'"),
        ("attack --method best", "invalid choice"),
        ("attack --index 10000", "choose 0 to 9999"),
        ("attack --image nowhere.png", "nowhere.png: No such file"),
        ("attack --target unicorn", "Unknown class"),
        ("attack --device cuda:99", "not available"),
        ("sweep --eps 1 --method fw,best", "Unknown method"),
        ("sweep --eps 1 --limit 0", "at least 1"),
        ("sweep --eps 1 --momentum 0.5", "applies to none"),
        ("reproduce table9", "Unknown experiment"),
        ("train --model cifar10-resnet56", "no recipe"),
        ("attack --label 10", "classes 0 to 9"),
        ("sweep --model timm:resnet18.a1_in1k --eps 1", "name yours with --data"),
        ("fetch imagenet", "Unknown name"),
    ],
)
def test_a_mistake_gets_one_line(command, message, capsys):
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_port_in_use_gets_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["app", "--port", str(port := taken.getsockname()[1])]) == 2
    assert capsys.readouterr().err.startswith(f"fwcore: Port {port} is in use")


def test_models_and_fetch(capsys):
    assert main(["models"]) == main(["fetch", "cifar10", "cifar10-resnet56", "mnist-cnn"]) == 0
    output = capsys.readouterr().out
    assert re.search(r"cifar10-resnet56 +ResNet-56 +94.37% +downloaded", output)
    assert "mnist-cnn: bundled" in output


@pytest.mark.parametrize(
    ("eps", "text"), [(2.0, "2"), (8 / 255, "8/255"), (0.5 / 255, "0.5/255"), (1 / 7, repr(1 / 7))]
)
def test_eps_survives_being_written(eps, text):
    assert (format_eps(eps), parse_eps(text)) == (text, eps)


def test_help_needs_no_torch_and_the_library_no_streamlit():
    program = (
        "import sys, fwcore.cli.main; fwcore.cli.main.build_parser().format_help(); assert 'torch' not in sys.modules;"
        "import fwcore.cli.commands; assert 'streamlit' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_imports_point_one_way():
    layers = ["cli", "ui", "figures", "evaluation", "attacks", "geometry", "models", "data"]
    for path in (ROOT / "fwcore").rglob("*.py"):
        place, text = path.relative_to(ROOT / "fwcore").as_posix(), path.read_text(encoding="utf-8")
        if place not in ("__init__.py", "__main__.py"):
            layer = place.partition("/")[0]
            above = layers[: layers.index(layer)] if layer in layers else layers
            imported = set(re.findall(r"^\s*(?:from|import) fwcore\.(\w+)", text, re.MULTILINE))
            assert not imported & set(above), place
            # serve.py only starts the server.
            assert layer == "ui" or place == "cli/serve.py" or not re.search(r"(from|import) streamlit", text), place
            assert layer != "ui" or "fwcore.models.own" not in text, "a visitor's text must not reach user code"
