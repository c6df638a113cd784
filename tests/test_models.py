import hashlib
import shutil
import threading
from dataclasses import asdict, replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from toys import random_images

import fwcore
from fwcore import FwcoreError
from fwcore.data.datasets import DATASETS, load_pixels
from fwcore.data.downloads import RemoteFile, download_listener
from fwcore.errors import DownloadError
from fwcore.evaluation.plan import Subject
from fwcore.models import training
from fwcore.models.architectures import BicubicResize
from fwcore.models.catalogue import MODELS
from fwcore.models.pipelines import Pipeline
from fwcore.models.weights import read_card, read_weights
from fwcore.paths import ASSETS

PROMISED = {
    "mnist-logreg": 0.925,
    "mnist-cnn": 0.99,
    "cifar10-resnet20": 0.90,
    "mnist-cnn-robust": 0.98,
    "cifar10-resnet20-robust": 0.65,
    "cifar10-vgg19-slim": 0.87,
    "cifar10-vit-tiny": 0.92,
    "cifar10-vit": 0.9728,
}


def accuracy(name, limit=None):
    subject = Subject.of(Pipeline.parse(name), limit)
    with torch.no_grad():
        batches = subject.inputs(0, len(subject.labels)).split(subject.classifier.batch_size)
        predictions = torch.cat([subject.classifier.logits(batch).argmax(1).cpu() for batch in batches])
    return int((predictions == subject.labels).sum()) / len(predictions)


@pytest.mark.parametrize("name", PROMISED)
def test_bundled_weights_carry_their_recipe_and_accuracy(name):
    card = read_card(MODELS[name].weight_file)
    assert card["recipe"] == asdict(MODELS[name].recipe)
    assert card["test_images"] == 10_000
    assert card["accuracy"] >= PROMISED[name]
    if not MODELS[name].download:
        assert accuracy(name) == pytest.approx(card["accuracy"], abs=1.5e-4)


def test_resnet56_scores_exactly_the_published_accuracy():
    assert accuracy("cifar10-resnet56") == 0.9437


@pytest.mark.parametrize(("name", "count", "least"), [("cifar10-vit-tiny", 20, 0.85), ("cifar10-vit", 8, 1.0)])
def test_the_vits_classify_and_are_attacked_through_the_resize(name, count, least, tmp_path, monkeypatch):
    if MODELS[name].needs_download:
        monkeypatch.setenv("FWCORE_DATA", str(tmp_path))
    try:
        model = fwcore.load_model(name)
    except DownloadError:
        pytest.skip("the backbone cannot be downloaded from here")
    images, labels = fwcore.load_dataset("cifar10", count)
    assert (model(images).argmax(1) == labels).float().mean() >= least
    result = fwcore.attack(model, images[:1], labels[:1], norm="linf", eps=8 / 255, steps=4, early_stop=True)
    assert result.success.item()
    assert result.adversarial.shape == (1, 3, 32, 32)


def test_the_resize_is_torchs_bicubic():
    images = random_images(2, 3, 32, 32)
    assert torch.allclose(BicubicResize(32, 224)(images), F.interpolate(images, 224, mode="bicubic"), atol=1e-5)


def test_vgg19_loads_a_checkpoint_in_the_published_layout(tmp_path, monkeypatch):
    from torchvision.models.vgg import cfgs, make_layers

    published = nn.Module()
    published.features = make_layers(cfgs["E"], batch_norm=True)
    hidden = [layer for _ in range(2) for layer in (nn.Linear(512, 512), nn.ReLU(), nn.Dropout())]
    published.classifier = nn.Sequential(*hidden, nn.Linear(512, 10))
    monkeypatch.setenv("FWCORE_DATA", str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    torch.save(published.state_dict(), tmp_path / "checkpoints/cifar10_vgg19_bn-57191229.pt")
    model, images = fwcore.load_model("cifar10-vgg19"), random_images(2, 3, 32, 32)
    expected = published.eval().classifier(published.features(model.normalise(images)).flatten(1))
    assert torch.equal(model(images), expected)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 2) == 20.57


