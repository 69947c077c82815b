import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

HAS_GPU = Path("/dev/nvidiactl").exists()
LONGEST_FIRST = "faults commands cases workers firings pages export access alone whole_models problems deploy"
"""So that no process is left with one of these files when the others have finished."""


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FIRST.split())}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if (marker := item.get_closest_marker("opt_in")) and marker.args[0] not in os.environ.get(
            "TEST_WITH", ""
        ).split(","):
            item.add_marker(pytest.mark.skip(reason=f"opt-in: set TEST_WITH={marker.args[0]}"))


@pytest.fixture(scope="session", autouse=True)
def one_core_each():
    """Judges take turns by a file in the temporary folder. With one for all, parallel tests would mostly wait."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")  # On shared cores a waiting thread only spins.
        patch.setenv("TEST_FLUSH_BYTES", str(32 << 20))
        if not HAS_GPU:
            patch.setattr(tempfile, "tempdir", folder)
            patch.setenv("TMPDIR", folder)
        yield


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
