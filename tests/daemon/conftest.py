from contextlib import ExitStack

import pytest

from tests.daemon.harness import SiteHarness, install_stub_pipeline


@pytest.fixture
def stub_pipeline(monkeypatch):
    install_stub_pipeline(monkeypatch)


@pytest.fixture
def site(tmp_path, stub_pipeline):
    with ExitStack() as stack:
        yield SiteHarness(tmp_path, stack)
