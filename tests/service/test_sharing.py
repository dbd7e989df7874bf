"""Requests share slots and pages on a real executor, and none shows in another's answer."""

import pytest

COMPLETE = "/v1/completions"


def request(seed):
    return {
        "prompt": f"{seed} tell me more. " * (5 + seed),
        "max_tokens": 60,
        "seed": seed,
        "temperature": 1,
        "frequency_penalty": 0.3,
        "ignore_eos": True,
    }


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_an_answer_in_a_crowded_pool_is_the_answer_alone(serve, stalled, data, device):
    model = data / "tiny/qwen35-had2-tied.PQ2_0.gguf"
    server = serve(model, "--slots", 3, "--context", 384, device=device)
    alone = [server.answer(COMPLETE, request(seed))["choices"][0]["text"] for seed in range(4)]
    assert len(set(alone)) == 4

    # Two prompts of one page start together, and each then needs a second of the three.
    with stalled(server):
        streams = [server.stream(COMPLETE, request(seed)) for seed in range(4)]
    assert ["".join(event["choices"][0]["text"] for event in it) for it in streams] == alone
