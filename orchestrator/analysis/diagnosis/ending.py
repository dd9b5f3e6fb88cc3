"""How a run ended, from its failure or, in a log, from its first fatal message."""

from orchestrator.analysis.diagnosis.case import Case
from orchestrator.record.run import Run, WarningCount
from orchestrator.warnings.catalogue import Catalogue

ENDINGS = ("out_of_memory", "hang", "time_limit", "node_lost", "crash")


def fatal_messages(run: Run, catalogue: Catalogue) -> list[WarningCount]:
    """Likeliest origin first: in order of appearance, with messages that usually follow another failure last."""

    def order(seen: WarningCount) -> tuple[bool, float, float]:
        return follows_another(seen, catalogue), seen.first_time or 0, seen.first_line or 0

    return sorted((seen for seen in run.warnings if seen.severity == "fatal"), key=order)


def follows_another(seen: WarningCount, catalogue: Catalogue) -> bool:
    entry = catalogue.get(seen.id)
    return bool(entry and entry.follow_on)


def first_error(case: Case) -> WarningCount | None:
    """None where the run came through it."""
    if case.run.status not in (None, "failed"):
        return None
    return next(iter(fatal_messages(case.run, case.catalogue)), None)


def ending_text(case: Case) -> str:
    """Who failed, when, and with which words."""
    failure, error = case.run.failure, first_error(case)
    parts = []
    if failure:
        places = {"rank": failure.rank, "node": failure.node, "epoch": failure.epoch, "phase": failure.phase}
        where = ", ".join(f"{name} {value}" for name, value in places.items() if value is not None)
        parts.append(_first_line(failure.message).rstrip(".") + (f" ({where})." if where else "."))
    if error and not (failure and _first_line(error.example) in failure.message):
        place = f" on line {error.first_line:,}" if case.is_log and error.first_line else ""
        parts.append(f"The first fatal message is {error.id}{place}.")
    if failure and failure.log:
        parts.append(f"Log: {failure.log}")
    return " ".join(parts)


def remedy_of(case: Case, error: WarningCount | None) -> str:
    entry = case.catalogue.get(error.id) if error else None
    return entry.remedy if entry else ""


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:300]
