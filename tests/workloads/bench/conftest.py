import pytest

from workloads.bench import Bench
from workloads.bench.clock import HostClock
from workloads.config.protocol import RankSpec


class Rig(HostClock):
    """A Bench on a clock that moves only when the test says so."""

    def __init__(self, folder, **spec):
        self.now = 0.0
        self.messages = []
        self.bench = Bench(RankSpec({}, str(folder), **spec), self.messages.append, self)

    def mark(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds

    def loader(self, waits):
        for index, seconds in enumerate(waits):
            self.spend(seconds)
            yield index

    def sent(self, kind):
        return [message for message in self.messages if message["type"] == kind]

    def column(self, name):
        return [epoch[name] for epoch in self.sent("epoch")]

    def notes(self):
        return [note for message in self.sent("result") for note in message.get("notes", [])]


@pytest.fixture
def make_rig(tmp_path):
    return lambda **spec: Rig(tmp_path, **{"epochs": 1, "warmup_steps": 0, **spec})
