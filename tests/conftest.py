"""Fixtures for the tests that use trivet from outside.

`make test` runs them all against build/trivet. It runs them again against the ASan and UBSan build,
less those marked `unsanitized`, as using a trained model does. A parameter `device` of "gpu" marks
a test `gpu`.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.trained import twins

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--trivet", default=ROOT / "build/trivet", help="the program to test")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("device") == "gpu":
            item.add_marker("gpu")
        if "trained" in item.fixturenames:
            item.add_marker("unsanitized")


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the program's default folders away from those of whoever runs the tests."""
    for variable in ("XDG_STATE_HOME", "XDG_RUNTIME_DIR"):
        os.environ[variable] = str(tmp_path_factory.mktemp("xdg"))


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports():
    """Fails the run on any report, even from a process whose death the service survives."""
    folder = Path(tempfile.mkdtemp(prefix="trivet-sanitizers-"))
    folder.chmod(0o1733)  # under root, the front becomes another user
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        os.environ[variable] = f"{os.environ.get(variable, '')}:log_path={folder}/report"
    yield
    reports = [report.read_text() for report in folder.iterdir()]
    shutil.rmtree(folder)
    assert not reports, "\n".join(reports)


@pytest.fixture(scope="session")
def trivet(pytestconfig):
    """The start of a command line that runs the program."""
    return [str(Path(pytestconfig.getoption("trivet")).resolve())]


@pytest.fixture(scope="session")
def trivet_on(trivet):
    """The same, for a command line that will say `--device DEVICE`."""
    return lambda device: (
        [str(ROOT / "tests/with-lavapipe"), *trivet] if device == "gpu" else trivet
    )


@pytest.fixture(scope="session")
def data():
    return ROOT / "tests/data"


@pytest.fixture(scope="session")
def trained():
    """The path of SmolLM2 or a twin of it, by name, made on first use."""
    return twins.path
