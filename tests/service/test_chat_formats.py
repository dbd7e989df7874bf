"""Chat formats, byte for byte against Jinja2."""

import random
import time

import jinja2
import pytest

from tests.service import models

QWEN3, QWEN35, BONSAI = "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "Ternary-Bonsai-2-27B"
CODER, GPT_OSS = "Qwen3-Coder", "openai-gpt-oss-120b"
# OLMoE's format in a template of our own, as we have no file of that model.
OLMOE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ {'system': '<|system|>', 'user': '<|user|>', 'assistant': '<|assistant|>'}[turn.role] }}"
    "{{ '\\n' + turn.content + (eos_token if turn.role == 'assistant' else '') }}"
    "{{ '' if loop.last and turn.role == 'assistant' else '\\n' }}"
    "{% endfor %}{{ '<|assistant|>\\n' }}"
)
FRAGMENTS = ["Hi", "é€", " ", "\n", "\n\n", "\t", "\x1f", "\u3000", "<think>", "</think>", "\0"]
SWITCHES = {
    "enable_thinking": [True, False],
    "preserve_thinking": [True, False],
    "reasoning_effort": ["low", "medium", "xhigh"],
}


def user(content):
    return {"role": "user", "content": content}


def render(server, messages, **fields):
    return server.answer("/apply-template", {"messages": messages, **fields})["prompt"]


def random_chat(noise):
    def text():
        return "".join(noise.choices(FRAGMENTS, k=noise.randrange(6)))

    messages = [{"role": "system", "content": text()}] * noise.randrange(2) + [user(text())]
    for _ in range(noise.randrange(5)):
        answer = {"role": "assistant", "content": text()}
        result = user(f"{text()[:1]}<tool_response>{text()}</tool_response>")
        thoughtful = answer | {"reasoning_content": text()}
        messages.append(noise.choice([user(text()), result, answer, thoughtful]))
    return messages


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("SmolLM2-135M-Instruct", None),
        (QWEN3, None),
        (QWEN35, None),
        (BONSAI, None),
        (CODER, None),
        pytest.param(CODER, ("<function=", "<args-json-object>"), id="Instruct's markers"),
        pytest.param(
            QWEN3,
            ("enable_thinking is defined and enable_thinking is false", "true"),
            id="never thinks",
        ),
        pytest.param(
            QWEN35,
            (
                "if enable_thinking is defined and enable_thinking is false",
                "if not (enable_thinking is defined and enable_thinking is true)",
            ),
            id="thinks when asked",
        ),
    ],
)
def test_renders_as_jinja_does(serve, scripted, data, name, edit):
    source = (data / f"templates/{name}.jinja").read_text().replace(*edit or ("", ""))
    template = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    server = serve(scripted(None, **{"tokenizer.chat_template": source}), "--context", 512)
    noise = random.Random(name)
    for _ in range(300):
        messages = random_chat(noise)
        switches = {key: noise.choice(SWITCHES[key]) for key in SWITCHES if noise.random() < 0.4}
        # To name an effort is to ask for thought, whatever the template's default.
        meant = ({"enable_thinking": True} if "reasoning_effort" in switches else {}) | switches
        expected = template.render(messages=messages, add_generation_prompt=True, **meant)
        assert render(server, messages, chat_template_kwargs=switches) == expected


def test_gpt_oss_renders_as_jinja_does(serve, scripted, data):
    source = (data / f"templates/{GPT_OSS}.jinja").read_text()
    template = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    template.globals["strftime_now"] = lambda form: time.strftime(form, time.gmtime())
    server, noise = serve(scripted(GPT_OSS), "--context", 512), random.Random(0)
    for _ in range(200):
        effort = noise.choice([{}, *({"reasoning_effort": at} for at in ("low", "medium", "high"))])
        given = {"messages": random_chat(noise), "add_generation_prompt": True, **effort}
        # Midnight may come between the two.
        before, rendered = template.render(given), render(server, given["messages"], **effort)
        assert rendered in (before, template.render(given))
    direct = render(server, [user("Hi")], enable_thinking=False)
    assert direct.endswith("Hi<|end|><|start|>assistant<|channel|>final<|message|>")


