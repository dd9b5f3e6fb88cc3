"""Public logs, against their model-labelled readings."""

import pytest
from pytest import approx

from orchestrator.logs.read import read_log
from orchestrator.record.summary import summarize


@pytest.mark.parametrize(
    ("name", "log_format", "steps", "step_seconds", "rate", "warmup_seconds", "warnings"),
    [
        ("imagenet-slower-second-epoch", "imagenet", 77, 1.208, None, 60, {"kfd-oversubscribed": 2}),
        ("imagenet-data-bound", "imagenet", 43, 0.251, None, None, {"pil-exif": 1}),
        ("tf-cnn-resnet50-fp32", "tf_cnn_benchmarks", 11, None, 206.71, None, {}),
        ("tf-cnn-resnet50-fp16", "tf_cnn_benchmarks", 11, None, 199.25, None, {}),
        (
            *("keras-no-device-segfault", "keras", 5, 0.02, None, None),
            {"keras-sample-weight": 1, "hip-no-device": 1, "shell-core-dump": 1},
        ),
        ("keras-unfinished-epoch", "keras", 0, None, None, None, {"tf-autotune": 5}),
        (
            *("scaffold-rocm-warmup", "scaffold", 0, None, None, 1640),
            {"ck-descriptor-check": 1, "ck-workspace": 1, "ddp-grad-strides": 1},
        ),
    ],
)
def test_readings(shared_dir, name, log_format, steps, step_seconds, rate, warmup_seconds, warnings):
    run = read_log(shared_dir / "samples" / f"{name}.log")
    summary = summarize(run)
    assert (run.id, run.format, summary.steps, summary.step_seconds) == (f"{name}.log", log_format, steps, step_seconds)
    assert (summary.samples_per_second, summary.warmup_seconds) == (rate, warmup_seconds)
    assert {warning.id: warning.count for warning in run.warnings} == warnings
    assert (run.failure is not None) == ("segfault" in name)


def test_details(shared_dir):
    def sample(name):
        return read_log(shared_dir / "samples" / f"{name}.log")

    first, second = sample("imagenet-slower-second-epoch").epochs
    assert second.mean_step_seconds / first.mean_step_seconds == approx(1.43, abs=0.02)
    (starved,) = sample("imagenet-data-bound").epochs
    assert starved.mean_wait_seconds / starved.mean_step_seconds == approx(0.9, abs=0.01)
    (unfinished,) = sample("keras-unfinished-epoch").epochs
    assert (unfinished.last_step, unfinished.total_steps, unfinished.remaining_seconds) == (222, 10229, 2430)
    assert [epoch.epoch_seconds for epoch in sample("keras-no-device-segfault").epochs] == [
        205,
        204,
        204,
        203,
        203,
        None,
    ]
    assert sample("scaffold-rocm-warmup").warnings[-1].severity == "harmless"
