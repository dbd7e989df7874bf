"""These tests need `make faked`, so `make test-static` runs them and `make test` does not."""

import pytest

from image.models.gguf_file import Type
from tests.bench import random_model
from tests.static.faked import BC250, BOARDS, Machine


@pytest.fixture(scope="session")
def bonsai(tmp_path_factory):
    """Bonsai 2 27B's header over a sparse file."""
    path = tmp_path_factory.mktemp("model") / "27B.gguf"
    random_model.write(path, "27B", Type.PQ2_0, rotated=True, hollow=True)
    return path


@pytest.fixture(scope="session")
def tiny(data):
    return data / "tiny/qwen35-had1-mtp.PQ2_0.gguf"


@pytest.fixture(params=BOARDS, ids=lambda board: board.name)
def board(request):
    return request.param


@pytest.fixture
def machine(tmp_path, board):
    return Machine(tmp_path, board)


@pytest.fixture
def bc250(tmp_path):
    return Machine(tmp_path, BC250)
