"""Excerpts that begin and end anywhere get no wrong figure, no wrong cause and no false comfort."""

import io
import random

import pytest
from pytest import approx
from rich.console import Console

import sweepbench
from orchestrator.cli.views.diagnose import print_diagnosis
from orchestrator.record.summary import summarize
from tests.orchestrator.logs.test_checked_readings import causes, diagnosed, lines, stamp

STEPS = lines(lambda n: f"iter {10 * n}: loss 3.12, time 250ms")
FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 9, in <module>\n    main()\n'
ON_GPU, ON_HOST = "The GPU ran out of memory", "The host ran out of memory"


def shown(text):
    output = io.StringIO()
    print_diagnosis(Console(file=output, width=300), diagnosed(text))
    return " ".join(output.getvalue().split())


def bar(step, seconds, rate, label="steps"):
    return f"{label}: 1%| | {step}/900 [{seconds // 60:02}:{seconds % 60:02}<09:00, {rate:.2f}s/it, loss=0.25]\n"


def late_epochs(*seconds):
    return "".join(f"This epoch took {each} s\nepoch: {number}\n" for number, each in enumerate(seconds, 71))


def test_a_few_late_epochs_are_uneven_and_no_slowdown():
    text = late_epochs(500, 1700, 1500)
    assert [epoch["epoch"] for epoch in diagnosed(text).epochs] == [70, 71, 72]
    assert "No cause can be named. Epochs are uneven: they take from 500 s to 1,700 s." in shown(text)
    assert causes(late_epochs(500, 500, 510, 1700, 1500)) == ["slowdown_over_time"]


@pytest.mark.parametrize(("heading", "found"), [("Epoch {}/9\n", ["slow_warmup"]), ("", [])])
def test_only_a_numbered_first_epoch_holds_the_warm_up(heading, found):
    epochs = enumerate([600, 20, 20], 1)
    assert causes("".join(f"{heading.format(n)}10/10 - {s}s - loss: 0.5 - val_loss: 1\n" for n, s in epochs)) == found


@pytest.mark.parametrize("line", ["Epoch {}/3\n10/10 - {}s - loss: 0.5\n", "epoch {} took {}s\n"])
def test_a_second_stage_is_no_slowdown(line):
    text = "".join(line.format(number, seconds) for seconds in (30, 90) for number in (1, 2, 3))
    assert causes(text) == [] and "2 runs or stages. Only the last" in shown(text)


def test_one_slightly_quicker_epoch_is_no_baseline():
    assert causes("".join(f"epoch {n} took {120 if n > 1 else 100}s\n" for n in range(1, 9))) == []
    assert causes("".join(f"epoch {n} took {s}s\n" for n, s in enumerate([11, 23, 22, 20, 13, 24, 19, 19], 1))) == []


def test_a_bar_without_a_label_is_not_said_to_count_steps():
    assert "median iteration of the bar 1 s" in shown(" 9%| | 9/99 [00:09<01:30, 1.00it/s]\n")


def test_another_runs_summary_gives_no_rate():
    summary = "{'train_runtime': 90, 'train_samples_per_second': 8, 'train_steps_per_second': 1, 'epoch': 1.0}\n"
    assert diagnosed(bar(900, 900, 1) + summary).samples_per_second is None


def test_a_log_without_epochs_is_not_said_to_end_in_one():
    assert "epoch" not in shown(STEPS + FRAMES + "KeyError: 1\n").lower()


@pytest.mark.parametrize("redraws", [1, 2])
def test_a_bar_that_is_drawn_after_an_error_does_not_excuse_it(redraws):
    text = bar(1, 3, 3) + "OutOfMemoryError: CUDA out of memory.\n"
    assert causes(text + "".join(bar(2 + n, 6 + 3 * n, 3) for n in range(redraws))) == ["out_of_memory"]
    assert causes(text + "".join(bar(n, 3 * n, 3) for n in range(2, 9))) == []


