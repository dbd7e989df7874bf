"""The command line and the settings file, seen through `trivet plan`."""

import re

import pytest

CLEAN = "model = a model.gguf\nslots = 3\ncontext = 2048\ndevice = reference\nkey-file = key\n"

SAVED_OTHERWISE = {
    "clean": CLEAN.encode(),
    "notepad": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "notepad unicode": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "from a web page": CLEAN.replace(" = ", "\xa0=\xa0").encode(),
    "no last line end": b"model=a model.gguf\ndevice=reference\ncontext=2K\nslots=3",
    "letter case": b"[Trivet]\nMODEL = a model.gguf\nSlots = 3\nContext = 2k\nDevice = Reference\n"
    b"Key_File = key\n",
    "quotes": "model=\"a model.gguf\"\nslots='3'\ncontext = “2048”\ndevice = ‘reference’".encode(),
    "indented": b"[a]\n  model = a model.gguf\n\tslots\t=\t3 \n\n[b]\n  context = 2048\n"
    b"  device: reference\n",
    "comments": b"# caf\xe9 " + b"long " * 99 + b'\n; slots = 9\nmodel = "a model.gguf" # mine\n'
    b"slots = 3 ; few\ncontext = 2048 # all\ndevice = reference\nlisten =\nthreads = ; any\n",
}


@pytest.fixture
def config(tmp_path, model):
    (tmp_path / "a model.gguf").symlink_to(model)
    return tmp_path / "trivet.ini"


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_file_means_the_same_however_it_was_saved(cli, config, way):
    config.write_bytes(SAVED_OTHERWISE[way])
    plan = cli.report("plan", "--config", config)
    assert (plan["slots"], plan["context"]) == (3, 2048)
    assert plan["device"].startswith("reference")


def test_flags_override_the_file_wherever_they_stand(cli, config, model):
    config.write_text(CLEAN.replace("a model", "missing"))
    plan = cli.report("plan", "--slots=5", "--config", config, model, "--device", "cpu")
    assert (plan["slots"], plan["context"]) == (5, 2048)
    assert plan["device"].startswith("CPU")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("thread = 2", "no setting is called 'thread'"),
        ("json = true", "no setting is called 'json'"),
        ("config = other.ini", "no setting is called 'config'"),
        ("SLOTS = 4", "slots is also set on line 2"),
        ("threads = 1,000", "threads: '1,000' is not a whole number from 0 to 256"),
        ("threads = -1", "'-1' is not a whole number"),
        ("threads = 18446744073709551617", "is not a whole number"),
        ("gpu-without = dot, tensor", "'tensor' is not one of dot|matrix"),
        ("listen = 8080", "'8080' is not HOST:PORT"),
        ("listen = localhost:65536", "is not HOST:PORT"),
        ('socket = "/run/a', "the quotes are not closed"),
        ('socket = "/run/a" b', "'b' follows the closing quote"),
        ("threads 2", "expected 'name = value'"),
        ("socket = /" + "x" * 5000, "longer than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_reported_with_its_line(cli, config, line, words):
    config.write_text(f"{CLEAN}\n{line}\nnonsense = 1\n", newline="\r\n")
    refusal = cli.refusal(2, "plan", "--config", config)
    assert f"{config}, line 7: " in refusal
    assert words in refusal


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fly", "no command is called 'fly'"),
        ("plan", "name a model"),
        ("plan a b", "'b' is an argument too many"),
        ("plan a --listen localhost:1", "unknown option --listen"),
        ("plan a -x", "unknown option -x"),
        ("plan a --slots", "--slots needs a value"),
        ("plan a --board --json", "--board needs a value"),
        ("plan a --json=1", "--json takes no value"),
        ("plan a --slots 65", "--slots: '65' is not a whole number from 1 to 64"),
        ("plan a --device npu", "'npu' is not one of auto|gpu|cpu|reference"),
        ("plan a --config missing.ini", "cannot open missing.ini"),
        ("plan a --config /dev/zero", "longer than the limit"),
        ("serve a --listen 127.0.0.1:0", "--listen needs --key-file"),
        ("bench a --batch 1,,2", "'' is not a whole number"),
        ("bench a --batch 0 --prefill 0", "nothing to time"),
        ("score a", "either --text FILE or --ids FILE"),
        ("score a --text b --ids c", "either --text FILE or --ids FILE"),
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments, words):
    assert words in cli.refusal(2, *arguments.split())


def test_version(cli):
    assert re.fullmatch(r"trivet \d+\.\d+\.\d+\n", cli.run("--version").stdout)


def test_every_option_is_in_the_help_and_in_the_docs(cli, data):
    docs = "".join(page.read_text() for page in (data.parent.parent / "docs").glob("*.md"))
    commands = re.findall(r"^  (\w+)", cli.run("--help").stdout, re.MULTILINE)
    assert {"serve", "plan", "bench", "score"} <= set(commands)
    for command in commands:
        result = cli.run(command, "--help")
        assert result.returncode == 0
        assert max(map(len, result.stdout.splitlines())) <= 80
        options = re.findall(r"^  --([\w-]+)", result.stdout, re.MULTILINE)
        assert "config" in options
        assert [
            name for name in options if f"--{name}" not in docs and f"`{name}`" not in docs
        ] == []
