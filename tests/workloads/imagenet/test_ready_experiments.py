"""The small form of each experiment that uses imagenet or ops has points that run on a CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vendors", "precision", "loader", "sustained", "miopen", "scale8_layers"])
def test_a_smoke_form_plans_two_points_at_least(name):
    command = [sys.executable, "-m", "orchestrator", "plan", f"experiment={name}_smoke", "--json"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, check=True).stdout
    assert sum(trial["status"] == "planned" for trial in json.loads(printed)["trials"]) >= 2
