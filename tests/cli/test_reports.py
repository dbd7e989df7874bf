"""plan, bench and score."""

import numpy as np
import pytest

PARTS = ["weights_bytes", "kv_bytes", "state_bytes", "work_bytes"]


def test_a_plan_adds_up_and_follows_the_settings(cli, model):
    small, large = (
        cli.report("plan", model, "--device", "cpu", "--slots", slots, "--context", context)
        for slots, context in [(1, 256), (3, 1024)]
    )
    assert small["total_bytes"] == sum(small[part] for part in [*PARTS, "service_bytes"])
    assert large["kv_bytes"] == 4 * small["kv_bytes"] > 0
    assert large["state_bytes"] == 3 * small["state_bytes"] > 0
    assert large["weights_bytes"] == small["weights_bytes"]


def test_the_default_context_gives_each_slot_the_trained_length(cli, model):
    plan = cli.report("plan", model, "--device", "cpu", "--slots", 3)
    assert plan["context"] == 3 * plan["request_context"]


def test_a_plan_for_a_board_needs_no_gpu(cli, model):
    plan = cli.report("plan", model, "--board", "bc250", env={"VK_DRIVER_FILES": "/nowhere"})
    assert "BC-250" in plan["device"]
    assert plan["available_bytes"] == 13 << 30
    assert plan["total_bytes"] == sum(plan[part] for part in PARTS) + plan["service_bytes"]
    assert "bc250" in cli.refusal(1, "plan", model, "--board", "bc251")
    assert "Strix Halo" in cli.report("plan", model, "--board", "Strix_Halo")["device"]


def test_auto_says_why_it_took_the_cpu(cli, model, tmp_path):
    no_driver = {"VK_DRIVER_FILES": "/nowhere", "XDG_STATE_HOME": str(tmp_path)}
    first_line = cli.run("plan", model, env=no_driver).stdout.splitlines()[0]
    assert "on CPU" in first_line
    assert "no GPU: " in first_line
    assert cli.run("plan", model, "--device", "gpu", env=no_driver).returncode == 1


def test_too_large_is_refused_with_the_remedy(cli, model):
    refusal = cli.refusal(1, "bench", model, "--device", "cpu", "--batch", 64, "--depth", "16384K")
    assert "is free on CPU" in refusal
    assert "lower --depth" in refusal


def test_bench_gives_each_cell_a_rate(cli, model):
    flags = ["--device", "cpu", "--tokens", 3, "--repeats", 2]
    report = cli.report("bench", model, *flags, "--prefill", "7,200", "--depth", "0,127")
    assert [tuple(cell.values())[:4] for cell in report["cells"]] == [
        (*work, depth)
        for depth in (0, 127)
        for work in [("prefill", 7, 1), ("prefill", 200, 1), ("decode", 3, 1), ("decode", 3, 8)]
    ]
    assert all(cell["tokens_per_second"] > 0 for cell in report["cells"])
    table = cli.run("bench", model, *flags, "--prefill", 0, "--batch", 2).stdout.splitlines()
    assert [row.split()[:3] for row in table[1:]] == [["decode", "3", "2"]]


@pytest.fixture
def score(cli, model, tmp_path):
    def run(ids, *flags):
        out = tmp_path / "logits"
        arguments = ["--ids", "/dev/stdin", "--logits", out, "--device", "cpu", *flags]
        report = cli.report("score", model, *arguments, input=" \r\n".join(map(str, ids)))
        return report, np.fromfile(out, "<f4").reshape(len(ids), -1)

    return run


def test_perplexity_follows_from_the_logits_of_each_window(score):
    ids = np.random.default_rng(1).integers(0, 256, 25)
    report, logits = score(ids, "--window", 10, "--batch", 4)
    assert np.array_equal(logits[10:20], score(ids[10:20])[1])
    predicted = np.array([at for at in range(25) if at % 10])
    rows = logits[predicted - 1].astype(np.float64)
    surprise = np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(22), ids[predicted]]
    assert (report["tokens"], report["predictions"]) == (25, 22)
    assert report["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-5)


def test_one_token_has_logits_and_no_perplexity(score):
    report, logits = score([5])
    assert report["perplexity"] is None
    assert np.array_equal(logits, score([5, 6])[1][:1])


def test_a_text_scores_the_same_from_windows(cli, model, tmp_path):
    text, reports = tmp_path / "text", []
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        text.write_text("Ein Kessel,\nzwei Töpfe.\n", encoding, newline=newline)
        reports.append(cli.report("score", model, "--text", text, "--device", "cpu"))
    assert reports[0]["predictions"] > 10
    assert reports == [reports[0]] * 3


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ("1 2 264", "item 3, '264', is not a token id from 0 to 263"),
        ("1,2", "'1,2'"),
        ("\n", "nothing"),
    ],
)
def test_bad_ids_are_named_and_old_logits_kept(cli, model, tmp_path, ids, words):
    (tmp_path / "ids").write_text(ids)
    (tmp_path / "out").write_text("old")
    assert words in cli.refusal(
        1, "score", model, "--ids", tmp_path / "ids", "--logits", tmp_path / "out"
    )
    assert (tmp_path / "out").read_text() == "old"


def test_logits_never_overwrite_an_input_or_vanish(cli, model, tmp_path):
    ids = tmp_path / "ids"
    ids.write_text("1 2")
    assert "would overwrite" in cli.refusal(2, "score", model, "--ids", ids, "--logits", ids)
    result = cli.run("score", model, "--ids", ids, "--logits", "/dev/full", "--device", "cpu")
    assert result.returncode == 1
    assert "No space left" in result.stderr
