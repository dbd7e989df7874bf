"""Services with a console. Each has a state folder and a /proc and /sys of its own."""

import subprocess

import pytest

from tests.console.wires import Cable
from tests.service.conftest import scripted, stalled, starter  # noqa: F401 (fixtures)


@pytest.fixture(scope="session")
def model(scripted):  # noqa: F811
    return scripted()


@pytest.fixture
def system(tmp_path):
    """Stands for the machine's root folder."""
    (tmp_path / "system/proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "system/proc/sysrq-trigger").touch()
    return tmp_path / "system"


@pytest.fixture
def cable(tmp_path):
    with Cable(tmp_path) as cable:
        yield cable


@pytest.fixture
def serve(trivet_on, tmp_path_factory, tmp_path, system, cable):
    """As in tests/service. With no model it takes None; with `serial`, it is on the cable."""
    with starter(trivet_on, tmp_path_factory) as start:

        def serve(model, *flags, serial=False, **options):
            flags = ["--state-dir", tmp_path / "state", "--system-root", system, *flags]
            flags += ["--serial", cable.board] if serial else []
            return start(model or "--model=", *flags, **options)

        yield serve


@pytest.fixture
def ctl(trivet):
    """ctl(server or tty, command, status=0) returns all that it prints."""

    def run(place, command="", status=0, script=""):
        where = ["--socket", place.socket] if hasattr(place, "socket") else ["--serial", place]
        result = subprocess.run(
            [*trivet, "ctl", *where, *command.split()],
            input=script,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert all(len(line) <= 80 for line in result.stdout.splitlines())
        return result.stdout + result.stderr

    return run
