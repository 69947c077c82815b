import pytest

from tests import services


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def broker(folder):
    with services.Redis(folder) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(folder, broker, postgres):
    """A coordinator on Redis and PostgreSQL, with no worker yet."""
    with services.Coordinator(folder, broker=broker.url, database=postgres.new_database()) as coordinator:
        yield coordinator
