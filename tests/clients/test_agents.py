"""Codex and Claude Code, as their makers publish them on PyPI, set up as the manual says."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import claude_agent_sdk
import codex_cli_bin
import pytest
from harness.models import EXCHANGES

SERVER = [sys.executable, str(Path(__file__).with_name("weather-server.py"))]
QUESTION = EXCHANGES["tool_call"]["question"]
ANSWER = EXCHANGES["tool_result"]["answer"]


@pytest.fixture
def run_recipe(recipe, user_env, tmp_path):
    """Runs an agent's recipe with more words on its last line, and returns its lines of JSON."""
    folders = [codex_cli_bin.bundled_codex_path().parent]
    folders.append(Path(claude_agent_sdk.__file__).with_name("_bundled"))
    env = user_env | {"PATH": ":".join([*map(str, folders), user_env["PATH"]])}
    env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"

    def run(heading, *words):
        script = recipe(heading, "agent").rstrip() + " " + shlex.join(words)
        options = {"env": env, "cwd": tmp_path, "stdin": subprocess.DEVNULL, "timeout": 100}
        result = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


def test_codex_calls_a_tool_and_reports_its_result(run_recipe):
    """The tiny model calls only a name that starts with get_weather, so the server has that one."""
    server = f"{{command = {SERVER[0]!r}, args = {SERVER[1:]}, required = true}}"
    settings = [f"mcp_servers.get_weather={server}", "features.non_prefixed_mcp_tool_names=true"]
    settings += ["analytics.enabled=false", "check_for_update_on_startup=false"]
    features = ["shell_tool", "goals", "multi_agent", "view_image", "plugins", "apps"]
    settings += [f"features.{feature}=false" for feature in features]
    flags = [word for setting in settings for word in ("-c", setting)]
    events = run_recipe("Codex", *flags, "exec", "--json", "--skip-git-repo-check", QUESTION)

    items = [event["item"] for event in events if event["type"] == "item.completed"]
    (call,) = (item for item in items if item["type"] == "mcp_tool_call")
    assert (call["tool"], call["arguments"]) == ("get_weather", {"city": "Oslo"})
    assert items[-1]["text"] == ANSWER


def test_claude_code_calls_a_tool_and_reports_its_result(run_recipe):
    servers = {"mcpServers": {"weather": {"command": SERVER[0], "args": SERVER[1:]}}}
    flags = ["--mcp-config", json.dumps(servers), "--tools", "", "--allowed-tools", "mcp__weather"]
    flags += ["--verbose", "--output-format", "stream-json", "--max-turns", "3"]
    events = run_recipe("Claude Code", *flags, "--print", QUESTION)

    blocks = [b for e in events if e["type"] == "assistant" for b in e["message"]["content"]]
    (call,) = (block for block in blocks if block["type"] == "tool_use")
    assert (call["name"], call["input"]) == ("mcp__weather__get_weather", {"city": "Oslo"})
    assert events[-1]["result"] == ANSWER
