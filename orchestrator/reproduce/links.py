"""Links between a recorded run and the trials that came from it."""

from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.trial import Plan
from orchestrator.record.events import event
from orchestrator.reproduce.original import Original
from orchestrator.tracking.client import explained, open_client
from orchestrator.tracking.names import valid_value
from orchestrator.tracking.uri import is_same_store

_BACK = "reproduced_by"


def link_to_original(plan: Plan, original: Original, relation: str) -> None:
    run = original.run
    for trial in plan.trials:
        trial.links = {relation: run.reference} | ({f"{relation}_run_id": run.run_id} if run.run_id else {})


def link_back(original: Original, folder: SweepFolder, uri: str) -> None:
    """In the original's journal if it is the user's own, and in MLflow if both runs are in one store."""
    runs = [run for run in folder.runs() if run.status != "skipped"]
    references = " ".join([*original.run.links.get(_BACK, "").split(), *(run.reference for run in runs)])
    if original.folder and not original.foreign and original.run.status != "running":
        original.folder.append(original.run.id, event("linked", links={_BACK: references}))
    store_answers = any(run.run_id for run in runs)
    if store_answers and original.run.run_id and original.store and is_same_store(original.store, uri):
        with explained(uri, "The new run links to it all the same."):
            client, tag = open_client(uri), f"link.{_BACK}"
            earlier = client.get_run(original.run.run_id).data.tags.get(tag, "").split()
            client.set_tag(original.run.run_id, tag, valid_value(" ".join(dict.fromkeys(earlier + references.split()))))
