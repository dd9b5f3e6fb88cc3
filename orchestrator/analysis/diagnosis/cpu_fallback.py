"""A program that was meant for a GPU found none, and went on without."""

from orchestrator.analysis.commands import sweepbench
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.common.text import duration
from orchestrator.record.run import Finding


def find(case: Case) -> Finding | None:
    seen = case.seen("hip-no-device", "amp-no-gpu")
    if not seen or case.on_cpu:
        return None
    pace = f" Steps then took {duration(case.step_seconds)}." if case.step_seconds else ""
    list_devices = "rocminfo" if case.on_rocm else "nvidia-smi -L"
    return Finding(
        "cpu_fallback",
        f"The framework reported that it found no GPU ({seen[0].id}).{pace}",
        f"env | grep VISIBLE_DEVICES; {list_devices}" if case.is_log else sweepbench("nodes"),
        title="It ran on the CPU",
        inferred="The timings are the CPU's, and say nothing about the GPU.",
        unknown="Why no GPU was visible, and how fast one would be.",
        advice="An empty *_VISIBLE_DEVICES variable hides every GPU. Check also that the framework was built for this "
        "vendor" + (", and that the job may open /dev/kfd and /dev/dri." if case.on_rocm else "."),
    )
