from orchestrator.record.energy import epoch_joules, samples_per_joule
from orchestrator.record.run import Environment, Epoch, Run
from orchestrator.record.telemetry import GpuReading, TelemetrySample


def sample(node, epoch, watts, phase="train"):
    return TelemetrySample(0, node, phase, epoch, gpus=[GpuReading("0000:01:00.0", power_watts=watts)])


def test_energy_needs_every_gpu_and_leaves_warm_up_out():
    telemetry = [sample("a", 1, 999, "warmup"), sample("a", 1, 100), sample("a", 1, 300), sample("b", 1, 50)]
    telemetry += [sample("a", 2, 100), sample("b", 2, None)]
    epochs = [Epoch(number, epoch_seconds=4, samples=500) for number in (1, 2)]
    run = Run("t1", environment=Environment(gpus=2), epochs=epochs, telemetry=telemetry)
    assert epoch_joules(run) == {1: 1000, 2: None}
    assert samples_per_joule(run) == 0.5


def test_a_cpu_run_has_no_energy():
    run = Run("t1", environment=Environment(gpus=0), epochs=[Epoch(1, epoch_seconds=4, samples=500)])
    assert (epoch_joules(run), samples_per_joule(run)) == ({1: None}, None)
