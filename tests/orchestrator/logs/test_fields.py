"""The general reader, on home-made prints."""

import io
import json
import math
import random

import pytest
from pytest import approx

import sweepbench
from orchestrator.logs import dispatch, reader
from orchestrator.record.run import numbers_epochs
from orchestrator.record.summary import summarize
from orchestrator.warnings.catalogue import load_catalogue
from orchestrator.warnings.scanner import WarningScanner


def lines(line, count=8):
    return "".join(line(number) + "\n" for number in range(2, count + 2))


def stamp(seconds):
    seconds = (86380 + seconds) % 86400  # it passes midnight
    return f"2026-01-02 {seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:06.3f}"


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"step {10 * n} | loss 1.0 | 0.5 s/step",
        lambda n: f"| epoch 1 | {200 * n}/ 2983 batches | lr 20.00 | ms/batch 500.00 | loss 7.6",
        lambda n: f"Iteration {n}, loss = 0.3 (256.0 examples/sec; 0.500 sec/batch)",
        lambda n: f"step {n}: loss 3.1, dt: 500.00ms, tok/sec: 1,000.5",
        lambda n: f"[step {10 * n}] loss=0.2 elapsed={5.0 * n}s",
        lambda n: f"[{stamp(5 * n)}] step {10 * n} loss 0.2",
        lambda n: f"{stamp(5 * n)} step {10 * n} loss 0.2 time 5.0",
        lambda n: f"{stamp(5 * n)} step {10 * n} loss 0.2 avg step time 0.1s",
        lambda n: f"step={10 * n} loss=0.1 2.00 it/s",
        lambda n: f"Step {n} took 0.5 seconds",
        lambda n: f"Ep 2 | iter {n} | loss train: 1.0, val: 1.1 | iter time: 500 ms",
        lambda n: f"[{stamp(5 * n)}] Ep. 2 : Up. {10 * n} : Cost 7.5 : Time 5.00s",
        lambda n: f"{stamp(5 * n)} 2epoch:train:{10 * n - 9}-{10 * n}batch: iter_time=0.001, loss=2.0",
        lambda n: f"{stamp(5 * n)} <epoch: 2, iter: {10 * n}, lr:1e-04> l_rec: 0.2",
        lambda n: f"{stamp(5 * n)} iter: {10 * n}, loss: 0.2, batch_cost: 2.5 s",
        lambda n: json.dumps({"train/loss": 1.5, "step": 10 * n, "perf/step_time_ms": 500}),
        lambda n: json.dumps({"timestamp": 1766000000.25 + 5 * n, "loss": 1.5, "global_step": 10 * n}),
    ],
)
def test_steps_of_half_a_second(read, line):
    run = read(lines(line))
    assert (run.format, summarize(run).step_seconds) == ("fields", approx(0.5))


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"Epoch {n}/50 finished in 1m 30s, loss 0.3",
        lambda n: f"Epoch [{n}/50], Loss: 0.3, Val Acc: 91.2%, Time: 90.00s",
        lambda n: f"epoch {n}: train_loss=0.3 val_loss=0.4 (90.0s)",
        lambda n: f"Epoch {n} - time taken: 0:01:30",
        lambda n: f"Epoch {n} loss 0.3 elapsed {1.5 * n} min",
        lambda n: f"{stamp(90 * n)} epoch {n} loss 0.3",
        lambda n: f"| end of epoch {n} | time: 90.00s | valid loss 5.5",
        lambda n: f"epoch {n} took 90s\nValidation epoch {n} took 7s\nepoch {n} eval time: 7s",
    ],
)
def test_epochs_of_90_seconds(read, line):
    summary = summarize(read(lines(line)))
    assert (summary.epoch_seconds, summary.step_seconds) == (approx(90), None)


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        (lambda n: f"step {n} loss 0.3 step_time 0.5", "`step_time` has no unit"),
        (lambda n: f"step {100 * n} loss 0.3 time {50 + n % 2}s", "one step or all the steps"),
    ],
)
def test_what_is_ambiguous_is_said_and_not_guessed(read, line, doubt):
    run = read(lines(line))
    assert (run.format, run.epochs) == ("unknown", [])
    assert doubt in run.notes[0]


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"Eval step {n}/10 loss 0.3 time 0.1s",
        lambda n: f"step {n} forward time: 3.1 ms | data time: 0.2 s | total time: {n} s",
        lambda n: f"{stamp(n)} Downloading batch {n}/20",
        lambda n: f"step {n} loss 0.3, {90 - n}s left",
        lambda n: f"max_steps: {n}, warmup time 3 s",
        lambda n: f"batch warm up {n} took 3 s",
        lambda n: f"{stamp(5 * n)} epoch 1 step {n} lr 0.1 val time 3 s",
    ],
)
def test_other_times_are_not_steps(read, line):
    assert read(lines(line)).epochs == []


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_fields_from_interleaved_ranks(read, seed):
    draw = random.Random(seed)
    seconds, ranks, every = draw.choice([0.04, 0.7, 12]), draw.randint(1, 4), draw.choice([1, 10])
    time = draw.choice([f"step_time{{}}{seconds}s", f"iter time (ms){{}}{1000 * seconds}", f"sec/step{{}}{seconds}"])
    fields = [draw.choice(["step", "iter", "global_step"]) + "{}STEP", time, "loss{}2.5", "lr{}1e-04", "mem{}12.5GB"]
    draw.shuffle(fields)
    equals, prefix = draw.choice([": ", "=", " "]), draw.choice(["", "[rank{}]: ", "{}: "])
    line = draw.choice([" | ", ", ", "  ", "\t"]).join(field.format(equals) for field in fields)
    text = "".join(
        prefix.format(rank) + line.replace("STEP", str(step * every)) + "\n"
        for step in range(2, 22)
        for rank in draw.sample(range(ranks), ranks)
    )
    summary = summarize(read(text))
    assert (summary.steps, summary.step_seconds) == (20, approx(seconds)), line


