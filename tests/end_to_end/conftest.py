import pytest

from tests.support.cli import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)
