"""Any other failure."""

from orchestrator.analysis.commands import reproduce
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.analysis.diagnosis.ending import ENDINGS, ending_text, first_error, follows_another
from orchestrator.record.run import Finding

# Kernels run after the call that queued them has returned, so a traceback points too late unless they are serialised.
_SERIALISE = {
    "hsa-memory-fault": "AMD_SERIALIZE_KERNEL=3",
    "amdgpu-page-fault": "AMD_SERIALIZE_KERNEL=3",
    "cuda-illegal-access": "CUDA_LAUNCH_BLOCKING=1",
    "cudnn-error": "CUDA_LAUNCH_BLOCKING=1",
    "xid-app-fault": "CUDA_LAUNCH_BLOCKING=1",
    "nccl-error": "NCCL_DEBUG=INFO",
    "nccl-ib-error": "NCCL_DEBUG=INFO",
    "ddp-unfinished-reduction": "TORCH_DISTRIBUTED_DEBUG=DETAIL",
}


def find(case: Case) -> Finding | None:
    failure, error = case.run.failure, first_error(case.run, case.catalogue)
    if case.explained_by(*ENDINGS) or not failure:
        return None
    raised = failure.kind == "exception"
    only_echo = error is not None and follows_another(error, case.catalogue)
    variable = _SERIALISE.get(error.id) if error else None
    if case.is_log:
        command = f"export {variable or 'PYTHONFAULTHANDLER=1'}"
    else:
        command = reproduce(case.run, *([f"++env.vars.{variable}"] if variable else []))
    return Finding(
        "crash",
        ending_text(case),
        command,
        title="The run crashed",
        unknown="What went wrong first: this message usually follows another fault."
        if only_echo and not raised
        else "",
        advice="A second run shows whether it fails at the same place, and where.",
    )
