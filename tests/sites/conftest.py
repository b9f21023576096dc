import pytest

from commands import Workbench


@pytest.fixture
def bench(tmp_path):
    with Workbench(tmp_path) as bench:
        yield bench
