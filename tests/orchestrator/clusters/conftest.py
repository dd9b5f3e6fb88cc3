import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.cli import User, wait_until

_REPORT_AND_STAY = "import json, os; print(json.dumps([os.getpid(), dict(os.environ)]), flush=True); os.read(0, 1)"


class SlurmUser(User):
    """Works on the login node of a private Slurm, whose network is a namespace of its own."""

    def __init__(self, folder, pid, variables):
        super().__init__(folder)
        self.variables = variables | {name: value for name, value in self.variables.items() if name not in os.environ}
        self.variables["PYTHONPATH"] = User(folder).variables["PYTHONPATH"]
        self._enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def start(self, *arguments, prefix=(), **options):
        return super().start(*arguments, prefix=[*self._enter, *prefix], **options)

    def shell(self, *command):
        return subprocess.check_output([*self._enter, *command], env=self.variables, cwd=self.folder, text=True)

    def queue(self, columns="%i"):
        return self.shell("squeue", "--noheader", f"--format={columns}").splitlines()


@pytest.fixture(scope="package")
def slurm(shared_dir):
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "nsenter", "ip"))):
        pytest.skip("needs root, and Slurm installed")
    if subprocess.run([shared_dir / "bin" / "loopback", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace")
    command = [shared_dir / "bin" / "with-slurm", sys.executable, "-c", _REPORT_AND_STAY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as cluster:
        yield json.loads(cluster.stdout.readline())


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    """One for all tests, since making a database takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def login(slurm, store, tmp_path):
    folder = tmp_path / 'it\'s 100%j "mine" $(touch x)'
    folder.mkdir()
    user = SlurmUser(folder, *slurm)
    user.variables["MLFLOW_TRACKING_URI"] = store
    yield user
    user.shell("scancel", "--me")
    wait_until(lambda: not user.queue())


@pytest.fixture
def offline(tmp_path):
    """Has no batch system."""
    return User(tmp_path, PATH=str(tmp_path / "bin"))
