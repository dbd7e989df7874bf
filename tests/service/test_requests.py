"""Bad and odd requests: each gets its answer or a named refusal, and the next is served."""

import json
import random

import pytest

from tests.service.models import play

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
LAMP = {"type": "function", "function": {"name": "lamp"}}


def said(content, role="user", **fields):
    return {"messages": [{"role": role, "content": content, **fields}]}


def assert_refused(server, path, body, status, words):
    got, reply = server.post(path, body)
    assert set(reply["error"]) == {"message", "type", "code", "param"}
    assert (got, reply["error"]["type"]) == (status, "invalid_request_error")
    assert words in reply["error"]["message"]
    assert server.post(CHAT, HI)[0] == 200


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("messages", None),
        ("messages", []),
        ("messages", "Hi"),
        ("messages", HI["messages"] * 4097),
        ("temperature", -1),
        ("temperature", "hot"),
        ("top_p", 1.5),
        ("top_k", 2.5),
        ("seed", 1e30),
        ("max_tokens", 0),
        ("max_completion_tokens", -5),
        ("stream", "yes"),
        ("stop", [1]),
        ("stop", ["x"] * 17),
        ("stop", "x" * 257),
        ("logit_bias", {"99999": 1}),
        ("logit_bias", {"x": 1}),
        ("logit_bias", {"1": 101}),
        ("logit_bias", [[1, 1]]),
        ("reasoning_effort", "vast"),
        ("n", 2),
        ("logprobs", True),
        ("tools", [LAMP]),
        ("functions", [LAMP["function"]]),
        ("tool_choice", "required"),
        ("response_format", {"type": "json_object"}),
        ("grammar", 'root ::= "x"'),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_or_unsupported_field_is_refused_by_name(server, field, value):
    assert_refused(server, CHAT, HI | {field: value}, 400, f"'{field}'")


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (CHAT, b"", 400, "not JSON"),
        (CHAT, b'{"messages": [', 400, "not JSON"),
        (CHAT, b'{"x": "\\ud8', 400, "not JSON"),
        (CHAT, b"[" * 5000 + b"]" * 5000, 400, "JSON object"),
        (CHAT, b'{"x":[' + b"0," * 2_000_000 + b"0]}", 413, "each JSON value"),
        (CHAT, b" " * (5 << 20), 413, "limit of 4194304 bytes"),
        (CHAT, said("x" * (3 << 20)), 413, "limit of 2097152 bytes"),
        (CHAT, said(7), 400, "messages[0]: 'content'"),
        (CHAT, said([{"type": "text"}]), 400, "'text'"),
        (CHAT, said("x", "wizard"), 400, "'role'"),
        (CHAT, said("x", "tool"), 400, "'tool'"),
        (CHAT, said(None, "assistant", tool_calls=[LAMP]), 400, "'tool_calls'"),
        (CHAT, said([{"type": "image_url", "image_url": {}}]), 400, "'image_url'"),
        (CHAT, None, 405, "POST"),
        (COMPLETE, {}, 400, "'prompt'"),
        (COMPLETE, {"prompt": ""}, 400, "empty"),
        (COMPLETE, {"prompt": ["a", "b"]}, 400, "more than one"),
        (COMPLETE, {"prompt": [1, 99999]}, 400, "prompt[1]"),
        (COMPLETE, {"prompt": "x", "logprobs": 0}, 400, "'logprobs'"),
        ("/tokenize", {"content": 1}, 400, "'content'"),
        ("/detokenize", {"tokens": [-1]}, 400, "tokens[0]"),
        ("/v1/embeddings", {"input": "x"}, 404, "embeddings"),
        ("/v2/chat", None, 404, "/v2/chat"),
        ("/" + "x" * 600, None, 414, "URL"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_a_4xx_that_says_why(server, path, body, status, words):
    assert_refused(server, path, body, status, words)


def test_what_the_answer_does_not_depend_on_is_accepted(server):
    extras = {
        "model": "gpt-9",
        "n": 1,
        "logprobs": False,
        "response_format": {"type": "text"},
        "tools": [{"type": "web_search"}],
        "tool_choice": "auto",
        "stop": None,
        "max_tokens": None,
        "max_completion_tokens": 20.0,
        "not_yet_invented": {"x": [1]},
        "enable_thinking": False,
    }
    body = b"\xef\xbb\xbf" + json.dumps(HI | extras | play("hello")).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    _, reply = server.post("/chat/completions/?api-version=1", body, headers=form)
    assert reply["choices"][0]["message"]["content"] == "Hello, world"


@pytest.mark.parametrize(
    ("spelt", "text"),
    [
        (b"a\xffc", "a\ufffdc"),
        (b"\xe2\x82", "\ufffd"),
        (b"\xed\xa0\x80", "\ufffd" * 3),
        (rb"\ud83d", "\ufffd"),
        (rb"\uDE00\ud83d\ud83d\ude00", "\ufffd\ufffd😀"),
        (rb"\\ud83d\u0000\ud7ff", "\\ud83d\0\ud7ff"),
    ],
)
def test_ill_formed_text_becomes_the_replacement_character(server, spelt, text):
    assert server.answer("/tokenize", b'{"content":"%s"}' % spelt)["tokens"] == [*text.encode()]


def test_ill_formed_tokens_are_mended_as_python_does(server):
    edges = b'a"\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5'
    raw = bytes(random.Random(1).choices(edges, k=20_000))
    reply = server.answer("/detokenize", {"tokens": [*raw]})
    assert reply["content"] == raw.decode(errors="replace")


def test_no_value_in_any_field_gives_a_5xx(server):
    noise = random.Random(1)
    fields = [
        "prompt",
        "messages",
        "stop",
        "seed",
        "top_k",
        "logit_bias",
        "tools",
        "reasoning",
        "stream_options",
    ]
    fields += [
        "chat_template_kwargs",
        "content",
        "role",
        "type",
        "text",
        "tokens",
        "enable_thinking",
        "1",
    ]

    def value(depth):
        if depth and noise.random() < 0.6:
            items = {key: value(depth - 1) for key in noise.sample(fields, noise.randrange(4))}
            return noise.choice([items, [*items.values()]])
        return noise.choice([None, True, 0, -1, 2**64, 1e300, 0.5, "", "user", "\ud800"])

    statuses = set()
    for _ in range(400):
        body = HI | {"prompt": "x"} | {key: value(3) for key in noise.sample(fields, 2)}
        path = noise.choice([CHAT, COMPLETE, "/apply-template", "/tokenize", "/detokenize"])
        statuses.add(server.post(path, body)[0])
    assert statuses == {200, 400}
