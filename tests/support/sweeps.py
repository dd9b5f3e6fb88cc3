"""Small sweep folders, written through the real journal."""

from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.trial import Plan, Trial
from orchestrator.record.events import event
from orchestrator.record.run import Environment, Epoch, RankPlace


def make_folder(trials=1, out=None, config=None, overrides=()):
    planned = [Trial(f"t{number}", 0, {"seed": number}, {}, config or {"epochs": 3}) for number in range(1, trials + 1)]
    plan = Plan("small", list(overrides), planned)
    return SweepFolder.create(plan, tracking_uri="sqlite:///unused.db", experiment="sweepbench", out=out)


def started(attempt=1, continues=0, **fields):
    places = [RankPlace(0, "node", "cpu")]
    return event("started", attempt=attempt, continues=continues, ranks=places, environment=Environment(), **fields)


def epoch(number, seconds=1.0, **fields):
    return event("epoch", epoch=Epoch(number, seconds, [seconds / 2] * 2, samples=4, **fields))


def ended(status="succeeded", reason=None):
    return event("ended", status=status, reason=reason)
