"""Faults injected into real ranks, through Ray and the journal."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.benchmarks.simulated_runs import FAULTS

pytestmark = pytest.mark.slow

INJECTED = (*FAULTS, "out_of_memory", "hang", "crash")


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    overrides = [
        "workload=python",
        f"workload.entry={Path(__file__).with_name('faulty_workload.py')}:run",
        f"+workload.params.fault={','.join(INJECTED)}",
        f"tracking.uri=sqlite:///{folder}/mlflow.db",
        *("gpus=0", "ranks_per_node=2", "epochs=3", "limits.stall_seconds=5"),
    ]
    command = [sys.executable, "-m", "orchestrator", "run", "--json", *overrides]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 1, ended.stderr
    return {each["params"]["workload.params.fault"]: each["findings"] for each in json.loads(ended.stdout)["trials"]}


@pytest.mark.parametrize("fault", INJECTED)
def test_the_fault_comes_first(findings, fault):
    assert findings[fault][0]["cause"] == fault


@pytest.mark.parametrize("fault", ["straggler", "hang", "crash"])
def test_the_rank_is_named(findings, fault):
    assert "rank 1" in findings[fault][0]["evidence"].lower()