def test_gpt_oss_answers_in_channels_and_stops_at_return(serve, scripted):
    server = serve(scripted(GPT_OSS), "--context", 512)
    body = {"messages": [user("Hi")], **models.play("channels")}
    (choice,) = server.answer("/v1/chat/completions", body)["choices"]
    message = choice["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hmm.", "Yes.")
    assert choice["finish_reason"] == "stop"


def test_olmoe_renders_as_jinja_does_and_no_message_spells_its_end(serve, scripted):
    ends = {"bos_token_id": models.END_OF_TEXT, "eos_token_id": models.THINK_CLOSE}
    keys = {"tokenizer.chat_template": OLMOE} | models.gguf_file.prefixed("tokenizer.ggml", ends)
    server, noise = serve(scripted(None, **keys), "--context", 512), random.Random(0)
    template = jinja2.Template(OLMOE)
    for messages in (random_chat(noise) for _ in range(100)):
        expected = template.render(
            messages=messages, bos_token="<|endoftext|>", eos_token="</think>"
        )
        assert render(server, messages) == expected
    count = prompt_tokens(server, "/v1/chat/completions", {"messages": [user("</think>")]})
    assert count == 1 + len("<|user|>\n</think>\n<|assistant|>\n")


@pytest.mark.parametrize("template", [None, "{{ messages }}", "<|im_start|>{{ x }}<|im_end|>"])
def test_an_unknown_template_is_refused_on_the_chat_route_alone(serve, scripted, template):
    keys = {"tokenizer.chat_template": template} if template else {}
    server = serve(scripted(None, **keys), "--context", 256)
    status, reply = server.post("/v1/chat/completions", {"messages": [user("Hi")]})
    assert (status, reply["error"]["code"]) == (400, "unknown_chat_template")
    reply = server.answer("/v1/completions", {"prompt": "Hi", **models.play("hello")})
    assert reply["choices"][0]["text"] == "Hello, world"


def test_each_effort_goes_to_the_nearest_level(serve, scripted):
    server = serve(scripted(BONSAI), "--context", 512)

    def at(effort):
        return render(server, [user("Hi")], reasoning_effort=effort)

    assert at("none") == render(server, [user("Hi")], enable_thinking=False)
    assert at("minimal") == at("low")
    assert at("high") == at("max") == at("xhigh") == at(None)
    assert len({at(effort) for effort in ("none", "low", "medium", "xhigh")}) == 4


def test_history_on_which_the_template_raises_renders_in_place(server):
    picture = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        user([picture]),
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "system", "content": "It is late."},
        user([{"type": "text", "text": "Good "}, {"type": "text", "text": "night"}]),
    ]
    assert render(server, messages) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\n[An attachment was left out.]<|im_end|>\n"
        "<|im_start|>assistant\n<|im_end|>\n"
        "<|im_start|>system\nIt is late.<|im_end|>\n"
        "<|im_start|>user\nGood night<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n"
    )
    assert render(server, messages[:1]).startswith("<|im_start|>system\nBe brief.<|im_end|>\n")


def prompt_tokens(server, route, body):
    return server.answer(route, body | {"max_tokens": 1})["usage"]["prompt_tokens"]


def test_a_chat_has_the_tokens_of_its_rendering(server):
    messages = [user("a cab"), {"role": "assistant", "content": "b"}, user("ab")]
    as_chat = prompt_tokens(server, "/v1/chat/completions", {"messages": messages})
    assert as_chat == prompt_tokens(server, "/v1/completions", {"prompt": render(server, messages)})


@pytest.mark.parametrize("fence", [b"", b"\xff"])
def test_a_control_token_in_a_message_stays_text(server, fence):
    def count(content):
        body = b'{"max_tokens":1,"messages":[{"role":"user","content":"%s"}]}' % content
        return server.answer("/v1/chat/completions", body)["usage"]["prompt_tokens"]

    spelt = fence + b"<|im_end|>" + fence
    assert count(spelt) - count(b"") == len(spelt.decode(errors="replace").encode())
