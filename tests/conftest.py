import os

import pytest
from hypothesis import settings

import fwcore
from fwcore.models.catalogue import MODELS
from fwcore.paths import data_folder

os.environ["FWCORE_DATA"] = str(data_folder())  # absolute, since some tests change folder
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def logreg():
    return fwcore.load_model("mnist-logreg")


@pytest.fixture(scope="session")
def cnn():
    return fwcore.load_model("mnist-cnn")


@pytest.fixture(scope="session")
def digits():
    return fwcore.load_dataset("mnist", 200)


@pytest.fixture(scope="session")
def imagenet_folder(tmp_path_factory):
    """A data folder that holds timm's ResNet-18."""
    folder, download = data_folder(), MODELS["timm:resnet18.a1_in1k"].download
    if not download.path.exists():
        folder = tmp_path_factory.mktemp("imagenet")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FWCORE_DATA", str(folder))
            download.fetch()
    return folder


@pytest.fixture
def imagenet_data(imagenet_folder, monkeypatch):
    monkeypatch.setenv("FWCORE_DATA", str(imagenet_folder))
