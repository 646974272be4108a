"""One gateway for all clients, in front of the worker and the tiny model."""

import os
import re
from pathlib import Path

import pytest
from harness.clients import Rig
from harness.gateway import KEY, Gateway
from harness.models import FOLDER, TINY_MODEL
from harness.worker import tiny_model_with_template

MANUAL = Path(__file__).parents[2] / "docs/clients.md"

# The tiny model would be lost in an agent's thousands of tokens. This shows it only what it has
# learnt: the question, its own call, and the result.
AGENT_TEMPLATE = """
{%- set offered = tools | map(attribute='function.name') | join(' ') %}
{%- set ns = namespace(result=none) %}
{%- for m in messages if m.role == 'tool' %}{% set ns.result = m.content %}{% endfor %}
{%- set said = messages | map(attribute='content') | join %}
{%- set question = 'What is the weather in Oslo?' if 'Oslo?' in said else 'What is Berth?' %}
{%- set call = {'function': {'name': 'get_weather', 'arguments': {'city': 'Oslo'}}} %}
{%- if 'probe_' not in said + offered %}
    {%- set tools = [call] if 'get_weather' in offered else [] %}
    {%- set messages = [{'role': 'user', 'content': question}] + ([] if ns.result is none else [
        {'role': 'assistant', 'tool_calls': [call]},
        {'role': 'tool', 'content': 'snow' if 'snow' in ns.result else ns.result}]) %}
{%- endif %}
"""


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """It serves the tiny model as "tiny", and with AGENT_TEMPLATE as "agent"."""
    folder = tmp_path_factory.mktemp("gateway")
    source = AGENT_TEMPLATE + (FOLDER / "template.jinja").read_text()
    models = {"tiny": TINY_MODEL, "agent": tiny_model_with_template(folder / "agent.gguf", source)}
    config = "".join(f"[{name}]\nmodel = {path}\ndevice = cpu\n" for name, path in models.items())
    with Rig() as rig:
        gateway = Gateway(rig, folder, config)
        yield gateway
        gateway.stop()


@pytest.fixture
def recipe(gateway):
    """recipe(heading, model): that section's code in the manual, aimed at this gateway."""

    def read(heading, model="tiny"):
        section = MANUAL.read_text().partition(f"\n## {heading}\n")[2]
        code = re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]
        assert len(code.splitlines()) == 3 and code.count("http://127.0.0.1:8000") == 1
        return code.replace("http://127.0.0.1:8000", gateway.url).replace("qwen", model)

    return read


@pytest.fixture
def user_env(tmp_path):
    """The environment of a new user who has the key, and none of the settings of this one."""
    (tmp_path / "home").mkdir()
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "BERTH_API_KEY": KEY}
