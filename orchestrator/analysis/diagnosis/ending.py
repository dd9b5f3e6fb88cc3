"""How a run ended: its failure, and the fatal message behind it."""

import re

from orchestrator.analysis.diagnosis.case import Case
from orchestrator.record.run import Run, WarningCount
from orchestrator.warnings.catalogue import GAP, Catalogue

ENDINGS = ("out_of_memory", "hang", "time_limit", "node_lost", "crash")
_PROGRESS_BAR = re.compile(r"\[[=>.]{10}|%\||━")  # errors are often glued to the end of one


def first_error(run: Run, catalogue: Catalogue) -> WarningCount | None:
    """The known message that the failure goes back to. One that usually follows another yields to it."""
    failure = run.failure
    if not failure:
        return None

    def order(seen: WarningCount) -> tuple[bool, float, int]:
        return follows_another(seen, catalogue), seen.first_time or 0, seen.first_line or 0

    fatal = sorted((seen for seen in run.warnings if seen.severity == "fatal"), key=order)
    quoted = [seen for seen in fatal if _is_quoted(seen, failure.message)]
    if quoted and not follows_another(quoted[0], catalogue):
        return quoted[0]
    if failure.kind == "exception" and not quoted:
        # The program's own exception. It may have survived other errors before, as a search for a batch size does.
        return next((seen for seen in fatal if _is_quoted(seen, failure.detail)), None)
    return next(iter(fatal), None)


def follows_another(seen: WarningCount, catalogue: Catalogue) -> bool:
    entry = catalogue.get(seen.id)
    return bool(entry and entry.follow_on)


def ending_text(case: Case) -> str:
    """Who failed, when, and with which words."""
    failure, error = case.run.failure, first_error(case.run, case.catalogue)
    if not failure:
        return ""
    places = {"rank": failure.rank, "node": failure.node, "epoch": failure.epoch, "phase": failure.phase}
    where = ", ".join(f"{name} {value}" for name, value in places.items() if value is not None)
    quoted = error is not None and _is_quoted(error, failure.message)
    words = _first_line(failure.message)
    if error and quoted and _PROGRESS_BAR.search(words):
        words = _from_fragment(words, error, case.catalogue)
    text = (f"{where[0].upper()}{where[1:]}: " if where else "") + words.rstrip(".") + "."
    if error and not quoted:
        text += f" The first fatal message: {_first_line(error.example)}"
    return text + (f" Its log is {failure.log}." if failure.log else "")


def _from_fragment(line: str, seen: WarningCount, catalogue: Catalogue) -> str:
    entry = catalogue.get(seen.id)
    starts = [line.find(GAP.split(text)[0]) for text in (*entry.fragments, *entry.endings)] if entry else []
    return line[min((start for start in starts if start >= 0), default=0) :]


def _is_quoted(seen: WarningCount, text: str) -> bool:
    """Either may carry a prefix that the other lacks, or be cut short."""
    example, first = _first_line(seen.example), _first_line(text)
    return bool(first) and (example[-60:] in text or example[:60] in text or first[:100] in seen.example)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:300]
