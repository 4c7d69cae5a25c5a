"""Jobs, parts and fits in version 1 of their formats give the figures that they gave then."""

import shutil

import pytest
from conftest import ROOT

FORMATS = ROOT / "tests" / "formats"


def test_a_saved_job_and_its_parts(cli, tmp_path):
    folder = shutil.copytree(FORMATS / "job-1.parts", tmp_path / "job.parts")
    (merged,) = cli.json("merge", folder)["results"]
    assert merged["kl_mean"] == pytest.approx(0.0205963694461)
    assert "already holds part 2 of 2" in cli("run-part", folder, 2)


def test_a_saved_preset_with_fits(cli):
    preset = ["--preset", FORMATS / "fitted-1.yaml", "--keep-last", 0]
    (result,) = cli.json("analyze", FORMATS / "fitted-1.safetensors", *preset)["results"]
    assert "notes.txt (444 tokens)" in result["calibration"][0]
    errors = [layer["key_nmse"][0] for layer in result["layers"]]
    assert errors == pytest.approx([0.0279, 0.026], rel=0.02)
