"""`berthctl generate`, and leases with a worker, through berthd."""

import contextlib
import json
import os
import pty
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.hip import MISUSE, hip_env, needs_hip
from harness.host import children
from harness.models import (
    EXCHANGES,
    LILY,
    STORIES,
    STORIES_260K,
    TINY_MODEL,
    needs_stories,
    random_model,
)
from harness.worker import HUGE_CONTEXT


def command(model, *words):
    return [BERTHCTL, "generate", "--model", model, "--temperature", "0", *words]


def generate(broker, model, *words, stdin=""):
    options = {"input": stdin, "capture_output": True, "encoding": "utf-8"}
    return subprocess.run(command(model, *words), env=broker.environment, **options)


def assert_nothing_is_left(broker):
    status = broker.wait_for(lambda status: not status["leases"] and status)
    assert status["waiting"] == []
    wait_until(lambda: not children(broker.process.pid), "the worker to go")


@needs_stories
@pytest.mark.parametrize("device", ["cpu", pytest.param("hip", marks=needs_hip)])
def test_stories260k_gives_the_known_text(host, start_broker, device):
    broker = start_broker(host, env=hip_env())
    flags = ["--raw", "--device", device, "--stop", " but"]
    run = generate(broker, STORIES_260K, *flags, "Once upon a time")
    assert (run.returncode, run.stdout) == (0, LILY), run.stderr
    assert (host.ledger()["starts"], MISUSE in broker.log) == (device == "hip", False)
    assert_nothing_is_left(broker)


@needs_stories
def test_a_model_with_no_template_continues_the_prompt(broker):
    run = generate(broker, STORIES_260K, "--device", "cpu", "--max-tokens", "3", "Once upon a")
    assert run.stdout == " time, there"
    assert "no chat template" in run.stderr


def test_only_the_answer_goes_to_stdout(broker):
    exchange = EXCHANGES["thinking"]
    run = generate(broker, TINY_MODEL, "--device", "cpu", stdin=exchange["question"])
    assert (run.returncode, run.stdout) == (0, exchange["answer"])
    assert run.stderr.startswith(exchange["reasoning"] + "\n")

    run = generate(broker, TINY_MODEL, "--device", "cpu", "--json", "--raw", "The", "harbour")
    assert "The harbour" + json.loads(run.stdout)["choices"][0]["text"] == STORIES[0]


def test_a_terminal_gets_a_progress_bar_and_a_final_newline(broker):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    words = ["setsid", "--ctty", "--wait", *command(TINY_MODEL, "--device", "cpu", "Hello!")]
    subprocess.run(words, env=broker.environment | {"TERM": "xterm"}, check=True, **streams)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            screen += data
    loading, answer, rest = screen.decode().partition(EXCHANGES["hello"]["answer"])
    assert "tiny.gguf" in loading and "%" in loading
    assert answer and rest.startswith("\r\n")


def test_with_no_hip_runtime_it_says_so_and_uses_the_cpu(host, start_broker):
    broker = start_broker(host, env={"BERTH_HIP_LIBRARY": "/nonexistent/libamdhip64.so"})
    run = generate(broker, TINY_MODEL, "Hello!")
    assert (run.returncode, run.stdout) == (0, EXCHANGES["hello"]["answer"])
    assert "HIP" in run.stderr and "CPU" in run.stderr

    run = generate(broker, TINY_MODEL, "--device", "hip", "Hello!")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (75, "", 1)
    assert_nothing_is_left(broker)


def without_scores(data):
    """Call the BPE vocabulary SentencePiece. A shorter key makes room for the longer name."""

    def string(text):
        return struct.pack("<Q", len(text)) + text

    data = data.replace(string(b"gpt2"), string(b"llama"))
    return data.replace(string(b"tokenizer.ggml.pre"), string(b"tokenizer.ggml.pr"))


def shape(columns, rows):
    return struct.pack("<IQQ", 2, columns, rows)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "No such file"),
        (lambda data: data[:-1000], "truncated"),
        (lambda data: b"hello\n", "GGUF"),
        (lambda data: data.replace(b"llama", b"gemma"), "berthctl run"),
        (lambda data: data.replace(b"gpt2", b"rwkv"), "berthctl run"),
        (lambda data: data.replace(shape(256, 768), shape(256, 700)), "weights only 700"),
        (lambda data: data.replace(b"token_type", b"xxxxx_type"), "berthctl run"),
        (without_scores, "berthctl run"),
    ],
    ids=[
        "missing",
        "truncated",
        "not a model",
        "architecture",
        "tokenizer",
        "vocabulary",
        "no token types",
        "no scores",
    ],
)
def test_a_bad_model_gets_one_line_before_any_lease(broker, tmp_path, damage, cause):
    path = tmp_path / "bad.gguf"
    if damage:
        path.write_bytes(damage(TINY_MODEL.read_bytes()))
    run = generate(broker, path, "Hello!")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1), run.stderr
    assert str(path) in run.stderr and cause in run.stderr
    assert broker.events("lease.requested") == []


