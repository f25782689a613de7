import pytest

from ninesight.recognition.model_file import load_model
from tests.trained_model import run_training


@pytest.fixture(scope="session")
def training_run(tmp_path_factory):
    return run_training(tmp_path_factory.getbasetemp())


@pytest.fixture
def model(training_run):
    return load_model(training_run.model_path)
