"""What one case of a check came to. The driver imports this, so it needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Status = Literal["fail", "unknown", "pass", "skipped"]
STATUSES: tuple[Status, ...] = ("fail", "unknown", "pass", "skipped")  # of several, the first stands for all
TABLE = "selftest"
ADDRESSES_TABLE = "gpu_addresses"

_NAMED_RANKS = 8


@dataclass(frozen=True)
class Outcome:
    check: str
    case: str
    status: Status
    detail: str = ""
    error: float | None = None  # relative
    limit: float | None = None


def judged(check: str, case: str, error: float, limit: float, detail: str = "") -> Outcome:
    if not math.isfinite(error):
        return Outcome(check, case, "fail", "The result is not finite.", None, limit)
    return Outcome(check, case, "pass" if error <= limit else "fail", detail, error, limit)


def worst(outcomes: Sequence[Outcome]) -> Outcome:
    return min(outcomes, key=lambda each: (STATUSES.index(each.status), -(each.error or 0) / (each.limit or 1)))


def across_ranks(by_rank: Sequence[Outcome]) -> Outcome:
    """The worst, with the ranks that share its status if that is not a pass and others differ."""
    chosen = worst(by_rank)
    alike = [str(rank) for rank, each in enumerate(by_rank) if each.status == chosen.status]
    if len(alike) == len(by_rank):
        return chosen
    more = f" and {len(alike) - _NAMED_RANKS} more" if alike[_NAMED_RANKS:] else ""
    where = f"On rank{'s' if alike[1:] else ''} {', '.join(alike[:_NAMED_RANKS])}{more} of {len(by_rank)}."
    return replace(chosen, detail=f"{where} {chosen.detail}".strip())
