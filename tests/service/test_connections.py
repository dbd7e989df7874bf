"""HTTP as clients really speak it, the queue, and TCP. front_test.c has the deadlines."""

import json
import re
import socket

import openai
import pytest

from tests.service.models import play
from tests.service.server import events

COMPLETE = "/v1/completions"
HELLO = {"prompt": "Hi", **play("hello")}
ENDLESS = {"prompt": "Hi", **play("endless")}
KEY = "s3cret"


def raw_post(body, *headers, version="1.1"):
    payload = json.dumps(body)
    lines = [f"POST {COMPLETE} HTTP/{version}", f"Content-Length: {len(payload)}", *headers]
    return "\r\n".join([*lines, "", payload]).encode()


def exchange(server, request):
    """All that the server sends before it closes."""
    with server.connect() as client:
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def statuses(replies):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3})", replies)]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET /health HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (raw_post(HELLO, "Transfer-Encoding: chunked"), 400),
        (raw_post(HELLO, "X: " + "x" * 40_000), 431),
        (raw_post(HELLO, "X: " + "x" * 20_000), 200),
        (raw_post(HELLO, "Connection: Upgrade", "Upgrade: h2c"), 200),
        (
            b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n500000\r\n"
            + bytes(5 << 20),
            413,
        ),
    ],
    ids=["tls", "length", "two lengths", "huge header", "long header", "upgrade", "huge chunk"],
)
def test_odd_http(server, request_, status):
    replies = exchange(server, request_)
    assert statuses(replies) == [status]
    assert ("error" in json.loads(replies.split(b"\r\n\r\n", 1)[1])) == (status != 200)


def test_requests_sent_together_are_answered_in_turn(server):
    requests = [
        raw_post(HELLO | {"stream": True}),
        b"HEAD /health HTTP/1.1\r\n\r\n",
        raw_post({}),
        raw_post(HELLO),
    ]
    replies = exchange(server, b"".join(requests))
    assert statuses(replies) == [200, 200, 400, 200]
    assert b"engine_pid" not in replies


def test_a_request_may_come_a_byte_at_a_time_and_wait_for_continue(server):
    head, body = raw_post(HELLO, "Expect: 100-continue", "Connection: close").split(b"\r\n\r\n")
    with server.connect() as client:
        for byte in head + b"\r\n\r\n":
            client.sendall(bytes([byte]))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert b"Hello, world" in client.makefile("rb").read()


def test_an_http_1_0_stream_has_no_chunks(server):
    replies = exchange(server, raw_post(HELLO | {"stream": True}, version="1.0"))
    assert re.fullmatch(rb"(data: .*\n\n)+", replies.split(b"\r\n\r\n", 1)[1])


def test_those_who_only_hold_connections_shut_nobody_out(server):
    holders = [server.connect() for _ in range(300)]
    for holder in holders[-200:]:
        holder.sendall(b"GET /hea")
    assert server.answer(COMPLETE, HELLO)["choices"][0]["text"] == "Hello, world"
    assert holders[0].recv(1) == b""


def test_a_client_that_stops_reading_delays_nobody_and_loses_nothing(serve, scripted):
    server = serve(scripted(), "--context", 4096, "--slots", 1)
    unread = server.stream(COMPLETE, ENDLESS | {"max_tokens": 3000})
    assert server.answer(COMPLETE, HELLO)["choices"][0]["text"] == "Hello, world"
    pieces = [event["choices"][0]["text"] for event in unread]
    assert "".join(pieces) == "tick tock " * 1500


def test_a_full_queue_refuses_and_those_who_leave_free_their_places(serve, scripted, stalled):
    server = serve(scripted(), "--context", 65536, "--slots", 1)

    def start(body):
        return server.send(COMPLETE, body | {"stream": True}).getresponse()

    with stalled(server):
        leavers = [start(ENDLESS) for _ in range(126)]
        stayers = [start(HELLO) for _ in range(3)]
        refused = start(HELLO)
        assert (refused.status, refused.headers["Retry-After"]) == (429, "5")
        assert b"limit of 128" in refused.read()
        assert server.get("/health")[0] == 200
        for response in leavers:
            response.close()
    # Were the endless ones worked on, this would take hours.
    for response in stayers:
        assert "".join(event["choices"][0]["text"] for event in events(response)) == "Hello, world"


def test_long_prompts_wait_only_while_there_is_room_for_them(serve, scripted, stalled):
    server = serve(scripted(**{"llama.context_length": 1 << 19}), "--context", 1 << 19)
    body = {"prompt": "x" * 500_000, "stream": True}
    with stalled(server):
        responses = [server.send(COMPLETE, body).getresponse() for _ in range(5)]
        assert [response.status for response in responses] == [200] * 4 + [503]
        for response in responses:
            response.close()
    assert server.answer(COMPLETE, HELLO)["choices"][0]["text"] == "Hello, world"


def test_tcp_needs_the_key(serve, scripted, tmp_path):
    (tmp_path / "key").write_text(KEY + "\n")
    flags = "--listen", "127.0.0.1:0", "--key-file", tmp_path / "key", "--context", 256
    server = serve(scripted(), *flags)
    for wrong in ("", "Bearer", "Bearer ", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", f"Basic {KEY}"):
        for path, body in ((COMPLETE, HELLO), ("/v1/models", None), ("/nowhere", None)):
            status, reply = server.post(path, body, tcp=True, headers={"Authorization": wrong})
            assert (status, reply["error"]["code"]) == (401, "invalid_api_key")
    assert server.get("/health", tcp=True) == (200, {"status": "ok"})
    assert server.get("/health", tcp=True, headers={"x-api-key": KEY})[1]["engine_pid"] > 0

    client = openai.OpenAI(
        base_url=f"http://127.0.0.1:{server.port}/v1",
        api_key=KEY,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
    question = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none"}
    chunks = client.chat.completions.create(model="any", stream=True, **question, **play("hello"))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello, world"
    assert KEY not in server.log()
