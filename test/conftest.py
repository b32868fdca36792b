import gc

import pytest

from tilec.tile_dialect.host.collector import collecting_rarely


@pytest.fixture(scope="session", autouse=True)
def _collect_rarely():
    gc.freeze()
    with collecting_rarely():
        yield
