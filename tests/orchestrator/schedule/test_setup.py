import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.driver.work import planned_configs
from orchestrator.plan.planner import make_plan
from orchestrator.schedule.messages import Order, Probe
from orchestrator.schedule.node.probe import probe_node
from orchestrator.schedule.node.scratch import Scratch
from orchestrator.schedule.node.setup import Setup
from orchestrator.telemetry.inventory import DriverGpu, DriverView
from orchestrator.warnings.catalogue import load_catalogue
from workloads.config.settings import Point


def config_of(*overrides):
    return planned_configs(make_plan(["workload=collectives", *overrides], []))["t1"]


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """On a node whose driver sees a GPU."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    trial = tmp_path / "trials" / "t1"

    def make(*overrides, variables=None, **changes):
        probe = Probe("n", 1, 2, 1, DriverView("cuda", "580", [DriverGpu("0000:01:00.0")]))
        where = (str(tmp_path), str(tmp_path), str(trial / "attempt-1"), str(trial / "state"))
        point = Point(1, 1, (1, 1, 1), "fp32", 1, False)
        order = Order("key", config_of(*overrides), point, "n", "", 0, 1, probe, [], 1, *where, {}, load_catalogue())
        setup = Setup(replace(order, **changes), Scratch(), variables or {})
        setup.release(succeeded=False)
        return setup

    return make


def test_a_folder_of_the_same_name_is_not_the_sweeps(set_up, tmp_path):
    assert not set_up().sees_sweep
    (tmp_path / "trials").mkdir()
    assert set_up().sees_sweep


@pytest.mark.parametrize(("binding", "forked"), [("false", True), ("spread", False)])
def test_ranks_whose_threads_are_pinned_load_openmp_themselves(set_up, binding, forked):
    assert ("--preload" in set_up(variables={"OMP_PROC_BIND": binding}).launcher_command) == forked


@pytest.mark.parametrize(("target", "noted"), [("any", True), ("cpu", False)])
def test_unused_gpus_are_noted_unless_the_cpu_was_asked_for(set_up, target, noted):
    assert any("sees GPUs" in note for note in set_up(f"target={target}").prepared().notes) == noted


def test_a_secret_of_the_driver_under_an_ordinary_name_is_not_recorded(set_up):
    setup = set_up("+env.vars.HEADER=id-hf_0123abc", secrets=["hf_0123abc"])
    assert setup.prepared().environment.variables["HEADER"] == "id-***"
    assert setup.variables["HEADER"] == "id-hf_0123abc"


def test_a_failing_python_gives_no_secret_away(tmp_path):
    target = replace(config_of().target, python="sh -c 'echo refused $A_TOKEN'", env={"A_TOKEN": "hf_0123abc"})
    assert probe_node(target, {"PATH": os.environ["PATH"]}, tmp_path, tmp_path, True).problem == "refused ***"


@pytest.mark.parametrize("opened", [False, True])
def test_a_parent_notices_that_an_import_has_started_the_gpu_runtime(tmp_path, opened):
    (device := tmp_path / "kfd").touch()
    code = (
        "import sys; from workloads.launcher import server; server._GPU_RUNTIME_FILES = sys.argv[1:2]; "
        "held = open(sys.argv[2]); print(server._gpu_runtime_started())"
    )
    command = [sys.executable, "-c", code, str(device), str(device) if opened else os.devnull]
    assert subprocess.check_output(command, text=True).strip() == str(opened)


def test_a_cold_trial_warms_the_cache_of_its_own_point_only(set_up):
    def kernels(setup):
        return Path(setup.request(0, "127.0.0.1", 1)["variables"]["TRITON_CACHE_DIR"])

    cold = set_up("kernel_cache=cold")
    (kernels(cold) / "compiled").touch()
    cold.release(succeeded=True)
    warm, other = set_up("kernel_cache=warm"), set_up("kernel_cache=warm", "precision=bf16")
    assert [any("still empty" in note for note in setup.prepared().notes) for setup in (warm, other)] == [False, True]
    assert [len(list(kernels(setup).iterdir())) for setup in (warm, other, set_up("kernel_cache=cold"))] == [1, 0, 0]
