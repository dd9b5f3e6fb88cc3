import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch


def test_values_are_averaged_in_an_epoch_and_whole_run_outside(make_rig):
    rig = make_rig()
    running_sum = torch.zeros(1, requires_grad=True).clone()
    for _ in rig.bench.epochs():
        for step in rig.bench.steps(range(3)):
            running_sum += 1
            rig.bench.log(total=running_sum, step=np.int64(step), unknown=None)
    rig.bench.log(accuracy=torch.tensor(0.5))
    assert rig.column("metrics") == [{"total": 2, "step": 1}]
    assert rig.sent("result") == [{"type": "result", "metrics": {"accuracy": 0.5}}]


def test_a_tensor_on_a_device_is_not_read_when_it_is_logged(make_rig):
    rig = make_rig()
    epochs = rig.bench.epochs()
    next(epochs)
    rig.bench.log(loss=torch.ones((), device="meta"))  # reading one raises
    with pytest.raises(NotImplementedError, match="meta"):
        rig.bench.end_epoch()


@pytest.mark.parametrize(("value", "named"), [(torch.ones(3), r"shape \(3,\)"), ("fast", "a str"), ([1], "a list")])
def test_log_refuses_what_is_not_a_number(make_rig, value, named):
    with pytest.raises(TypeError, match=f"loss=.*{named}"):
        make_rig().bench.log(loss=value)


def test_facts_and_tables_become_json(make_rig):
    rig = make_rig()
    rig.bench.fact(shape=torch.Size([2, 3]), where=Path("/data"), count=np.int32(4))
    rig.bench.table("layers", [{"name": "a", "share": torch.tensor(0.5)}])
    facts, tables = json.loads(json.dumps(rig.messages))
    assert facts["facts"] == {"shape": [2, 3], "where": "/data", "count": 4}
    assert tables["tables"] == {"layers": [{"name": "a", "share": 0.5}]}


def test_progress_is_thinned_out_but_keeps_its_ends(make_rig):
    rig = make_rig()
    for done in range(1, 10_001):
        rig.bench.progress("volumes", done, 10_000)
    steps = [sent["step"] for sent in rig.sent("progress")]
    assert (steps[0], steps[-1]) == (1, 10_000)
    assert len(steps) < 1000


def test_a_warning_of_every_epoch_shows_in_every_epoch(make_rig):
    rig = make_rig(epochs=3)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for _ in rig.bench.epochs():
            for _ in rig.bench.steps(range(4)):
                warnings.warn("slow path", stacklevel=1)
    assert len(shown) == 3


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_autocast_and_scaler_follow_the_precision(make_rig, precision, dtype):
    bench = make_rig(precision=precision).bench
    with bench.autocast():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype
    assert bench.grad_scaler().is_enabled() == (precision == "fp16")


def test_cache_folder(make_rig, monkeypatch):
    monkeypatch.delenv("SWEEPBENCH_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert make_rig().bench.cache_dir == Path("/xdg/sweepbench")
    monkeypatch.setenv("SWEEPBENCH_CACHE", "/local")
    assert make_rig().bench.cache_dir == Path("/local")
