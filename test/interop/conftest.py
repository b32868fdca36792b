import gc

import pytest

from tilec.tile_dialect.host.collector import collecting_rarely


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: run by `make test-interop SELECT=`, not by CI")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing PyTorch makes many objects that live to the end."""
    with collecting_rarely():
        return (yield)


def pytest_unconfigure():
    gc.freeze()  # or Python would visit them all as it exits
