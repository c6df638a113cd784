import pytest
from hypothesis import settings

import fwcore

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
