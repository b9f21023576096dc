import zipfile
from pathlib import Path

from hatchling.build import build_wheel

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_three_packages_and_nothing_else(folder, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(folder / build_wheel(str(folder))) as wheel:
        names = set(wheel.namelist())
        (entry_points,) = (wheel.read(name) for name in names if name.endswith("entry_points.txt"))
    sources = {
        path.relative_to(package.parent).as_posix()
        for package in (ROOT / "fedelm", ROOT / "sites/fedelm_sites", ROOT / "cli/fedelm_cli")
        for path in package.rglob("*")
        if path.suffix in (".py", ".html", ".typed")
    }
    assert {name for name in names if ".dist-info/" not in name} == sources
    assert {"fedelm/py.typed", "fedelm_sites/__init__.py", "fedelm_cli/report/page.html"} <= sources
    assert b"fedelm = fedelm_cli.main:main" in entry_points
