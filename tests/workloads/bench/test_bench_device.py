from types import SimpleNamespace

import pytest
import torch

from workloads.bench import Bench, device
from workloads.bench.clock import EventClock
from workloads.config.errors import SettingError, Unsupported
from workloads.config.protocol import RankSpec

GPU = torch.device("cuda", 0)


class FakeGpu:
    """A queue that the host runs ahead of. An event happens when the queue reaches it."""

    def __init__(self, monkeypatch):
        self.host = self.busy_until = 0.0
        self.events = self.waits = 0
        self.stream = "default"
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing
                gpu.events += 1

            def record(self, stream):
                self.time = max(gpu.host, gpu.busy_until)

            def elapsed_time(self, end):
                assert end.time <= gpu.host, "read before it happened"
                return (end.time - self.time) * 1000

        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: self.stream)
        monkeypatch.setattr(torch.cuda, "synchronize", self.synchronize)

    def synchronize(self, device):
        self.waits += 1
        self.host = max(self.host, self.busy_until)

    def launch(self, seconds):
        self.busy_until = max(self.host, self.busy_until) + seconds

    def loader(self, count, seconds):
        for index in range(count):
            self.host += seconds
            yield index


@pytest.fixture
def on_events(monkeypatch, tmp_path):
    gpu, messages = FakeGpu(monkeypatch), []
    return gpu, Bench(RankSpec({}, str(tmp_path), warmup_steps=0), messages.append, EventClock(GPU)), messages


@pytest.mark.parametrize(("load_seconds", "waits"), [(3, [3, 0, 0, 0]), (14, [14, 4, 4, 4])])
def test_data_wait_is_the_time_that_the_device_stood_idle(on_events, load_seconds, waits):
    gpu, bench, messages = on_events
    for _ in bench.epochs(1):
        for _ in bench.steps(gpu.loader(4, load_seconds)):
            gpu.launch(10)
    assert messages[-1]["step_wait_seconds"] == waits
    assert messages[-1]["step_seconds"] == [10 + wait for wait in waits]
    assert messages[-1]["epoch_seconds"] == 40 + sum(waits)


def test_steps_never_wait_for_the_device_and_events_are_reused(on_events):
    gpu, bench, messages = on_events
    made = []
    for epoch in bench.epochs(3):
        waits = set()
        for _ in bench.steps(range(50)):
            gpu.launch(1)
            with bench.communication("halo"):
                gpu.launch(2)
            with bench.phase("sample"):
                gpu.launch(4)
            waits.add(gpu.waits)
        assert len(waits) == 1, epoch
        made.append(gpu.events)
    assert made[2] - made[0] < 10
    assert (messages[-1]["communication"], messages[-1]["phases"]) == ({"halo": 100}, {"sample": 200})
    assert messages[-1]["step_seconds"] == [3] * 50


def test_communication_on_another_stream_is_not_waiting(on_events):
    gpu, bench, messages = on_events
    for _ in bench.steps(range(1)):
        gpu.stream = "side"
        with bench.communication("prefetch"):
            gpu.launch(2)
        gpu.stream = "default"
    assert messages[-1]["communication"] == {}


@pytest.fixture
def card(monkeypatch):
    def install(hip=None, **properties):
        known = {"name": "Card", "total_memory": 2**30, "uuid": "u", "pci_domain_id": 0, "pci_bus_id": 193}
        described = SimpleNamespace(**known, pci_device_id=0, **properties)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: described)

    yield install
    device.apply_precision("fp32", torch.device("cpu"))


@pytest.mark.parametrize(
    ("properties", "vendor", "precisions"),
    [
        ({"major": 7}, "cuda", ["fp32", "fp16"]),
        ({"major": 9}, "cuda", ["fp32", "tf32", "bf16", "fp16"]),
        ({"hip": "6.4", "major": 9, "gcnArchName": "gfx90a:sramecc+:xnack-"}, "rocm", ["fp32", "bf16", "fp16"]),
    ],
)
def test_devices_are_described_alike_for_both_vendors(card, properties, vendor, precisions):
    card(**properties)
    seen = device.describe_devices()
    assert seen["vendor"] == vendor
    assert seen["devices"] == [
        {"model": "Card", "pci_address": "0000:c1:00.0", "uuid": "u", "memory_bytes": 2**30, "precisions": precisions}
    ]


def test_only_tf32_turns_tf32_on_under_both_of_torchs_interfaces(card):
    card(major=9)
    for precision in ("tf32", "fp32", "tf32", "bf16"):
        on = precision == "tf32"
        recorded = device.apply_precision(precision, GPU)
        assert (recorded["tf32_matmul"], recorded["tf32_convolution"]) == (on, on)
        assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (on, on)
        assert torch.get_float32_matmul_precision() == ("high" if on else "highest")
    assert recorded["autocast"] == "bfloat16"
    with torch.backends.cudnn.flags(enabled=False):  # it reads and restores the switches
        pass
    assert not any(device.tf32_switches().values())


def test_a_precision_is_refused_and_never_swapped(card, monkeypatch):
    with pytest.raises(Unsupported, match="precision=tf32 cannot run on"):
        device.apply_precision("tf32", torch.device("cpu"))
    card(major=7)
    with pytest.raises(Unsupported, match="bf16 cannot run on Card, which has fp32, fp16"):
        device.apply_precision("bf16", GPU)
    card(major=8)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with pytest.raises(Unsupported, match="NVIDIA_TF32_OVERRIDE=0"):
        device.apply_precision("tf32", GPU)


def test_a_rank_without_a_gpu_of_its_own_does_not_fall_back(card):
    card(major=9)
    with pytest.raises(SettingError, match=r"Local rank 1 .* sees 1"):
        device.select_device(True, 1)