@pytest.mark.parametrize(("first", "every"), [(0, 1), (1, 1), (10, 10)])
def test_a_running_mean_is_known_by_how_it_settles(read, first, every):
    steps = range(first, first + 12 * every, every)
    run = read("".join(f"step {n} loss 1 {0.5 + 9 / (n + (not first)):.4f} s/step\n" for n in steps))
    assert summarize(run).step_seconds == approx(0.5, rel=0.01)
    assert "running mean" in run.notes[0]


@pytest.mark.parametrize("seconds", [lambda n: 2 - 0.05 * n, lambda n: 1 + 0.1 * n, lambda n: 1 + n % 3, lambda n: 1])
def test_steps_that_drift_or_vary_are_no_running_mean(read, seconds):
    run = read(lines(lambda n: f"step {n} loss 1 {seconds(n):.3f} s/step"))
    assert run.epochs[0].step_seconds == approx([seconds(n) for n in range(2, 10)])


@pytest.mark.parametrize(("first", "every", "rate"), [(1, 1, 400), (20, 20, 400), (500, 20, 100)])
def test_rates_leave_out_the_line_with_the_first_step(read, first, every, rate):
    run = read("".join(f"step {first + n * every} loss 1 tokens/s {400 if n else 25}\n" for n in range(5)))
    assert run.metrics["tokens_per_second"] == approx(rate)


@pytest.mark.parametrize("mean", ["", "avg_"])
def test_a_wait_over_an_unknown_span_keeps_its_share(read, mean):
    run = read(lines(lambda n: f"{stamp(5 * n)} iter: {10 * n}, {mean}reader_cost: 4.0 s, {mean}batch_cost: 5.0 s"))
    assert run.epochs[0].step_wait_seconds == approx([0.4] * 7)
    assert "share of a step" in run.notes[0]


def test_a_validation_loss_on_every_line_excuses_no_slow_step(read):
    run = read(lines(lambda n: f"iter {n} | loss train: 1.0, val: 1.1 | iter time: {9000 if n == 5 else 500} ms"))
    assert (max(run.epochs[0].step_seconds), run.epochs[0].paused_steps) == (9, [])


