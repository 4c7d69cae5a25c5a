"""An installed copy works with no library of the build's."""

import os
import subprocess

import pytest
from conftest import BIN


@pytest.mark.parametrize("name", ["kvlens-cli", "kvlens"])
def test_no_library_is_loaded_from_the_current_folder(name, tmp_path):
    if not (BIN / name).exists():
        pytest.skip("the window was not built")
    (tmp_path / "libstdc++.so.6").write_text("This came with a download.")
    offscreen = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    started = subprocess.run([BIN / name, "--version"], cwd=tmp_path, env=offscreen, check=False)
    assert started.returncode == 0


def test_an_installed_copy_runs_from_its_own_files(model, tmp_path):
    if not (BIN.parent / "cmake_install.cmake").exists():
        pytest.skip("the programs were not built here")
    install = ["cmake", "--install", BIN.parent, "--prefix", tmp_path / "usr"]
    subprocess.run(install, check=True, capture_output=True)
    program = tmp_path / "usr" / "bin" / "kvlens-cli"
    libraries = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    assert f"{tmp_path}/usr/bin/../lib/kvlens/libtorch_cpu.so" in libraries
    assert "site-packages" not in libraries
    assert "site-packages" not in subprocess.check_output(["readelf", "-d", program], text=True)
    assert "not found" not in libraries
    work = [program, "study", model, "--preset", "fp8", "--tokens", "16", "-o", "a.kvstudy"]
    subprocess.run(work, check=True, cwd=tmp_path, env={"PATH": os.defpath})
    assert (tmp_path / "a.kvstudy").stat().st_size > 0
    export = [program, "export", model, "--preset", "none", "--to", "plugin", "-o", "serve.yaml"]
    printed = subprocess.run(export, check=True, cwd=tmp_path, capture_output=True, text=True)
    package = tmp_path / "usr/share/kvlens/source/app/python"
    assert f"pip install {package}\n" in printed.stdout
    assert (package / "pyproject.toml").exists()
