"""`trivet ask`, against the service and against a recording stand-in for it."""

import http.server
import json
import os
import pty
import socketserver
import subprocess
import threading

import pytest


def run_ask(trivet, socket, *arguments, **options):
    options = options or {"stdin": subprocess.DEVNULL}
    command = [*trivet, "ask", "--socket", socket, *arguments]
    result = subprocess.run(command, capture_output=True, check=False, timeout=120, **options)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


class Handler(http.server.BaseHTTPRequestHandler):
    def send(self, text):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))

    def do_GET(self):
        self.send(b'{"id": "stand-in"}')

    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        choices = [{"delta": delta} for delta in self.server.deltas] + [{"finish_reason": "stop"}]
        lines = [f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices]
        self.send((": keep-alive\n\n" + "".join(lines) + "data: [DONE]\n\n").encode())


@pytest.fixture
def stand_in(tmp_path_factory):
    path = tmp_path_factory.mktemp("ask") / "socket"
    with socketserver.UnixStreamServer(str(path), Handler) as server:
        server.path, server.requests, server.deltas = path, [], [{"content": "Yes."}]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def contents(request):
    return [message["content"] for message in request["messages"]]


@pytest.mark.parametrize(
    ("words", "piped", "question"),
    [
        (["Is", 'it "so"?'], b"", 'Is it "so"?'),
        ([], b"\xef\xbb\xbfOne\r\ntwo\xff\r\n", "One\ntwo\ufffd"),
        (["Sum up:"], b"text\n", "Sum up:\n\ntext"),
        (["Sum up:", "-"], b"text\n", "Sum up:\n\ntext"),
    ],
)
def test_the_question_is_the_words_and_what_is_piped(trivet, stand_in, words, piped, question):
    assert run_ask(trivet, stand_in.path, *words, input=piped) == (0, "Yes.\n", "")
    assert contents(stand_in.requests[0]) == [question]
    assert stand_in.requests[0]["enable_thinking"] is False


def test_a_pipe_that_stays_silent_is_left_out(trivet, stand_in):
    reader, writer = os.pipe()
    status, answer, notes = run_ask(trivet, stand_in.path, "Hi", stdin=reader)
    os.close(reader)
    os.close(writer)
    assert (status, answer) == (0, "Yes.\n")
    assert "left out" in notes


def test_thoughts_go_apart_and_nothing_drives_the_terminal(trivet, stand_in):
    stand_in.deltas = [{"reasoning_content": "Hm\x1b]0;x\x07"}, {"content": "a\x1b[2J\x9b\r\0\t€"}]
    assert run_ask(trivet, stand_in.path, "--think", "Hi") == (0, "a?[2J??\t€\n", "Hm?]0;x?\n")
    assert stand_in.requests[0]["enable_thinking"] is True


def test_a_chat_on_a_terminal_keeps_its_history(trivet, stand_in):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"One?\n\nTwo?\n\x04")
    status, answers, _ = run_ask(trivet, stand_in.path, "--system", "Be brief.", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (status, answers) == (0, "Yes.\nYes.\n")
    assert contents(stand_in.requests[-1]) == ["Be brief.", "One?", "Yes.", "Two?"]


def test_the_service_answers_and_its_refusals_are_shown(trivet, serve, scripted):
    server = serve(scripted(None, **{"general.sampling.temp": 0.0}), "--context", 256)
    assert "chat template" in run_ask(trivet, server.socket, "Hi")[2]

    # Greedy among equal logits: token 0, which is NUL.
    keys = {"general.sampling.temp": 0.0}
    server = serve(scripted("SmolLM2-135M-Instruct", **keys), "--context", 256)
    status, answer, notes = run_ask(trivet, server.socket, "--max-tokens", "3", "Hi")
    assert (status, answer) == (0, "???\n")
    assert "cut short" in notes
    status, answer, notes = run_ask(trivet, server.socket, "x" * 700)
    assert (status, answer) == (1, "")
    assert "maximum context length is 256 tokens" in notes


def test_a_reply_that_breaks_off_is_a_failure(trivet, stand_in, monkeypatch):
    head = b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"
    monkeypatch.setattr(Handler, "send", lambda self, text: self.wfile.write(head + text))
    status, answer, notes = run_ask(trivet, stand_in.path, "Hi")
    assert (status, answer) == (1, "Yes.\n")
    assert "went away" in notes


def test_says_when_nothing_serves_or_nothing_is_asked(trivet, tmp_path):
    status, _, notes = run_ask(trivet, tmp_path / "none", "Hi")
    assert status == 1
    assert f"nothing serves on {tmp_path}/none" in notes
    assert "there is no question" in run_ask(trivet, tmp_path / "none")[2]


def test_waits_for_a_service_that_has_only_just_been_started(trivet, server, tmp_path):
    threading.Timer(0.1, (tmp_path / "late").symlink_to, [server.socket]).start()
    status, _, notes = run_ask(trivet, tmp_path / "late", "--max-tokens", "1", "Hi")
    assert status == 0, notes
