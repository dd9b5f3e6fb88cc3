import pytest

from orchestrator.common.errors import UserError
from orchestrator.common.secrets import Scrubber, is_secret_name, redact, redact_text, restore, secret_variables


@pytest.mark.parametrize("name", ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY", "db.password", "PGPASSWORD"])
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", ["TOKENIZERS_PARALLELISM", "max_tokens", "PWD", "sort_key", "SSH_AUTH_SOCK", "PATH"])
def test_ordinary_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("postgresql://ann:s3cr@t@db:5432/runs", "postgresql://ann:***@db:5432/runs"),
        ("https://abcdef@host/x?token=abc&page=2", "https://***@host/x?token=***&page=2"),
        ("+env.vars.HF_TOKEN=hf_abc", "+env.vars.HF_TOKEN=***"),
        ("tracking.uri=http://host?api_key=abc", "tracking.uri=http://host?api_key=***"),
        ("sqlite:////data/a@b/mlflow.db", "sqlite:////data/a@b/mlflow.db"),
    ],
)
def test_secrets_in_text(text, stored):
    assert redact_text(text) == stored


def test_a_stored_configuration_is_put_together_again_from_the_environment():
    config = {"env": {"vars": {"HF_TOKEN": "hf_abc"}}, "workload": {"argv": ["train", "--password", "pw", "--n=2"]}}
    stored = redact(config)
    assert stored["workload"]["argv"] == ["train", "--password", "***", "--n=2"]
    assert restore(stored, secret_variables(config)) == config
    with pytest.raises(UserError, match="Export its value as HF_TOKEN"):
        restore(stored, {})


def test_a_secrets_text_is_scrubbed_wherever_it_appears():
    scrubber = Scrubber([{"A_TOKEN": "long-enough", "USE_AUTH": "1", "PROXY": "http://u:proxy-pass@h"}])
    assert scrubber.value({"lines": ["1 long-enough proxy-pass"]}) == {"lines": ["1 *** ***"]}
