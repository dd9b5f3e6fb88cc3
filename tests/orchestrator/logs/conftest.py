import io
from textwrap import dedent

import pytest

from orchestrator.logs.read import read_log


@pytest.fixture
def read():
    def read(content, **options):
        return read_log(io.BytesIO(dedent(content).encode() if isinstance(content, str) else content), **options)

    return read
