"""The manual's `sweepbench` commands are executed, as far as a machine without a cluster can."""

import re
import shlex
import shutil

import pytest
import typer.main
from typer.testing import CliRunner

from orchestrator.cli.app import build_app
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.fit import fit_plan, require_possible
from orchestrator.plan.planner import make_plan
from tests.support.cli import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
SWEEP = REPOSITORY / "tests" / "fixtures" / "sweep-v1"
LOG = "".join(
    f"Epoch: [0][{step}/100]\tTime 0.500 (0.500)\tData 0.001 (0.001)\tLoss 2.0 (2.0)\n" for step in range(20, 40)
)
FILES = {
    **dict.fromkeys(("train.log", "a.log", "b.log", "fp32.log", "fp16.log", "mi300/*.log", "h100/*.log"), LOG),
    **dict.fromkeys(("train.py", "fit.py"), "def run(bench):\n    pass\n"),
    "benchmark.yml": "problem_scale: 6\n",
    "site.yaml": "version: 1\nwarnings: []\n",
}


def commands():
    for page in PAGES:
        for block in re.findall(r"^```(?:sh|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            for line in block.replace("\\\n", " ").splitlines():
                if command := re.match(r"(?:\$ )?sweepbench (.*)", line):
                    yield shlex.split(command[1], comments=True)


def parsed(words):
    command = typer.main.get_command(build_app()).commands[words[0]]
    return command.make_context(words[0], words[1:]).params


def starts_something(words):
    remote = any("://" in word for word in words)
    return (
        remote
        or words[0] in ("nodes", "selftest", "ui", "resume")
        or (words[0] == "reproduce" and "--export" not in words)
    )


SWEEPS = [words for words in commands() if words[0] in ("run", "plan")]
OTHERS = [words for words in commands() if words not in SWEEPS]


@pytest.fixture
def users_files(working_folder):
    for name, text in FILES.items():
        (working_folder / name).parent.mkdir(exist_ok=True)
        (working_folder / name).write_text(text)
    return working_folder


@pytest.mark.parametrize("words", SWEEPS, ids=" ".join)
def test_each_sweep_plans(words, users_files):
    plan = make_plan(list(parsed(words)["overrides"]), [])
    fit_plan(plan, lambda config: None)
    require_possible(plan)


@pytest.mark.parametrize("words", [words for words in OTHERS if starts_something(words)], ids=" ".join)
def test_each_command_that_needs_nodes_or_a_server_parses(words):
    assert parsed(words)


@pytest.mark.slow
def test_the_other_commands_run(users_files):
    sweep = SweepFolder(SWEEP).id
    manifest = shutil.copytree(SWEEP, users_files / "sweeps" / sweep) / "sweep.json"
    manifest.write_text(manifest.read_text().replace("/home/user", str(users_files)))
    for words in (words for words in OTHERS if not starts_something(words)):
        named = [re.sub(r"\[?(FIRST_)?SWEEP\]?|^first(?=/)", sweep, word) for word in words if word != "SECOND_SWEEP"]
        named = [re.sub(r"/(TRIAL|t\d)$", "/t1", word) for word in named]
        named += ["--dry-run"] if words[0] == "investigate" else []
        named += [sweep] if words[0] == "compare" and sweep not in named else []
        ended = CliRunner().invoke(build_app(), named)
        assert ended.exit_code == 0, (named, ended.output, ended.exception)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
