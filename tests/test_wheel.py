"""What a user installs."""

import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path, monkeypatch):
    backend = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / backend.build_wheel(str(tmp_path))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = [file.relative_to(ROOT / "src") for file in (ROOT / "src/bitsieve").rglob("*") if file.is_file()]
    assert packed == {file.as_posix() for file in files if "__pycache__" not in file.parts}
    assert {".html", ".css", ".js", ".typed"} <= {Path(name).suffix for name in packed}
