import gzip
import io
import pickle
import random
import tarfile
import zipfile

import pytest

from orchestrator.common.errors import UserError
from orchestrator.logs.read import read_log
from orchestrator.logs.reader import LogReader
from orchestrator.logs.source import BLOCK_BYTES
from orchestrator.logs.timeline import MAX_EPOCHS, LogEpochs
from orchestrator.record.summary import summarize
from orchestrator.warnings.lines import plain_bytes

LOG = (
    "Epoch: [0][0/20] Time 9.000 (9.000) Data 1.000 (1.000)\n"
    "é.py:1: UserWarning: Corrupt EXIF data.\n"
    "Epoch: [0][10/20] Time 0.200 (1.000) Data 0.010 (0.100)\n"
    "Epoch: [1][0/20] Time 0.300 (0.300) Data 0.010 (0.010)\n"
    "Corrupt EXIF data.\nCorrupt EXIF data.\n"
)


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(3)


@pytest.mark.parametrize(
    "data",
    [
        LOG.replace("\n", "\r\n").encode(),
        *(LOG.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        f"\ufeff{LOG}".encode("utf-16-be"),
        gzip.compress(LOG.encode("utf-16")),
        gzip.compress(LOG[:70].encode()) + gzip.compress(LOG[70:].encode()) + bytes(10),
        bytes(100_000) + LOG.encode(),
        LOG.encode().replace(b"(0.100)", b"(0.100)\xff\xfe\x01\0"),
    ],
    ids=lambda data: str(len(data)),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, data):
    assert read(data) == read_log(Trickle(data)) == read(LOG)


def test_warnings_go_to_their_epochs(read):
    run = read("Runlist is getting oversubscribed\n" + LOG)
    assert [epoch.warnings for epoch in run.epochs] == [{"kfd-oversubscribed": 1, "pil-exif": 1}, {"pil-exif": 2}]
    assert [(w.phase, w.epoch, w.first_line) for w in run.warnings] == [("warmup", None, 1), (None, 0, 3)]


def test_a_gzip_file_that_is_cut_short_gives_what_it_has(read):
    run = read(gzip.compress(LOG.encode())[:-8])
    assert summarize(run).steps == 3
    assert "cut short" in run.notes[-1]


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("train.log")
        member.size = len(data := LOG.encode() * 100)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("train.log", LOG)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        random.Random(0).randbytes(5000),
        gzip.compress(random.Random(0).randbytes(5000)),
        zipped(),
        pickle.dumps(list(range(300))),
        bytes(5000),
        LOG.encode("utf-16-le"),  # nothing says what these bytes are
        LOG.encode("utf-32"),
        gzip.compress(tarred()),
        b"\x1f\x8bnot gzip",
    ],
    ids=lambda data: str(len(data)),
)
def test_binary_files_are_refused(read, data):
    with pytest.raises(UserError, match=r"model\.bin is a (binary|damaged)"):
        read(data, name="model.bin")


def test_folders_and_missing_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        read_log(tmp_path)
    with pytest.raises(UserError, match=r"absent\.log: No such file"):
        read_log(tmp_path / "absent.log")


@pytest.mark.parametrize("text", ["", "step 10/200 took 0.5 s (3 ms waiting) at 12:00:01, 5 it/s\n"])
def test_an_unknown_format_has_warnings_and_no_timings(read, text):
    run = read(text + "NUMA auto balancing enabled" * bool(text))
    assert (run.format, run.epochs, run.warmups, run.metrics) == ("unknown", [], [], {})
    assert [warning.id for warning in run.warnings] == ["rccl-numa-balancing"] * bool(text)


def test_both_ends_of_a_very_long_line_are_read(read):
    run = read("Epoch: [0][1/9] Time 0.5 (0.5) " + "x " * BLOCK_BYTES + "Segmentation fault\nCorrupt EXIF data.\n")
    assert summarize(run).steps == 1
    assert [(warning.id, warning.first_line) for warning in run.warnings] == [("shell-core-dump", 1), ("pil-exif", 2)]


def test_past_the_limits_lines_are_thinned_and_epochs_dropped_with_a_note():
    timeline = LogEpochs(max_steps=100)
    for step in range(1000):
        timeline.add_step(timeline.epoch(0), step, 1.0, 0.5)
    for number in range(MAX_EPOCHS + 5):
        timeline.epoch(number)
    run = timeline.run("any")
    steps = run.epochs[0].step_numbers
    assert 50 <= len(steps) <= 100 and steps[0] < 16 and steps[-1] > 980
    assert (len(run.epochs), len(run.notes)) == (MAX_EPOCHS, 2)


def test_a_live_result_can_be_taken_again_and_stays_as_it_was(read):
    reader, results = LogReader(), []
    for line in LOG.splitlines(keepends=True):
        reader.read(plain_bytes(line))
        results.append(reader.result())
    assert [summarize(run).steps for run in results] == [1, 1, 2, 3, 3, 3]
    assert summarize(results[-1]) == summarize(read(LOG))


def test_a_named_format_is_the_only_one_tried(read):
    assert read(LOG, log_format="keras").format == "unknown"
    with pytest.raises(UserError, match=r"'kreas'.*keras"):
        LogReader("kreas")


def test_a_pattern(read):
    pattern = (
        r"(?:pass (?P<epoch>\d+) )?(?:took (?P<step_milliseconds>\S+) ms, (?P<loss>\S+)|in (?P<epoch_seconds>\S+))"
    )
    run = read(
        "pass 4 took 1,500 ms, 0.5\ntook ? ms, nan\ntook 500 ms, 0.25\nin 2.5\npass 5 took 250 ms, 0.1", pattern=pattern
    )
    found = [(e.epoch, e.step_seconds, e.epoch_seconds, e.metrics["loss"]) for e in run.epochs]
    assert found == [(4, [1.5, 0.5], 2.5, 0.25), (5, [0.25], None, 0.1)]


def test_a_pattern_of_rates_or_of_epochs_alone(read):
    summary = summarize(read("100/s\n300/s\n", pattern=r"(?P<samples_per_second>\d+)/s"))
    assert (summary.steps, summary.step_seconds, summary.samples_per_second) == (2, None, pytest.approx(150))
    run = read("3 s\n4 s\n", pattern=r"(?P<epoch_seconds>\d+) s")
    assert [(epoch.epoch, epoch.epoch_seconds) for epoch in run.epochs] == [(1, 3), (2, 4)]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(", "not a regular"), ("(?P<step_secs>1)", "named step_secs"), ("(?P<t>1)", "no timing"), ("(1)", "no timing")],
)
def test_a_faulty_pattern_is_refused(pattern, message):
    with pytest.raises(UserError, match=message):
        LogReader(pattern=pattern)
