"""What a client gets for what the model says, through the official client."""

import os
import signal

import httpx2
import openai
import pytest

from tests.service import models
from tests.service.models import play

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # what openai calls /v1/completions

HI = [{"role": "user", "content": "Hi"}]


def client_of(server):
    transport = httpx2.HTTPTransport(uds=str(server.socket))
    return openai.OpenAI(
        base_url="http://trivet/v1",
        api_key="unused",
        http_client=httpx2.Client(transport=transport),
        max_retries=0,
    )


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


def chat(client, messages=HI, **fields):
    """The reasoning, content, finish reason and length, which must be the same when streamed."""
    request = {"model": "any", "messages": messages, "extra_body": fields}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot

    def summary(reply):
        (choice,) = reply.choices
        assert choice.message.role == "assistant"
        assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
        reasoning = getattr(choice.message, "reasoning_content", "")
        return (
            reasoning,
            choice.message.content,
            choice.finish_reason,
            reply.usage.completion_tokens,
        )

    assert summary(streamed) == summary(whole)
    return summary(whole)


def complete(client, prompt="Hi", **fields):
    request = {"model": "any", "prompt": prompt, "extra_body": fields}
    text = client.completions.create(**request).choices[0].text
    chunks = client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text
    return text


def test_reasoning_is_split_from_content(client):
    assert chat(client, **play("thought")) == ("Hmm.", "Yes.", "stop", 8)
    assert chat(client, **play("thought"), max_tokens=3) == ("Hmm.\n</th", "", "length", 3)
    assert chat(client, **play("thought"), stop=["m", "."]) == ("Hmm.", "Yes", "stop", 7)


def test_no_effort_yields_content(client):
    answer = chat(client, **play("hello"), reasoning_effort="none", max_tokens=20)
    assert answer == ("", "Hello, world", "stop", 4)


def test_qwen3_may_open_its_own_thought(serve, scripted):
    client = client_of(serve(scripted("Qwen-Qwen3-0.6B"), "--context", 256))
    assert chat(client, **play("own thought"))[:2] == ("Hmm.", "Yes.")
    assert chat(client, **play("hello"))[:2] == ("", "Hello, world")


@pytest.mark.parametrize(
    ("script", "fields", "text"),
    [
        ("euro", {}, "5€\ufffd!"),
        ("euro", {"max_tokens": 3}, "5\ufffd"),
        ("euro", {"stop": "€"}, "5"),
        ("question", {"stop": ["\nQ:"]}, "ok"),
        ("question", {"stop": ["\nQ:"], "max_tokens": 2}, "ok\nQ"),
        ("question", {"stop": ["", "\nQ?", "why not"]}, "ok\nQ: why"),
        ("endless", {"repeat_penalty": 100, "max_tokens": 4}, "tick tock tick tick "),
        ("own thought", {}, "<think>\nHmm.\n</think>\n\nYes."),
        ("escapes", {}, b"".join(models.SCRIPTS["escapes"]).decode()),
        pytest.param("long", {}, "\x01€" * 800, id="long"),
    ],
)
def test_text_is_whole_and_cut_at_stop_strings(client, script, fields, text):
    assert complete(client, **play(script), **fields) == text


def test_a_prompt_is_text_or_ids_alone_or_in_a_list(client):
    second = models.FIRST_PIECE + 1
    for prompt in ("Hi", ["Hi"], [1, 2], [[1, 2]]):
        assert complete(client, prompt, **play("hello")) == "Hello, world"
    assert complete(client, [second], temperature=0) == " world"


def test_a_long_prompt_is_refused_and_a_long_answer_fills_the_context(client):
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError) as refusal:
            client.completions.create(model="any", prompt="x" * 700, stream=stream)
        assert refusal.value.code == "context_length_exceeded"
        assert refusal.value.body["message"].startswith(
            "This model's maximum context length is 512 tokens. The prompt has 700 tokens"
        )
    reply = client.completions.create(
        model="any", prompt="x" * 100, max_tokens=32000, extra_body=play("endless")
    )
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 512)


def test_the_owner_caps_answers(serve, scripted):
    client = client_of(serve(scripted(), "--context", 256, "--max-tokens", 3))
    assert complete(client, **play("endless"), max_tokens=9) == "tick tock tick "
    assert complete(client, **play("endless"), max_tokens=1) == "tick "


def test_lists_the_model_and_its_context(client):
    (model,) = client.models.list()
    assert (model.id, model.context_length) == ("scripted", 512)
    assert client.models.retrieve("org/any").id == "scripted"


# After a byte token every logit is 0, so these biases are the whole distribution.
LETTERS = {"logit_bias": {"120": 32, "121": 31.5, "122": 31}, "max_tokens": 100}
OPEN = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": 1}


@pytest.mark.parametrize(
    ("fields", "letters"),
    [
        ({}, "xyz"),
        ({"temperature": 0}, "x"),
        ({"temperature": 1e-40}, "x"),
        ({"top_p": 0}, "x"),
        ({"min_p": 1}, "x"),
        ({"top_k": 2}, "xy"),
        ({"top_p": 0.7}, "xy"),
        ({"min_p": 0.5}, "xy"),
        ({"temperature": 0, "presence_penalty": 0.7}, "xy"),
        ({"temperature": 0, "frequency_penalty": 0.1}, "xyz"),
        ({"temperature": 0, "presence_penalty": 2, "repeat_last_n": 0}, "x"),
    ],
)
def test_sampling_fields_reach_the_draw(client, fields, letters):
    assert set(complete(client, **LETTERS, **OPEN | fields)) == set(letters)


def test_a_seed_repeats_and_none_does_not(server):
    def draw(seed):
        body = {"prompt": "Hi", **LETTERS, **OPEN, "seed": seed}
        return server.answer("/v1/completions", body)["choices"][0]["text"]

    assert draw(7) == draw(7)
    assert len({draw(seed) for seed in (7, 8, None, None, -1, -1, 2**63, 2**64 - 2)}) == 8


def test_the_file_sets_default_sampling(serve, scripted):
    client = client_of(serve(scripted(None, **{"general.sampling.top_k": 2}), "--context", 256))
    assert set(complete(client, **LETTERS, seed=1)) == set("xy")


def test_a_stream_goes_on_with_a_new_engine(serve, scripted):
    server = serve(scripted(), "--context", 4096)
    body = {"prompt": "Hi", **LETTERS, **OPEN, "frequency_penalty": 0.01, "max_tokens": 4000}
    engine = server.health()["engine_pid"]
    stream = server.stream("/v1/completions", body)
    first = next(stream)["choices"][0]["text"]
    os.kill(engine, signal.SIGKILL)
    resumed = first + "".join(event["choices"][0]["text"] for event in stream)
    assert resumed == server.answer("/v1/completions", body)["choices"][0]["text"]
    assert server.health()["recoveries"] == 1


def test_a_trained_model_answers(serve, trained):
    client = client_of(serve(trained("smol.Q8_0"), "--context", 512))
    question = [{"role": "user", "content": "What is the capital of France?"}]
    _, content, finish, _ = chat(client, question, temperature=0, stop=".")
    assert (content, finish) == ("The capital of France is Paris", "stop")
    assert complete(client, "1, 2, 3, 4,", temperature=0, stop="7") == " 5, 6, "
