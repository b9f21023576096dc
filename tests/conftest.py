"""A served site keeps its state in the user's home, so no test may see the real one."""

import pytest


def _move_home(patch, folder):
    for name in "HOME", "USERPROFILE":
        patch.setenv(name, str(folder))
    patch.delenv("STATE_DIRECTORY", raising=False)
    return folder


@pytest.fixture(scope="session", autouse=True)
def home_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield _move_home(patch, tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory):
    return _move_home(monkeypatch, tmp_path_factory.mktemp("home"))
