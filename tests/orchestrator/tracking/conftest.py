import pytest

from orchestrator.tracking.client import open_client


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Making one takes seconds, and copying it does not."""
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    open_client(f"sqlite:///{path}", create=True)
    return path.read_bytes()


@pytest.fixture
def new_store(empty_database, tmp_path):
    def make(name):
        (tmp_path / name).write_bytes(empty_database)
        return f"sqlite:///{tmp_path / name}"

    return make


@pytest.fixture
def uri(new_store):
    return new_store("my store.db")
