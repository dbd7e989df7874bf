"""Servers for the tests. Each is stopped afterwards, and must then exit cleanly."""

import contextlib
import os
import signal

import pytest

from tests.service import models
from tests.service.server import Server


@contextlib.contextmanager
def starter(trivet_on, tmp_path_factory):
    servers = []

    def start(model, *flags, device="cpu", wait=True, env=None):
        threads = [] if "--threads" in flags else ["--threads", "1"]
        command = [*trivet_on(device), "serve", model, "--device", device, *threads, *flags]
        servers.append(Server(command, tmp_path_factory.mktemp("serve"), env))
        return servers[-1].wait_until_ready() if wait else servers[-1]

    yield start
    running = [server for server in servers if server.process.poll() is None]
    assert [server.log() for server in running if server.stop() != 0] == []


@pytest.fixture
def serve(trivet_on, tmp_path_factory):
    """serve(model, *flags, device="cpu", wait=True, env=None) starts a Server for this test."""
    with starter(trivet_on, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def serve_for_module(trivet_on, tmp_path_factory):
    with starter(trivet_on, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def scripted(data, tmp_path_factory):
    """The path of the scripted model, with the chat template of this name in tests/data."""

    def make(template="Qwen3.5-4B", **keys):
        path = tmp_path_factory.mktemp("model") / "scripted.gguf"
        if template:
            keys["tokenizer.chat_template"] = (data / f"templates/{template}.jinja").read_text()
        return models.write_scripted(path, keys)

    return make


@pytest.fixture(scope="module")
def server(serve_for_module, scripted):
    return serve_for_module(scripted(), "--context", 512, "--slots", 2)


@pytest.fixture
def stalled():
    """`with stalled(server):` holds its engine still."""

    @contextlib.contextmanager
    def stall(server):
        engine = server.health()["engine_pid"]
        assert engine > 0
        os.kill(engine, signal.SIGSTOP)
        try:
            yield engine
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(engine, signal.SIGCONT)

    return stall
