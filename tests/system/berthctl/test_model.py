"""`berthctl lease --model`: the worker's endpoint, bad files, and the need for host RAM."""

import re

import pytest
from harness.broker import wait_until
from harness.clients import Rig, processes_with, python
from harness.host import FIXTURES, GIB
from harness.models import EXCHANGES, TINY_MODEL, random_model

HIP = ["--hip-library", FIXTURES / "hip/libamdhip64.so.6"]

ASK = """
import json, os, sys, urllib.request as web
body = {"messages": [{"role": "user", "content": sys.argv[1]}], "temperature": 0}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = web.Request(url, json.dumps(body).encode(), headers)
reply = json.load(web.build_opener(web.ProxyHandler({})).open(request))
print(reply["choices"][0]["message"]["content"])
"""


@pytest.fixture
def rig():
    with Rig(*HIP) as rig:
        yield rig


def assert_nothing_left(rig):
    rig.wait_until_free()
    broker = [rig.broker.process.pid]
    wait_until(lambda: processes_with("BERTH_SIMHOST", rig.host.socket) == broker)


def test_the_job_talks_to_its_model_and_the_worker_ends_with_it(rig):
    exchange = EXCHANGES["hello"]
    job = python(ASK, exchange["question"])
    result = rig.run("lease", "--model", TINY_MODEL, "--device", "cpu", "--", *job)
    assert (result.returncode, result.stdout.strip()) == (0, exchange["answer"]), result.stderr
    assert_nothing_left(rig)


def test_every_part_of_a_split_model_is_sent(rig, tmp_path):
    first = random_model(tmp_path / "m.gguf", "--tokenizer", "--split", 3)
    second = first.name.replace("00001-of", "00002-of")
    result = rig.run("lease", "--model", second, "--", "printenv", "OPENAI_BASE_URL", cwd=tmp_path)
    assert re.fullmatch(r"http://127.0.0.1:\d+/v1\n", result.stdout), result.stderr


def test_a_bad_model_gets_one_line_and_drains_nobody(rig, tmp_path):
    data = TINY_MODEL.read_bytes()
    files = {
        "missing": (None, "No such file"),
        "truncated": (data[: len(data) // 2], "truncated"),
        "text": (b"not a model, whatever its name says\n", "GGUF"),
        "unsupported": (data.replace(b"llama", b"llamb"), "llamb"),
    }
    engine = rig.holder("--min-turn", "0", verb="run")
    for number, (content, cause) in enumerate(files.values()):
        path = tmp_path / f"{number}.gguf"
        if content:
            path.write_bytes(content)
        result = rig.run("lease", "--model", path, "--", "echo", "ran")
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr.count("\n") == 1
        assert str(path) in result.stderr and cause in result.stderr
    assert engine.finish() == 0
    assert_nothing_left(rig)


def test_the_workers_notices_are_shown(tmp_path):
    with Rig("--hip-library", tmp_path / "none.so") as rig:
        fallback = rig.run("lease", "--quiet", "--model", TINY_MODEL, "--", "true")
        assert fallback.returncode == 0 and "CPU" in fallback.stderr

        insisted = rig.run("lease", "--worker", "--device", "hip", "--", "echo", "ran")
        assert (insisted.returncode, insisted.stdout) == (75, "")
        assert_nothing_left(rig)


def test_loading_shows_a_bar_on_a_terminal_only(rig):
    words = ["lease", "--model", str(TINY_MODEL), "--", "printenv", "BERTH_LEASE"]
    terminal = rig.terminal()
    terminal.enter("berthctl", *words)
    terminal.expect(r"tiny.gguf \[.*\] +\d+% of ")
    terminal.expect(r"\r\x1b\[Kprintenv-1")
    assert terminal.prompt() == 0
    assert "%" not in rig.run(*words).stderr


def test_60_gib_fit_a_96_gib_carve_out_with_27_gib_free_but_not_as_managed_memory(tmp_path):
    shape = ["--shape", "8b", "--weights", "F16", "--layers", 143, "--context", 512]
    model = random_model(tmp_path / "60g.gguf", *shape, "--sparse")
    assert 60 * GIB < model.stat().st_size < 61 * GIB

    with Rig(*HIP, machine="strix-halo-96g") as rig:
        # Behind a holder, the request shows what it asks for, and nothing is loaded.
        rig.holder()
        waiter = rig.waiter("--model", model)
        request = rig.broker.status()["waiting"][0]
        assert request["code"] == "held" and 0 < request["host_needs"] < 2 * GIB
        waiter.process.terminate()

        result = rig.run("lease", "--model", model, "--alloc", "managed", "--", "true")
        assert result.returncode == 75
        assert re.search(r"6[01](\.\d)? GiB", result.stderr) and "31" in result.stderr
