import pytest

from flights import Loopback


@pytest.fixture
def loop(tmp_path):
    with Loopback(tmp_path) as loop:
        yield loop
