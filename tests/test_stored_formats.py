"""What a release stored must open whole in every later one. These fixtures are never rewritten."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from orchestrator.cli.app import build_app
from orchestrator.driver.work import stored_configs
from orchestrator.journal.folder import FORMAT_VERSION, SweepFolder
from tests.support.cli import REPOSITORY

FIXTURES = REPOSITORY / "tests" / "fixtures"


def test_every_version_of_the_sweep_folder_has_a_fixture():
    versions = sorted(SweepFolder(path).manifest.version for path in FIXTURES.glob("sweep-v*"))
    assert versions == list(range(1, FORMAT_VERSION + 1))


def test_a_sweep_of_version_1_opens_whole(working_folder):
    folder = SweepFolder(shutil.copytree(FIXTURES / "sweep-v1", working_folder / "kept"))
    trials = json.loads(CliRunner().invoke(build_app(), ["show", "kept", "--json"]).stdout)["trials"]
    assert [trial["status"] for trial in trials] == ["succeeded", "succeeded", "skipped"] * 2
    second = trials[1]
    assert second["params"] == {"target": "any", "precision": "bf16"}
    assert [(epoch["loss"], epoch["warnings"]) for epoch in second["epochs"]] == [(1.0, 0), (0.5, 1)]
    assert second["summary"]["steps"] == 23
    assert second["summary"]["step_seconds"] == pytest.approx(0.0353, abs=1e-4)
    assert [(warning["id"], warning["ranks"]) for warning in second["warnings"]] == [("pil-exif", [0])]
    assert second["notes"] == [] and second["run_id"] and folder.load_run("t2").telemetry
    assert stored_configs(folder, ["t2"])["t2"].workload.params == {"workers": 0}
    assert list(folder.files("t2")) == ["train.py"]