@pytest.mark.parametrize(
    ("ending", "title"),
    [
        ("[METAL] Command buffer execution failed: Insufficient Memory (8)", ON_GPU),
        ("Out of memory error on GPU 0. Cannot allocate 1GB", ON_GPU),
        (FRAMES + "mxnet.base.MXNetError: cudaMalloc retry failed: out of memory", ON_GPU),
        (FRAMES + "ResourceExhaustedError: x\nOOM when allocating tensor on /device:CPU:0 by allocator cpu", ON_HOST),
        (FRAMES + "ResourceExhaustedError: a.ckpt; No space left on device", "The run crashed"),
        (FRAMES + "RuntimeError: out of memory", "Memory ran out"),
        ("Memory access fault by GPU node-2 on address 0x1. Reason: DRAM ECC failure.", "The GPU's hardware failed"),
        ("F0102 03:04:05.6 7 a.cpp:8] Check failed: a == b", "The run crashed"),
        ("['python', 'a.py'] exits with return code = -9", "Killed, probably for lack of host memory"),
        ("ProcessGroupNCCL's watchdog got stuck for 480 seconds", "The run stopped making progress"),
        ("[node1:0]AttributeError: x", "The run crashed"),
        ("OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 1, reducing to 1\n" * 3, "Training diverged"),
    ],
)
def test_endings_of_other_frameworks(ending, title):
    assert [finding.title for finding in diagnosed(f"{STEPS}{ending}\n").findings] == [title]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (f"overflow seen\n{FRAMES}", "The log has a traceback without its error. Before it: overflow seen"),
        (f"{FRAMES}socket.timeout: slow\n", "socket.timeout: slow"),
        ("KeyError  Traceback (most recent call last)\n     7 except TypeError:\nKeyError: 'a'\n", "KeyError: 'a'"),
    ],
)
def test_odd_tracebacks_are_quoted_rightly(ending, message):
    assert diagnosed(STEPS + ending).failure.message == message


def test_lines_without_timings_show_that_a_run_went_on(read):
    assert read("ImportError: optional\n" + lines(lambda n: f"epoch {n} loss 0.25")).failure is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (STEPS + "the kernel died\n", "cannot tell whether this ended the run: the kernel died"),
        (lines(lambda n: f"step {n} ppl nan 0.5 s/step"), "cannot tell whether this ended the run: step 13 ppl nan"),
        (STEPS + "iter 140: loss 3.12, time 9000ms\n", "Steps are uneven: they take from 250 ms to 9 s"),
        (bar(4, 4, 1) + bar(5, 5, 1) + bar(5, 905, 1), "a wait of 900 s"),
        (lines(lambda n: f"{stamp(n + 900 * (n > 7))} step {n} loss 1 step_time 1 s"), "a wait of 900 s"),
        (STEPS + "WARNING - 5 CUDA memory allocation retries.\n", "allocator-retries"),
    ],
    ids=range(6),
)
def test_what_is_amiss_is_said_even_without_a_cause(text, said):
    assert causes(text) == []
    assert said in shown(text) and "No finding" not in shown(text)


@pytest.mark.parametrize("ending", ["", "Test Error:", "error: 0.25", "grad_norm: nan", "terminated with exit code 0"])
def test_a_healthy_log_has_no_finding(ending):
    assert "No finding" in shown(f"{STEPS}{ending}\n")


@pytest.mark.parametrize(
    "text",
    [
        lines(lambda n: f"[{stamp(n * 2, '%H:%M:%S')}] step {4 * n} loss 1 avg_batch_cost: 0.5 s", 4),
        lines(lambda n: f"[{100 * n}/5000] eta: {(5000 - 100 * n) // 2} s loss: 0.1 step_time: 0.5"),
        lines(lambda n: f"({n}/80) Batch: 0.5s Data: 0.1s Loss: 1\n({n}/20) Batch: 0.1s Data: 0.1s Loss: 1"),
        "".join(f"Step {n} [{0.5 + 90 / n + (n % 2) / 9 / n:.3f} sec/step, loss=1.0]\n" for n in range(1, 6)),
        "step 1 loss 1 60 s/step\nstep 2 loss 1 0.5 s/step\n",
        "".join(bar(400 + 10 * n, 20 + 5 * n, 0.01 * n) for n in range(1, 6)),
    ],
    ids=["few seconds", "time to go", "evaluation alike", "running mean", "warm-up and one", "resumed bar"],
)
def test_steps_of_half_a_second(read, text):
    assert summarize(read(text)).step_seconds == approx(0.5, rel=0.25)


