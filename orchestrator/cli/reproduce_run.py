"""The course of a reproduction: drift, consent, the trials, and how they compare."""

from pathlib import Path

from orchestrator.cli.output import console
from orchestrator.cli.reproduce_source import obtain_consent
from orchestrator.cli.reproduce_view import print_drift, print_outcomes, print_unchecked
from orchestrator.cli.sweeping import begin_sweep, carry_out, exit_status, report_sweep, require_any_possible
from orchestrator.clusters.registry import known_nodes, pending_jobs
from orchestrator.common.errors import UserError
from orchestrator.common.text import printable
from orchestrator.driver.create import read_files
from orchestrator.driver.work import Work
from orchestrator.plan.config import plain_config, typed_config
from orchestrator.plan.fit import fit_plan, require_possible
from orchestrator.plan.schema import TrialConfig
from orchestrator.plan.trial import Plan
from orchestrator.reproduce.drift import Conditions, Drift, combined, drift_after, drift_before, unchecked
from orchestrator.reproduce.links import link_back, link_to_original
from orchestrator.reproduce.original import Original
from orchestrator.reproduce.outcome import outcomes
from orchestrator.reproduce.planning import fill_in_secrets, recorded_files
from orchestrator.reproduce.present import known_by_asking, known_here
from orchestrator.schedule.control import Control


def reproduce(original: Original, plan: Plan, out: Path | None, *, strict: bool, yes: bool, as_json: bool) -> int:
    """Gives the exit status."""
    messages = console(stderr=True)
    fit_plan(plan, known_nodes)
    require_possible(plan)
    messages.print(f"Reproducing {original.run.reference}")
    present = [known_here(original.run, config, _files(original, plan, config)) for config in _places(plan)]
    drift = _drift(original, plan, present)
    print_drift(messages, "Drift from the record", drift)
    _refuse_if(strict and bool(drift))

    obtain_consent(original, plan, out, yes)
    fill_in_secrets(original, plan)
    with messages.status("Checking the dataset and the nodes"):
        for known, config in zip(present, _places(plan), strict=False):
            known |= known_by_asking(original.run, config, Control(messages.print))
    first, drift = drift, _drift(original, plan, present)
    if further := [each for each in drift if each not in first]:
        print_drift(messages, "Drift in the dataset or on the nodes", further)
    _refuse_if(strict and bool(drift))
    pending = list(dict.fromkeys(name for known in present for name in unchecked(original.run, known)))
    print_unchecked(messages, original.run, pending)

    work = _run_trials(original, plan, out)
    return _report(original, work, drift, pending, strict=strict, as_json=as_json)


def _places(plan: Plan) -> list[TrialConfig]:
    """One configuration for each kind of node and dataset. Other swept keys change nothing that can be checked."""
    configs = (trial.config for trial in plan.trials if not trial.skip_reason)
    by_place = {repr([each["target"], each["gpus"], each["workload"].get("data")]): each for each in configs}
    return [typed_config(config) for config in by_place.values()]


def _files(original: Original, plan: Plan, config: TrialConfig) -> dict[str, bytes]:
    return original.files if plan.files_recorded else read_files(config.workload.files())


def _drift(original: Original, plan: Plan, present: list[Conditions]) -> list[Drift]:
    pairs = zip(_places(plan), present, strict=False)
    return combined(
        [each for config, known in pairs for each in drift_before(original.run, plain_config(config), known)]
    )


def _refuse_if(drifted: bool) -> None:
    if drifted:
        raise UserError("nothing was run, because of the drift above. To run all the same, leave out --strict.")


def _run_trials(original: Original, plan: Plan, out: Path | None) -> Work:
    link_to_original(plan, original, "reproduces")
    work, uri = begin_sweep(plan, out, recorded_files(original, plan))
    with work.folder.claim():
        carry_out(work, uri)
    require_any_possible(work.folder)
    try:
        link_back(original, work.folder, uri)
    except (UserError, OSError) as error:
        message = f"{original.run.reference} could not be linked to the new run: {error}"
        console(stderr=True).print(printable(message), style="yellow", soft_wrap=True)
    return work


def _report(
    original: Original, work: Work, before: list[Drift], pending: list[str], *, strict: bool, as_json: bool
) -> int:
    folder, still_running = work.folder, bool(pending_jobs(work.folder))
    runs = list(folder.runs())
    drift = combined(before + [each for run in runs for each in drift_after(original.run, run)])
    results = outcomes(original, runs)
    source = {"reference": original.run.reference, "run_id": original.run.run_id, "status": original.run.status}
    fields = {"original": source, "drift": drift, "not_checked_before": pending, "outcome": results}
    report_sweep(folder, as_json, still_running=still_running, more_fields=fields)
    if not as_json:
        print_outcomes(console(), original.run, results, drift)
    return exit_status(runs, work.control, still_running=still_running) or int(strict and bool(drift))
