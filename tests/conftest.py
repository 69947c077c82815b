import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not Path("/dev/nvidiactl").exists():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if (marker := item.get_closest_marker("opt_in")) and marker.args[0] not in os.environ.get(
            "TEST_WITH", ""
        ).split(","):
            item.add_marker(pytest.mark.skip(reason=f"opt-in: set TEST_WITH={marker.args[0]}"))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def postgres():
    from tests import services  # Not at the top: a host for the GPU tests alone may lack the drivers.

    with services.postgres_folder() as folder, services.Postgres(folder) as server:
        yield server


@pytest.fixture(autouse=True)
def no_settings_of_the_developer(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("KERNELGROVE_", "OPENAI_")):
            monkeypatch.delenv(name)
