import pytest

from commands import Workbench


@pytest.fixture
def bench(tmp_path, request):
    with Workbench(tmp_path, getattr(request, "param", 2)) as bench:
        yield bench
