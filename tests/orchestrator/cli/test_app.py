import pytest

from tests.support.cli import User

HEAVY = {"ray", "torch", "mlflow", "scipy", "matplotlib", "numpy"}


def imported(user, *arguments):
    user.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    return {line.rpartition("|")[2].strip() for line in user.run(*arguments).stderr.splitlines()}


def test_help_and_plan_load_nothing_heavy(tmp_path):
    assert not imported(User(tmp_path), "--help") & (HEAVY | {"hydra"})
    planning = imported(User(tmp_path), "plan", "experiment=demo")
    assert "hydra" in planning and not planning & HEAVY


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "precison=bf16"], "Did you mean precision?"),
        (["run", "experiment=demo", "nodes=9"], "nodes=9, but the cluster has 1 node"),
        (["show"], "no sweep under ./sweeps"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(tmp_path, arguments, words):
    ended = User(tmp_path).run(*arguments, "--json", status=2)
    assert (ended.stdout, words in ended.stderr, "Traceback" in ended.stderr) == ("", True, False)
    assert list(tmp_path.iterdir()) == []
