from contextlib import ExitStack

import pytest

from tests.console.harness import ConsoleHarness
from tests.daemon.harness import install_stub_pipeline


@pytest.fixture
def site(tmp_path, monkeypatch):
    install_stub_pipeline(monkeypatch)
    with ExitStack() as stack:
        yield ConsoleHarness(tmp_path, stack)