def test_one_line_under_each_heading_times_an_epoch(read):
    summary = summarize(read(lines(lambda n: f"[ Epoch {n} ]\n(Training) ppl: 9.1, elapse: {1.5 + n % 2 / 99} min")))
    assert (summary.epoch_seconds, summary.step_seconds) == (approx(90, rel=0.01), None)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (lambda n: f"epoch 3 step {20 * n}/900 loss 1 Epoch time: {3400 + n % 2} ms", "several timed lines"),
        (lambda n: f"epoch 3 tick {n} loss 1 time {2 + n % 3} s", "several timed lines"),
        (lambda n: f"step {9000 + n} loss 1 time {700 + n / 2} s", "time since the start"),
        (lambda n: f"step {100 * n} loss 1, 100 steps took {10 + n % 2} s", "one step or all the steps"),
        (lambda n: f"iter {100 * n} loss 1 dt {90 + n % 2}s", "one step or all the steps"),
        (lambda n: "epoch,val_dice,epoch_duration", "no timing of training"),
        (lambda n: f"iter {100 * n} loss 1 took {9000 + n % 2} ms", "one step or all the steps"),
        (lambda n: f"{stamp(9 * n)} loss: 2.31 [{640 * n}/60000]", "do not tell a step's time"),
        (lambda n: f"Ep {n} reward 3 loss 1 time {n + n % 2 * 3} s", "no timing of training"),
        (lambda n: f"-rw-r--r-- 1 a b 72M Jan 2 18:{n:02} model-steps-{n}.onnx", "no timing of training"),
        (lambda n: f"Upload 9 files: 9%| | {n}/99 [00:{n:02}<00:09, 1.00it/s]", "no timing of training"),
        (lambda n: "Step 50/900; xent: 7.3; 80/330 tok/s; 900 sec", "one step or all the steps"),
    ],
)
def test_what_may_be_something_else_is_not_read(line, reason):
    with pytest.raises(sweepbench.UserError, match=reason):
        diagnosed(lines(line))


@pytest.mark.parametrize("row", ['{},"1,262.5"', "{};1 262,5", "{};1\u202f262,5"])
def test_a_spreadsheets_thousands_are_read(read, row):
    header = "epoch;epoch_time_s\n" if ";" in row else "epoch,epoch_time_s\n"
    assert summarize(read(header + lines(row.format))).epoch_seconds == 1262.5


def test_a_rate_that_climbs_beside_steady_steps_is_dropped():
    found = diagnosed(lines(lambda n: f"step {100 + n} loss 1 0.5 s/step wps={9000 * n // (n + 9)}"))
    assert (found.step_seconds, found.tokens_per_second) == (0.5, None)


@pytest.mark.parametrize("seed", range(30))
def test_any_part_of_a_healthy_log_gets_the_right_figure_or_none(read, seed):
    draw = random.Random(seed)
    every, start_seconds = draw.choice([1, 10, 50]), draw.choice([0, 4000])
    time = draw.choice(["elapsed {total:.1f}s", "time {total:.1f}s", "time {span:.2f}s", "step_time {one:.3f}s", ""])
    layout = draw.choice(["", "%Y-%m-%d %H:%M:%S "])
    whole, total = [], start_seconds
    for step in range(every, 300 * every, every):
        one = draw.uniform(1.9, 2.1)
        total += one * every
        whole.append(
            f"{stamp(total, layout)}step {step} loss 0.3 {time.format(total=total, span=one * every, one=one)}"
        )
    for _ in range(10):
        start = draw.randrange(280)
        text = "\n".join(whole[start : start + draw.randint(3, 20)])
        assert summarize(read(text)).step_seconds in (None, approx(2, rel=0.12)), text


def test_a_rate_that_falls_does_not_pass_for_healthy():
    assert "rate falls to under half" in shown(lines(lambda n: f"step {100 + n} loss 1 {9000 // (n + 1)} tokens/s"))
    assert "No cause can be named" in shown("step 50 loss 1 430 samples/s\nstep 60 loss 1 75 samples/s\n")
    assert "No finding" in shown(lines(lambda n: f"step {n} loss 1 {9000 if n > 1 else 100} samples/s"))


def test_a_quick_first_step_is_no_warm_up():
    assert "Steps are uneven" in shown("step 51 loss 1 0.2 s/step\nstep 52 loss 1 3 s/step\nstep 53 loss 1 3 s/step\n")


def test_an_error_in_handling_one_that_a_warning_precedes_ends_the_run():
    first = "W0102 03:04:05.6 api.py:9] Sending a signal\nTraceback (most recent call last):\nKeyError: 1\n"
    second = 'Traceback (most recent call last):\n  File "run", line 8, in <module>\n    main()\nOSError: gone\n'
    assert causes(STEPS + first + "During handling of the above exception, another occurred:\n" + second) == ["crash"]


def test_an_error_before_a_logger_starts_training_again_is_only_quoted():
    failed = FRAMES + "TypeError: no such size\n"
    again = failed + "[2031-01-02 03:04:05][main][INFO] - Starting training!\n"
    with pytest.raises(
        sweepbench.UserError, match=r"cannot tell whether this ended the run: TypeError: no such size\."
    ):
        diagnosed(again)
    assert causes(failed + "Starting training!\n") == ["crash"]  # a print that was still in its buffer


