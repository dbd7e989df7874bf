import pytest

from tests.fault.rig import Machine
from tests.service import models


@pytest.fixture
def machine(tmp_path, trivet):
    machine = Machine(tmp_path, trivet)
    yield machine
    running = [server for server in machine.servers if server.process.poll() is None]
    assert [server.log() for server in running if server.stop() != 0] == []


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Says fixed things, and gives NaN for a prompt with a "~" in it."""
    path = tmp_path_factory.mktemp("model") / "scripted.gguf"
    return models.write_scripted(path, {"llama.context_length": 4096}, poison=ord("~"))
