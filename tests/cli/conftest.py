import json
import subprocess

import pytest


class Cli:
    def __init__(self, command):
        self.command = command

    def run(self, *arguments, **options):
        line = [*self.command, *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)

    def report(self, *arguments, **options):
        result = self.run(*arguments, "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, status, *arguments):
        """The one line of a command that fails."""
        result = self.run(*arguments)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        (line,) = result.stderr.splitlines()
        return line


@pytest.fixture
def cli(trivet):
    return Cli(trivet)


@pytest.fixture
def model(data):
    return data / "tiny/qwen35-had2-tied.PQ2_0.gguf"
