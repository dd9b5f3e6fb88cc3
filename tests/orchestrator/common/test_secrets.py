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


@pytest.mark.parametrize(
    "value",
    [
        {"pad_token": "<pad>", "pass": "backward", "USE_AUTH": "true", "HF_TOKEN_PATH": "/home/ann/token", "token": 7},
        ["train", "--use-auth-token", "--epochs", "3"],
        "apptainer exec docker://ubuntu:22.04@sha256:0a1b python",
        "postgresql+psycopg2://ann@db/runs abfss://data@lake/x ssh://git@host/repo",
        "echo *** start ***",
    ],
)
def test_ordinary_values_are_stored_as_they_are(value):
    assert restore(redact({"value": value}), {}) == {"value": value}


@pytest.mark.parametrize(
    "config",
    [
        {"argv": ["sh", "-c", "train --api-key zq81x --n 2"]},
        {"override": "workload.argv=[train,--password,zq81x]"},
        {"header": "Authorization: Bearer zq81x.0123"},
        {"SLURM_JWT": "zq81x"},
    ],
)
def test_secrets_inside_other_text_are_hidden_and_restored(config):
    assert "zq81x" not in repr(redact(config))
    assert restore(redact(config), secret_variables(config)) == config


def test_a_password_that_reads_as_a_number_is_hidden():
    assert redact({"password": 81726354}) == {"password": "***"}


def test_a_password_that_is_a_plain_word_does_not_spoil_other_text():
    assert Scrubber([{"DB_PASSWORD": "python"}]).text("workload=python") == "workload=python"


def test_other_spellings_of_a_secret_are_scrubbed():
    scrubber = Scrubber([{"TLS_KEY": "first-line-of-a-key\nsecond-line-of-a-key", "DB": "mysql://ann:p%40ss-1@db"}])
    assert scrubber.text("second-line-of-a-key p@ss-1") == "*** ***"
