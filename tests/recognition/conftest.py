from tests.training.conftest import model, training_run

__all__ = ["model", "training_run"]
