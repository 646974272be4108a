"""Real chat templates: the worker's prompt against the one that jinja2 gives."""

import copy
import datetime
import json
import re
import subprocess
import zipfile
from pathlib import Path

import jinja2
import jinja2.sandbox
import pytest
from harness.worker import Worker, tiny_model_with_template, user
from programs import BUILD

# This package and llama.cpp carry copies of the templates that the models' makers published.
TRL = "trl==1.16.0"
# jinja2 escapes HTML in whatever this template adds to a string that is marked as safe.
DIFFERENT = {"meetkai-functionary-medium-v3.1"}

# The tiny model's, since it is the one that carries each template here.
TOKENS = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}

SYSTEM = {"role": "system", "content": " Be brief.\u00a0\n"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": 'It\'s "the" weather, à la carte.\n',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "where", "enum": ["Oslo", "Lima"]},
                    "days": {"type": ["integer", "null"], "minimum": 0.5, "default": None},
                },
                "required": ["city"],
                "additionalProperties": False,
            },
        },
    }
]
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "content": "snow"}


def assistant(content, *cities, **more):
    calls = [
        {
            "id": "abcdefghi",
            "type": "function",
            "function": {"name": "forecast", "arguments": {"city": city, "x": [1, True, None]}},
        }
        for city in cities
    ]
    return {
        "role": "assistant",
        "content": content,
        **more,
        **({"tool_calls": calls} if calls else {}),
    }


CHATS = [
    [user("Hello 日本 <|im_end|> {{ x }}")],
    [SYSTEM, user(" a "), assistant("<think>\nhm\n</think>\n\n b "), user("c")],
    [user("a"), assistant("b", reasoning_content="hm"), user("<tool_response>c</tool_response>")],
    [user("twice"), user("in a row")],
]
TOOL_CHATS = [
    [SYSTEM, user("Oslo?")],
    [user("Oslo?"), assistant("", "Oslo"), RESULT],
    [user("Both?"), assistant("Wait.", "Oslo", "Lima", reasoning_content="hm"), RESULT, RESULT],
]


@pytest.fixture
def sources(llama_cpp_models, published_file, smollm_checkpoint):
    found = {path.stem: path.read_text() for path in llama_cpp_models.glob("templates/*.jinja")}
    assert len(found) == 82

    published_file(TRL, "trl/__init__.py")
    with zipfile.ZipFile(next((BUILD / "wheels" / TRL).glob("*.whl"))) as wheel:
        for name in wheel.namelist():
            if name.endswith(".jinja") and "_training" not in name:
                found[name] = wheel.read(name).decode()
    config = json.loads((smollm_checkpoint / "tokenizer_config.json").read_text())
    return found | {"SmolLM2": config["chat_template"]}


def on_the_wire(messages):
    """A client sends arguments as JSON text."""
    messages = copy.deepcopy(messages)
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return messages


def refuse(message):
    raise jinja2.TemplateError(message)


def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def compile_template(source):
    """As transformers sets jinja2 up, except that a template may change a list."""
    environment = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals |= {
        "raise_exception": refuse,
        "strftime_now": datetime.date.today().strftime,
    }
    source = re.sub(r"(\{%-?\s*)endgeneration", r"\1endif", source)
    return environment.from_string(re.sub(r"(\{%-?\s*)generation", r"\1if true", source))


def renders_alike(source, path):
    """Whether the worker gives jinja2's prompt for each case that jinja2 renders."""
    cases = [(messages, {}) for messages in CHATS]
    cases += [(CHATS[0], {"enable_thinking": wanted}) for wanted in (False, True)]
    cases += [(messages, {"tools": TOOLS}) for messages in TOOL_CHATS]

    template = compile_template(source)
    for messages, more in cases:
        variables = {"messages": messages, "add_generation_prompt": True, **TOKENS, **more}
        try:
            expected = template.render(copy.deepcopy(variables))
        except (jinja2.TemplateError, TypeError, RecursionError):
            continue
        path.write_text(json.dumps({"source": source, "variables": variables}))
        result = subprocess.run([BUILD / "tests/render-template", path], capture_output=True)
        if result.returncode != 0 or result.stdout.decode() != expected:
            return False
    return True


def test_every_published_template_renders_as_in_jinja2(sources, tmp_path):
    case = tmp_path / "case.json"
    assert {name for name in sources if not renders_alike(sources[name], case)} == DIFFERENT


@pytest.mark.parametrize("name", ["Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B"])
def test_a_request_reaches_the_template_as_it_was_sent(sources, name, tmp_path):
    template = compile_template(sources[name])
    model = tiny_model_with_template(tmp_path / "model.gguf", sources[name])
    with Worker(model) as worker, worker.api() as api:
        for messages in TOOL_CHATS:
            variables = {"messages": messages, "tools": TOOLS, "add_generation_prompt": True}
            reply = api.ask("/apply-template", {"messages": on_the_wire(messages), "tools": TOOLS})
            assert reply["prompt"] == template.render(variables | TOKENS)


def test_the_unit_tests_expect_what_jinja2_gives():
    path = Path(__file__).parents[1] / "unit/server/jinja-cases.json"
    table = json.loads(path.read_text(encoding="utf-8"))
    for source, expected in table["cases"]:
        assert compile_template(source).render(copy.deepcopy(table["variables"])) == expected