def test_a_validation_loss_that_is_not_finite_does_not_pass_for_healthy():
    text = lines(lambda n: f"50/50 [======] - 10s 200ms/step - loss: 0.5 - val_loss: {'nan' if n == 2 else 9}")
    assert "No cause can be named. A validation loss is not finite." in shown(text)


def test_a_timeout_that_one_rank_reports_is_not_said_of_all():
    text = shown("[Rank 5] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8) ran for 9 milliseconds\n")
    assert "reported by rank 5, which only waited. The log has no line of another rank" in text


@pytest.mark.parametrize(("rate", "seconds"), [(20.5, 100 / 20.5), (40, 4)])
def test_a_short_bars_rate_gives_the_fraction_that_its_clock_drops_if_it_agrees(rate, seconds):
    text = f"Epoch 1: 100%|##| 100/100 [00:04<00:00, {rate:.2f}it/s]\n"
    assert summarize(diagnosed(text).run).epoch_seconds == approx(seconds)


def test_older_tensorflow_skips_a_gpu_for_its_isa():
    text = "Ignoring visible gpu device (device: 0, name: Radeon, pci bus id: 0) with AMDGPU ISA gfx701. The minimum\n"
    assert causes(text) == ["cpu_fallback"]


def test_a_wait_or_a_drift_that_is_too_little_for_a_finding_does_not_pass_for_healthy():
    starved = "".join(f"Epoch [1][{n}/900]\tlr: 0.1, time: 2.000, data_time: 1.500, loss: 1.0\n" for n in (71, 72, 73))
    assert "No cause can be named. The steps shown wait for data 75% of the time" in shown(starved)
    drifting = "".join(f"step {50 + n} loss 1 {seconds} s/step\n" for n, seconds in enumerate([2, 2, 2, 2, 2, 3, 3]))
    assert "No cause can be named. Steps take 2 s at first, and 3 s at the end." in shown(drifting)


def test_a_line_that_a_job_prints_while_slurm_ends_it_is_no_survival():
    killed = "slurmstepd: error: Exceeded job memory limit\nslurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:00 ***\n"
    assert causes(STEPS + killed + "iter 990: loss 3.12, time 250ms\n") == ["out_of_memory"]


@pytest.mark.parametrize("spread", [" ± 3.5", "±3", " +/- 3.5", " +- 0.25"])
def test_a_spread_is_not_taken_for_the_time(spread):
    run = diagnosed(lines(lambda n: f"step {n} loss 1.5: 420{spread} ms")).run
    assert summarize(run).step_seconds == approx(0.42)


def test_a_counter_that_never_rises_counts_no_steps():
    with pytest.raises(sweepbench.UserError, match="Nothing was found to confirm it"):
        diagnosed("".join(f"forward | batch={size}: {size + 30} ms\n" for size in (64, 24, 8)))


def test_a_jobs_output_that_opens_with_a_gpus_report_is_not_called_that_report():
    report = "+------+\n| NVIDIA-SMI 550.1 Driver Version: 550.1 |\n+------+\n"
    with pytest.raises(sweepbench.UserError, match=r"starts with nvidia-smi's report, .* --pattern"):
        diagnosed(report + "Loading the data\n")
    assert summarize(diagnosed(report + STEPS).run).step_seconds == approx(0.25)


@pytest.mark.parametrize(
    ("capacity", "inferred"), [(16, "14.9 GiB of the GPU's 16 GiB are held by other"), (2, "pieces")]
)
def test_memory_that_others_hold_comes_before_fragmentation(capacity, inferred):
    message = (
        f"RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; {capacity}.00 GiB total capacity; "
    )
    (finding,) = diagnosed(
        message + "1.00 GiB already allocated; 2.00 MiB free; 1.10 GiB reserved in total)\n"
    ).findings
    assert inferred in finding.inferred


@pytest.mark.parametrize(
    "echo", ["OSError: handle is closed", "BrokenPipeError: [Errno 32]", "torch.spawn.ProcessRaisedException:"]
)
def test_an_error_of_shutting_down_yields_to_the_one_behind_it(echo):
    assert diagnosed(f"{FRAMES}{echo}\n{FRAMES}KeyError: 7\n").run.failure.message == "KeyError: 7"
    assert causes(f"{FRAMES}{echo}\n") == ["crash"]
