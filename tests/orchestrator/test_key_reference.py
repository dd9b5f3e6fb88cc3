from orchestrator.plan.reference import reference
from tests.conftest import REPOSITORY


def test_the_reference_of_keys_is_current():
    written = (REPOSITORY / "docs" / "keys.md").read_text(encoding="utf-8")
    assert written == reference(), "run scripts/write_reference"