@pytest.mark.parametrize(
    ("last", "diverged"),
    [
        ("step 9 ce_loss: nan", True),
        ("step 9 | Train/Loss = tensor(inf)", True),
        ("{'loss': '0', 'grad_norm': 'nan', 'epoch': '0.2'}", True),
        ("9: -nan, -nan avg loss, 0.01 rate", True),
        ("step 9; acc: 0.1; xent:  nan; lr: 0.1", True),
        ("9: nan, nan avg loss, 0.01 rate\n10: 0.3, 0.4 avg loss, 0.01 rate", False),
        ("step 9 loss nan\nstep 10 loss 0.3", False),
        ("{'loss': 1.2, 'grad_norm': nan, 'epoch': 0.2}", False),
        ("step 9 loss 0.3 loss_scale inf best_loss inf", False),
        ("step 9 loss 0.3\nval loss: nan", False),
        ("step 9 loss 0.3 | number of nan iterations: 0", False),
    ],
)
def test_a_loss_that_is_not_finite(read, last, diverged):
    run = read(lines(lambda n: f"step {n} loss 0.5 0.1 s/step", 5) + last + "\n")
    assert math.isfinite(run.epochs[-1].metrics["loss"]) != diverged


def test_dictionaries_that_come_late_give_no_epochs(read):
    bar = lines(lambda n: f" 1%| | {100 * n}/2000 [{n:02}:00<09:00, 1.67it/s]")
    run = read(bar + "{'loss': 2.0, 'epoch': 1.0}\n{'loss': 1.0, 'epoch': 2.0}\n")
    assert [epoch.epoch_seconds for epoch in run.epochs] == [None]


def test_lines_past_the_allowance_are_counted_and_the_usual_ones_still_read(read, monkeypatch):
    monkeypatch.setattr(dispatch, "_FIRST_ALLOWANCE_BYTES", -1000)
    draw = random.Random(0)
    run = read(
        lines(lambda n: f"batch of {''.join(draw.choices('abcdef', k=9))}\nstep {n + 100} 0.5 s/step loss 1", 300)
    )
    assert summarize(run).steps == 300
    assert "not searched for timings" in run.notes[-1]


def test_a_pattern_reads_what_nothing_else_does():
    found = sweepbench.diagnose(io.BytesIO(b"zzz 3\nzzz 5\n"), pattern=r"zzz (?P<step_seconds>\d)")
    assert (found.format, found.step_seconds) == ("pattern", 4)


@pytest.mark.parametrize(
    "line",
    [
        "/env/lightning/pytorch/loops/fit_loop.py:298: The number of training batches (4) is smaller than the interval",
        "[transformers] Some weights were not initialized",
        "[WARNING|trainer.py:803] 2026-01-02 03:04:05,000 >> Trainer.tokenizer is now deprecated",
        "01/02/2026 03:04:05 - WARNING - __main__ - The tokenizer is slow",
        '{"level": "warning", "msg": "the disk is slow"}',
    ],
)
def test_warnings_in_the_forms_of_libraries(line):
    assert list(WarningScanner(load_catalogue()).feed(line + "\n").values()) == [1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO NODE FAILURE ***", "node_lost"),
        (
            "srun: error: n1: task 4: Out Of Memory\n*** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T03:04:05 ***",
            "out_of_memory",
        ),
        ("srun: error: n1: task 2: Bus error\n*** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T03:04:05 ***", "crash"),
    ],
)
def test_slurms_fatal_messages(line, cause):
    assert [finding.cause for finding in sweepbench.diagnose(io.BytesIO(line.encode())).findings] == [cause]


def test_a_flood_of_timed_lines_is_sampled_and_its_rare_lines_are_kept(read, monkeypatch):
    monkeypatch.setattr(reader, "_LINES_READ_IN_FULL", 10)
    steps = [lines(lambda n, start=start: f"step {start + n} 0.5 s/step loss 1", 900) for start in (1000, 2000)]
    run = read(f"{steps[0]}epoch 1 took 450s\n{steps[1]}")
    assert summarize(run).steps < 200 and summarize(run).step_seconds == 0.5
    assert (run.epochs[0].epoch_seconds, run.epochs[-1].last_step) == (450, 2901)
    assert "1,801 timed lines" in run.notes[-1]


@pytest.mark.parametrize(
    ("heading", "is_named"), [("1 epoch = 41 batches", 0), ("epoch: 41", 0), ("epoch: 40\nepoch: 41", 1)]
)
def test_a_lone_epoch_past_the_first_may_be_a_setting(read, heading, is_named):
    run = read(heading + "\n" + "".join(f"step {n} step_time 2 s loss 1.25\n" for n in range(5)))
    assert numbers_epochs(run) == is_named


def test_prose_that_a_model_generated_times_no_step(read):
    assert read("The user is asking for the temperature in Celsius if it's 78 degrees\n").epochs == []