def test_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    options = {"epochs": 3, "limit": 600, "device": "cpu"}
    whole, score = training.train(MODELS["mnist-cnn"], tmp_path / "whole", **options)
    save = training._Progress.save

    def save_then_die(self, **state):
        save(self, **state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training._Progress, "save", save_then_die)
        training.train(MODELS["mnist-cnn"], tmp_path, **options)
    with pytest.raises(FwcoreError, match="other settings"):
        training.train(MODELS["mnist-cnn"], tmp_path, **options | {"epochs": 4})
    resumed, _ = training.train(MODELS["mnist-cnn"], tmp_path, **options)
    assert all(torch.equal(value, read_weights(whole)[key]) for key, value in read_weights(resumed).items())
    images, labels = fwcore.load_dataset("mnist", 600)
    assert (fwcore.load_model("mnist-cnn", weights=resumed)(images).argmax(1) == labels).sum() == round(score * 600)
    with pytest.raises(FwcoreError, match="already exists"):
        training.train(MODELS["mnist-cnn"], tmp_path, **options)
    with pytest.raises(FwcoreError, match="holds weights for mnist-cnn"):
        fwcore.load_model("mnist-logreg", weights=resumed)


@pytest.mark.parametrize("name", DATASETS)
def test_bundled_images_are_the_official_ones(name):
    count = DATASETS[name].bundled
    assert all(map(torch.equal, load_pixels(name, count), DATASETS[name].downloaded("test", 0, count)))


def test_assets_stay_under_15_mb():
    assert sum(path.stat().st_size for path in ASSETS.rglob("*")) < 15e6


class Host(SimpleHTTPRequestHandler):
    def copyfile(self, source, destination):
        destination.write(source.read(1000 if "cut" in self.path else -1))


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves tmp_path/host on loopback, with an empty data folder."""
    (tmp_path / "host").mkdir()
    shutil.copyfile(DATASETS["mnist"].remote("test").fetch(), tmp_path / "host/file")
    monkeypatch.setenv("FWCORE_DATA", str(tmp_path / "data"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path / "host")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_reports_progress_and_is_kept(host, tmp_path):
    content, seen = (tmp_path / "host/file").read_bytes(), []
    remote = RemoteFile("sets/file", f"{host}/file", hashlib.sha256(content).hexdigest()[:8])
    token = download_listener.set(lambda title, fraction: seen.append(fraction))
    assert remote.fetch().read_bytes() == content
    download_listener.reset(token)
    assert 0 < seen[0] < seen[-1] == 1
    assert replace(remote, url=f"{host}/gone", sha256_prefix="0000").fetch() == tmp_path / "data/sets/file"


def test_a_data_set_downloads_on_first_use(host, monkeypatch, digits):
    monkeypatch.setattr(type(DATASETS["mnist"]), "remote", lambda self, split: RemoteFile("train", f"{host}/file"))
    assert torch.equal(fwcore.load_dataset("mnist", 200, split="train")[0], digits[0])


@pytest.mark.parametrize(("path", "prefix"), [("missing", ""), ("file?cut", ""), ("file", "0000")])
def test_a_failed_download_names_the_file_and_folder_and_leaves_nothing(host, tmp_path, path, prefix):
    with pytest.raises(DownloadError) as failure:
        RemoteFile("sets/weights.pt", f"{host}/{path}", prefix).fetch()
    assert "weights.pt" in str(failure.value)
    assert ("answered 404" in str(failure.value)) == (path == "missing")
    assert f"put it in {tmp_path / 'data/sets'}" in str(failure.value)
    assert not list((tmp_path / "data/sets").iterdir())


def test_a_damaged_checkpoint_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FWCORE_DATA", str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    MODELS["cifar10-resnet56"].download.path.write_text("<html>Not found</html>")
    with pytest.raises(FwcoreError, match=r"187c023a\.pt is damaged"):
        fwcore.load_model("cifar10-resnet56")
