"""Which models a gateway has: its config file, a folder, and changes to both."""

import os
import shutil

import pytest
from harness.gateway import CHAT, KEY, SIMENGINE, chat, engine_command, section
from harness.models import EXCHANGES, TINY_MODEL

HELLO = EXCHANGES["hello"]["answer"]


def test_names_aliases_and_patterns_choose_the_engine(serve):
    gateway = serve(section("small", aliases="default, claude-*") + section("Big"))
    assert gateway.announced["models"] == ["small", "Big"]
    assert gateway.loaded() == set()

    for name in "small", "claude-haiku-4", "small:latest", "":
        assert gateway.answer(name) == "small:;"
    assert gateway.answer("big") == "Big:;"
    error = gateway.ask(CHAT, chat("huge"), 404)["error"]
    assert (error["code"], error["message"][-10:]) == ("model_not_found", "small, Big")


def test_a_folder_needs_no_config_and_a_new_file_no_restart(serve, tmp_path):
    folder = tmp_path / "models"
    (folder / "maker").mkdir(parents=True)
    for name in "one.gguf", "maker/two.gguf", "mmproj-one.gguf", "notes.txt":
        shutil.copy(TINY_MODEL, folder / name)
    gateway = serve(None, "--model", folder, "--device", "cpu")
    assert set(gateway.models()) == {"one", "two"}

    shutil.copy(TINY_MODEL, folder / "three.gguf")
    assert [gateway.answer("three"), gateway.answer("two")] == [HELLO, HELLO]
    assert gateway.loaded() == {"two", "three"}


@pytest.mark.parametrize("how", ["rename", "overwrite"])
def test_a_changed_file_is_loaded_again(serve, tmp_path, how):
    model = shutil.copy(TINY_MODEL, tmp_path / "m.gguf")
    gateway = serve("[m]\nmodel = m.gguf\ndevice = cpu\n")
    assert gateway.answer("m") == HELLO

    new = shutil.copy(TINY_MODEL, model if how == "overwrite" else tmp_path / "new")
    os.replace(new, model)
    assert gateway.answer("m") == HELLO
    assert gateway.models()["m"]["loads"] == 2


def test_a_reload_drops_no_request(serve, script):
    kept = section("kept")
    gateway = serve(kept + section("changed", *script.flags) + section("gone", *script.flags))
    gateway.answer("kept")
    requests = {name: gateway.send(CHAT, chat(name)) for name in ("changed", "gone")}
    calls = [script.take(), script.take()]

    gateway.reload(kept + section("changed") + section("new"))
    later = gateway.send(CHAT, chat("changed"))
    assert gateway.answer("new") == "new:;"
    gateway.ask(CHAT, chat("gone"), 404)
    for call in calls:
        call.say(f"old {call.engine}")
    assert [request.text() for request in requests.values()] == ["old changed", "old gone"]
    assert later.text() == "changed:;"
    assert gateway.models()["kept"]["loads"] == 1
    gateway.rig.broker.wait_for(lambda status: len(status["leases"]) == 3)


def test_a_mistake_in_a_reload_keeps_the_old_file(serve):
    gateway = serve(section("a"))
    gateway.reload("[b]\ncommand = x\ncontxt = 4k\n")
    gateway.reload("")
    assert f"{gateway.config}:3: " in gateway.log
    assert gateway.answer("a") == "a:;"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("model = m.gguf", 1, "before the first"),
        ("[a]\nidle = 1m\n[b]\ncommand = x", 1, "needs a model or a command"),
        ("[a]\ncommand = x\nmodel = o/r", 3, "both a model and a command"),
        ("[a]\ncommand = x\n[A]\ncommand = y", 3, "already a name"),
        ("[a]\ncommand = x\n[b]\naliases = a", 4, "already a name"),
        ("[a]\ncommand = x 'y", 2, "never closed"),
        ("[a]\ncommand = x | y", 2, "no shell"),
        ("[a]\ncommand = A=1 x", 2, "env"),
        ("[a]\ncommand = x\n\nidle = soon", 4, "soon"),
        ("[a]\ncommand = x\nready = health", 3, "/health"),
        ("[a]\ncomand = x", 2, "command"),
    ],
)
def test_a_mistake_names_its_line(rig, tmp_path, text, line, words):
    (tmp_path / "m.conf").write_text(text)
    result = rig.run("serve", "--config", "m.conf", "--check-config", cwd=tmp_path)
    assert result.returncode == 1
    assert f"m.conf:{line}: " in result.stderr and words in result.stderr


def test_a_file_from_windows_with_quotes_and_variables(serve, tmp_path):
    (tmp_path / "my engine").symlink_to(SIMENGINE)
    script = """sh -c 'exec "./my engine" --name "$WHO" --listen $WHERE'  # a comment"""
    lines = ["\ufeff; models", "[ a ]", f"  Command = {script}", "env = WHO='A B'"]
    lines += ["env = WHERE=${HOST}:${PORT}", "[b]", "command: " + engine_command("b"), ""]
    gateway = serve("\r\n".join(lines))
    assert [gateway.answer("a"), gateway.answer("b")] == ["A B:;", "b:;"]


def test_a_key_is_trimmed_or_refused(rig, serve):
    gateway = serve(section("a"), env={"BERTH_API_KEY": f"\ufeff {KEY}\r\n"})
    assert gateway.answer("a") == "a:;"
    for key in "clé", "two\nlines":
        result = rig.run("serve", "--listen", "0", env=gateway.env | {"BERTH_API_KEY": key})
        assert result.returncode == 2 and "BERTH_API_KEY" in result.stderr
