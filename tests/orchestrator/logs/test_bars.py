import pytest
from pytest import approx

from orchestrator.logs.reader import LogReader
from orchestrator.record.summary import summarize
from tests.orchestrator.logs.test_checked_readings import diagnosed


def draw(label, step, total, elapsed, seconds, postfix="", inverts=True):
    rate = "?it/s" if not step else f"{seconds:5.2f}s/it" if seconds > 1 and inverts else f"{1 / seconds:5.2f}it/s"
    clock = "{}:{:02}:{:02}".format(int(elapsed) // 3600, *divmod(int(elapsed) % 3600, 60))
    return f"\r{label}{100 * step // total:3}%|██ | {step}/{total} [{clock}<01:05, {rate}{postfix}]"


def bar(label, total, seconds, postfix=""):
    return (
        "".join(draw(label, step, total, step * seconds, seconds, postfix) for step in [*range(total + 1), total])
        + "\n"
    )


def test_both_units_and_redraws(read):
    run = read(bar("Epoch 0: ", 10, 0.5, ", loss=0.25") + bar("Epoch 1: ", 10, 2))
    assert run.format == "tqdm"
    found = [(epoch.epoch, epoch.step_seconds, epoch.epoch_seconds) for epoch in run.epochs]
    assert found == [(0, [0.5] * 10, 5), (1, [2] * 10, 20)]
    assert (run.epochs[0].metrics, summarize(run).warmup_seconds) == ({"loss": 0.25}, 0.5)


@pytest.mark.parametrize(
    "other",
    [
        bar("Validation: ", 10, 9),
        bar("Epoch 0 [val]: ", 10, 9),
        bar("Loading checkpoint shards: ", 10, 9),
        bar("", 40, 9),
        bar("Epoch 0: ", 40, 0.01),
        bar("    Class     Images  Instances: ", 10, 9),
        " 50%|█ | 10/20 [00:50<00:50, 2.00MB/s]\n",
    ],
)
def test_other_bars_are_left_out(read, other):
    run = read(bar("Epoch 0: ", 10, 0.5) + other + bar("Epoch 1: ", 10, 0.5) + other)
    assert [epoch.step_seconds for epoch in run.epochs] == [[0.5] * 10] * 2


@pytest.mark.parametrize("label", ["Epoch {}: val_loss=0.1 ", "  {}/9   3.1G  0.05  640: ", "Train Epoch [{}/9] ", ""])
def test_labels(read, label):
    run = read("".join(bar(label.format(epoch), 4, 0.5) for epoch in (5, 6)))
    assert [epoch.epoch for epoch in run.epochs] == ([5, 6] if label else [1, 2])
    assert (run.warmups, bool(run.notes)) == ([], not label)


def test_of_nested_bars_the_inner_one_counts_steps(read):
    run = read("".join(bar("", 10, 0.5) + draw("Epoch: ", epoch, 3, 6 * epoch, 6) for epoch in (1, 2, 3)))
    assert (len(run.epochs), summarize(run).step_seconds) == (3, 0.5)


def test_pastes_with_only_last_lines_or_without_line_ends(read):
    assert [e.epoch_seconds for e in read(draw("", 9, 9, 18, 2) + "\n" + draw("", 9, 9, 27, 3)).epochs] == [18, 27]
    assert [
        e.step_seconds for e in read((bar("Epoch 0: ", 3, 2) + bar("Epoch 1: ", 3, 4)).replace("\r", "")).epochs
    ] == [
        [2] * 3,
        [4] * 3,
    ]
    (epoch,) = read("120it [01:00,  2.00it/s]").epochs
    assert (epoch.step_seconds, epoch.total_steps, epoch.complete) == ([0.5], None, False)


@pytest.mark.parametrize(("seconds", "inverts"), [(0.04, True), (3, True), (3, False), (400, False)])
def test_lightnings_cumulative_rate_is_undone(read, seconds, inverts):
    times = [20 + seconds] + [seconds] * 99 + [2 * seconds] * 100
    draws = [draw("Epoch 0: ", n, 300, sum(times[:n]), sum(times[:n]) / n, ", v_num=1", inverts) for n in range(1, 201)]
    run = read("".join(draws))
    (epoch,) = run.epochs
    assert (run.format, len(epoch.step_seconds), epoch.remaining_seconds) == ("lightning", 200, 65)
    assert summarize(run).warmup_seconds == approx(times[0], rel=0.05)
    assert epoch.step_seconds[1:60] == approx(times[1:60], rel=0.06)
    assert epoch.step_seconds[-10:] == approx(times[-10:], rel=0.06)


def test_lightning_1_counts_validation_in_the_epochs_bar(read):
    text = "".join(draw("Epoch 0: ", n, 15, 2 * n, 2, ", v_num=1") for n in range(1, 11))
    for n in range(1, 6):
        text += draw("Validation DataLoader 0: ", n - 1, 5, 0, 0.1) + draw("Epoch 0: ", 10 + n, 15, 21, 21 / (10 + n))
    (epoch,) = read(text).epochs
    assert (epoch.step_numbers, epoch.epoch_seconds) == (list(range(1, 11)), 21)


def test_lightnings_rich_bar(read):
    run = read("Epoch 2/9 ━━━━━╺━━━━ 50/100 0:00:25 • 0:00:25 2.00it/s v_num: 0.000 train_loss: 0.5")
    assert (run.format, run.epochs[0].epoch, run.epochs[0].step_seconds) == ("lightning", 2, [0.5])


def test_a_programs_own_lines_are_preferred(read):
    assert read(bar("Epoch 0: ", 30, 1) + "Epoch: [0][5/30] Time 0.5 (0.5)").format == "imagenet"


def test_a_bar_from_a_web_page_with_its_loss_in_a_dict(read):
    (epoch,) = read("5%|█ | 5/100 [00:15&lt;04:45,  3.00s/it]{'loss': 1.5}").epochs
    assert (epoch.step_seconds, epoch.remaining_seconds, epoch.metrics) == ([3], 285, {"loss": 1.5})


def bar_of(label, total=12, between=""):
    draws = (f"{label.format(n)} 50%| | {n}/{total} [{n:02}:00<09:00, 60.00s/it]\n" for n in range(1, total + 1))
    return "".join(draw + between.format(n) for n, draw in enumerate(draws, 1))


@pytest.mark.parametrize(
    "text",
    [
        bar_of("Epoch:"),
        bar_of("Epoch {}/12:"),
        bar_of("Training:").replace("s/it", "s/epoch"),
        bar_of("", between="epoch: {}, loss: 0.25\n"),
        bar_of("") + "".join(f"Epoch {n}: validation accuracy 0.5\n" for n in range(1, 13)),  # out of a buffer
    ],
)
def test_a_bar_of_epochs_times_no_steps(read, text):
    run = read(text)
    assert [(epoch.epoch_seconds, epoch.step_seconds) for epoch in run.epochs] == [(60, [])] * 12


@pytest.mark.parametrize(("label", "unit"), [("Training:", "unknown"), ("Steps:", None), ("Epoch 40:", None)])
def test_a_lone_bar_counts_steps_only_if_it_says_so(read, label, unit):
    run = read(bar_of(label))
    assert (run.facts.get("step_unit"), run.epochs[0].step_seconds[-1]) == (unit, 60)


def test_a_finished_bar_without_a_label_is_not_taken_for_training(read):
    text = bar_of("") + "the weights are loaded\n" * 9
    assert read(text).epochs == [] and "--format tqdm" in read(text).notes[0]
    assert read(text, log_format="tqdm").epochs[0].last_step == 12


def test_a_bar_without_a_total_is_not_under_way_once_other_lines_follow(read):
    bar = "10000it [00:04, 2330.00it/s]\n20000it [00:08, 2330.00it/s]\n"
    assert read(bar + "the weights are loaded\n" * 9).epochs == []
    assert read(bar).epochs[0].last_step == 20000


def test_a_running_workloads_first_short_bar_is_not_taken_for_one_of_epochs():
    reader = LogReader()
    reader.read(bar_of("Epoch:").encode())
    assert [len(epoch.step_seconds) for epoch in reader.result().epochs] == [12]


def test_long_uneven_steps_are_timed_by_the_clock_and_are_no_slowdown():
    steps = [60, 50, 70, *[40, 45, 600, 50, 55] * 8]
    draws = [draw("Steps:", n, 99, sum(steps[:n]), 160 if n > 3 else 60) for n in range(1, len(steps) + 1)]
    found = diagnosed("".join(draws))
    assert found.step_seconds == 50 and "slowdown_over_time" not in [finding.cause for finding in found.findings]


def test_two_draws_that_name_the_epoch_they_have_reached_are_of_epochs(read):
    run = read("".join(draw(f"Epoch {n}, loss: 0.25:", n + 1, 500, 53 * n, 53) for n in (100, 148)))
    assert [(epoch.epoch_seconds, epoch.step_seconds) for epoch in run.epochs] == [(53, [])] * 2


def test_bars_that_were_given_up_do_not_show_that_they_count_steps(read):
    text = "".join(draw("loss: 0.25", n, 100, 75 * n, 75) + "\n" for _ in range(3) for n in range(3))
    assert read(text).facts["step_unit"] == "unknown"


def test_each_bar_of_the_trainer_is_a_run_and_no_epoch(read):
    summary = "{{'train_runtime': {}, 'train_steps_per_second': {}, 'epoch': 2.0}}\n"
    run = read("".join(draw("", 8, 8, 8 * s, s) + "\n" + summary.format(8 * s, 1 / s) for s in (4, 2)))
    assert [(epoch.step_seconds, epoch.epoch_seconds) for epoch in run.epochs] == [([2], None)]
