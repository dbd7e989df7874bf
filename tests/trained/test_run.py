"""`make run`, from a model's path to a printed answer and a stopped service."""

import os
import subprocess


def run(trivet, model, folder):
    settings = {
        "MODEL": str(model),
        "QUESTION": "What is the capital of France?",
        "SERVE": "--device cpu --context 512 --max-tokens 24",
        "TMPDIR": str(folder),
    }
    # Capturing waits for every process that holds the pipes, so none may be left running.
    command = ["image/run", *trivet]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert not list(folder.glob("tmp.*"))
    return done


def test_prints_a_trained_models_answer(trivet, trained, tmp_path):
    done = run(trivet, trained("smol.Q8_0"), tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout


def test_fails_with_the_services_complaint(trivet, tmp_path):
    model = tmp_path / "not a model.gguf"
    model.write_text("<html>Sign in to download this file</html>")
    done = run(trivet, model, tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "GGUF" in done.stderr
