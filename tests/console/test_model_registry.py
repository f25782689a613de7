import pytest

from ninesight.console.model_registry import ModelRegistry
from ninesight_calibration.errors import InputError
from tests.daemon.harness import load_stub_model


@pytest.fixture
def active_path(tmp_path):
    (path := tmp_path / "gestures.onnx").write_text("labels original")
    return path


@pytest.fixture
def registry(tmp_path, active_path, monkeypatch):
    """A registry in which the models a, b and a have been deployed, in that order."""
    monkeypatch.setattr("ninesight.recognition.model_file.load_model", load_stub_model)
    registry = ModelRegistry(tmp_path / "models", active_path, lambda: None)
    for label in "aba":
        (path := tmp_path / "trained.onnx").write_text(f"labels {label}")
        registry.deploy_model(registry.add_model(path, [label]))
    return registry


def roll_back_fully(registry):
    labels = []
    while key := registry.get_rollback_key():
        assert len(labels) < 5, "the history has a cycle"
        registry.roll_back_model()
        assert registry.get_active_key() == key
        labels += registry.list_models()[key].labels
    with pytest.raises(InputError, match="no earlier model"):
        registry.roll_back_model()
    return labels


def test_rollback_undoes_deployments_in_reverse_order(registry):
    assert roll_back_fully(registry) == ["b", "a", "original"]


def test_rollback_skips_deleted_models(registry):
    (registry.directory / f"{registry.get_rollback_key()}.onnx").unlink()
    assert roll_back_fully(registry) == ["original"]


def test_manually_installed_model_rolls_back_to_the_last_deployment(registry, active_path):
    active_path.write_text("labels manual")
    assert roll_back_fully(registry) == ["a", "b", "a", "original"]
    assert ["manual"] in [model.labels for model in registry.list_models().values()]


def test_registry_without_a_history_file_follows_the_metadata_without_cycling(registry):
    (registry.directory / "history.json").unlink()
    assert roll_back_fully(registry) == ["b"]
