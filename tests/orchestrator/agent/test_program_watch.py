"""From the lines of a foreign program, through the agent and the driver, to the record."""

from contextlib import closing

import pytest

from orchestrator.agent.messages import Outbox
from orchestrator.agent.program import ProgramWatch
from orchestrator.agent.tally import Tally
from orchestrator.record.events import event
from orchestrator.schedule.collector import Collector
from orchestrator.warnings.catalogue import load_catalogue
from tests.support.sweeps import ended, make_folder, started
from workloads.config.program import Program
from workloads.config.settings import Stop

PATTERN = r"epoch (?P<epoch>\d+): (?:(?P<epoch_seconds>[\d.]+) s|loss (?P<loss>\d+))"
WARNING = "train.py:3: UserWarning: the learning rate is odd\n"


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Feed blocks of output, with a poll after each, and return the run as a later reader finds it."""
    monkeypatch.chdir(tmp_path)

    def run_of(*blocks, driver_killed=False, stop=None, **program):
        folder, outbox = make_folder(), Outbox()
        watch = ProgramWatch(
            Program(["train"], **program), Tally("n", range(1), load_catalogue(), outbox), outbox, stop or Stop()
        )
        with closing(folder.writer("t1")) as writer:
            writer.append(started())
            collector = Collector(["n"], 1, writer.append)
            for block in blocks:
                watch.printed(0, block)
                watch.post()
                collector.add("n", outbox.collect(0))
                if collector.awaits_end:
                    writer.append(event("result", stopped_by=collector.stopped_by))
                    break
            if not driver_killed:
                watch.finish(succeeded=True)
                collector.add("n", outbox.collect(0))
                writer.append(ended())
        return folder.load_run("t1")

    return run_of


def summaries(*pairs):
    return [f"epoch {number}: {seconds} s\n" for number, seconds in pairs]


@pytest.mark.parametrize("folds", [[1, 2, 3], [0, 1, 2], [1]])
@pytest.mark.parametrize("at_once", [False, True])
def test_epochs_that_share_a_number_are_all_kept(record, folds, at_once):
    lines = summaries(*((number, seconds) for seconds in (1, 3) for number in folds))
    run = record(*(["".join(lines)] if at_once else lines), pattern=PATTERN)
    assert [epoch.epoch_seconds for epoch in run.epochs] == [1] * len(folds) + [3] * len(folds)
    assert [epoch.epoch for epoch in run.epochs] == list(range(folds[0], folds[0] + 2 * len(folds)))
    assert ("2 runs or stages" if folds[1:] else "numbers repeat") in run.notes[-1]


def test_ranks_that_repeat_an_epoch_do_not_start_it_over(record):
    lines = [f"[rank{rank}]: {line}" for line in summaries((1, 2), (2, 2)) for rank in (0, 1)]
    run = record(*lines, pattern=PATTERN)
    assert ([epoch.epoch for epoch in run.epochs], run.notes) == ([1, 2], [])


@pytest.mark.parametrize("driver_killed", [False, True])
def test_the_last_finished_epoch_is_kept_once_with_the_lines_that_follow_it(record, driver_killed):
    run = record(*summaries((1, 2), (2, 3)), "epoch 2: loss 7\n", driver_killed=driver_killed, pattern=PATTERN)
    assert [(epoch.epoch_seconds, epoch.metrics) for epoch in run.epochs] == [(2, {}), (3, {"loss": 7})]
    assert (run.status, run.earlier) == ("interrupted" if driver_killed else "succeeded", [])


@pytest.mark.parametrize("reading", [{"pattern": PATTERN}, {"log_format": "standalone"}])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_warning_belongs_to_the_epoch_in_which_it_was_printed(record, reading, at_once):
    lines = [*summaries((1, 2), (2, 2)), WARNING, *summaries((3, 2), (4, 2))]
    run = record(*(["".join(lines)] if at_once else lines), **reading)
    assert [sum(epoch.warnings.values()) for epoch in run.epochs] == [0, 0, 1, 0]


def test_a_program_that_ends_before_its_epochs_says_so(record):
    assert record(*summaries((1, 2)), pattern=PATTERN, epochs=3).notes == ["3 epochs were asked for and 1 was found."]


@pytest.mark.parametrize(("stop", "lines"), [(Stop(steps=25), 30), (Stop(within=1), 120)])
def test_a_program_is_stopped_by_what_it_prints(record, stop, lines):
    run = record(*["took 0.5 s\n" * 10] * 50, pattern=r"took (?P<step_seconds>\S+) s", stop=stop, epochs=3)
    assert (run.stopped_by, run.epochs[0].step_seconds) == ("steps" if stop.steps else "within", [0.5] * lines)
    assert not [note for note in run.notes if "asked for" in note]


def test_steps_that_are_not_printed_count_towards_a_stop(record):
    lines = [f"step {step}/1000 loss 2.5 step_time 0.50s\n" for step in range(10, 1000, 10)]
    run = record(*lines, stop=Stop(steps=200))
    assert (run.stopped_by, run.epochs[0].last_step) == ("steps", 210)