def test_a_model_with_no_tokenizer_gets_one_line_and_leaves_nothing(broker, tmp_path):
    path = random_model(tmp_path / "m.gguf")
    run = generate(broker, path, "Hello!")
    assert (run.returncode, run.stderr) == (1, f"berthctl: {path}: it has no tokenizer\n")
    assert_nothing_is_left(broker)


@pytest.mark.parametrize("words", [["--top-p", "2", "Hello!"], ["--system", "a", "--raw", "b"], []])
def test_a_mistake_is_found_before_any_lease(broker, words):
    run = generate(broker, TINY_MODEL, *words)
    assert (run.returncode, run.stderr.count("\n"), broker.events("lease.requested")) == (2, 1, [])


@pytest.mark.parametrize("flags, status", [([], 2), (["--device", "cpu"], 0)])
def test_a_mistyped_device_variable_is_named_unless_it_is_overridden(broker, flags, status):
    environment = broker.environment | {"BERTH_DEVICE": "gpu"}
    words = command(TINY_MODEL, *flags, "Hello!")
    run = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert (run.returncode, "BERTH_DEVICE" in run.stderr) == (status, status != 0), run.stderr


def test_a_refused_prompt_is_explained(broker):
    run = generate(broker, TINY_MODEL, "--device", "cpu", "--context", "32", "quay " * 50)
    assert (run.returncode, run.stdout) == (1, "")
    assert "--context" in run.stderr
    assert_nothing_is_left(broker)


@pytest.mark.parametrize("ending", ["interrupt", "close", "stop"])
def test_cutting_it_short_leaves_nothing(broker, tmp_path, stack, ending):
    # With no token that ends a text, it goes on until the context is full.
    model = tmp_path / "endless.gguf"
    data = TINY_MODEL.read_bytes().replace(b"eos_token_id", b"xxx_token_id")
    model.write_bytes(
        data.replace(b"<|im_end|>", b"<|im_xxx|>").replace(b"endoftext", b"xxxxxxxxx")
    )
    words = command(model, "--device", "cpu", "--context", str(HUGE_CONTEXT), "go")
    process = stack.enter_context(
        subprocess.Popen(words, env=broker.environment, stdout=subprocess.PIPE)
    )
    stack.callback(process.kill)
    assert process.stdout.read(1)

    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    elif ending == "close":
        process.stdout.close()
    else:
        broker.ask("stop", engine="generate")
        process.stdout.read()
    assert (
        process.wait() == {"interrupt": -signal.SIGINT, "close": -signal.SIGPIPE, "stop": 1}[ending]
    )
    assert_nothing_is_left(broker)


@needs_hip
@pytest.mark.parametrize("n_kernels", [0, 60], ids=["while loading", "later"])
def test_a_fault_on_managed_memory_before_any_text_still_ends_in_an_answer(
    host, start_broker, n_kernels
):
    broker = start_broker(host, env=hip_env(fault="managed", after=n_kernels))
    run = generate(broker, TINY_MODEL, "--json", "Hello!")
    assert run.returncode == 0, run.stderr
    assert EXCHANGES["hello"]["answer"] in run.stdout
    assert len(broker.events("worker.failed")) == 1
    assert len(broker.events("lease.granted")) == 1 + (n_kernels > 0)
    assert_nothing_is_left(broker)


def test_a_job_reaches_its_model_through_the_environment(broker):
    script = (
        "import os; from harness.worker import Api;"
        "print(Api(os.environ['OPENAI_BASE_URL'], os.environ['OPENAI_API_KEY']).answer('hello'))"
    )
    words = [BERTHCTL, "lease", "--model", TINY_MODEL, "--device", "cpu", "--", sys.executable]
    env = broker.environment | {"PYTHONPATH": str(Path(__file__).parents[2])}
    output = subprocess.check_output([*words, "-c", script], env=env, text=True)
    assert output == EXCHANGES["hello"]["answer"] + "\n"
    assert_nothing_is_left(broker)


@needs_hip
def test_worker_always_proves_the_card_for_every_lease(host, start_broker):
    broker = start_broker(host, "--worker", "always", env=hip_env())
    words = [BERTHCTL, "lease", "--", BERTHCTL, "status", "--json"]
    (lease,) = json.loads(subprocess.check_output(words, env=broker.environment))["leases"]
    assert lease["worker_pid"] == broker.events("worker.ready")[0]["pid"]
    assert host.ledger()["starts"] == 1
    assert_nothing_is_left(broker)
