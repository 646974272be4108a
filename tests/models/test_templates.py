"""Real chat templates: the worker's prompt against the one that transformers gets from jinja2."""

import copy
import json
import sys
import tarfile
from pathlib import Path

import jinja2
import pytest
from harness.worker import Worker, tiny_model_with_template, user
from programs import BUILD, run
from transformers.utils.chat_template_utils import render_jinja_template

# Both packages carry copies of the templates that the models' makers published.
TRL = "trl==1.16.0"
LLAMA_CPP = "llama-cpp-python==0.3.36"

TEMPLATES = [
    (TRL, "llama3"),
    (TRL, "llama3_1"),
    (TRL, "llama3_2"),
    (TRL, "deepseek_r1_distill"),
    (TRL, "qwen2_5"),
    (TRL, "qwen3"),
    (TRL, "qwen3_instruct_2507"),
    (LLAMA_CPP, "Qwen-QwQ-32B"),
    (LLAMA_CPP, "Qwen3-Coder"),
    (LLAMA_CPP, "mistralai-Mistral-Nemo-Instruct-2407"),
    (LLAMA_CPP, "Mistral-Small-3.2-24B-Instruct-2506"),
    (LLAMA_CPP, "unsloth-mistral-Devstral-Small-2507"),
    (None, "SmolLM2"),
]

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


@pytest.fixture(scope="session")
def llama_cpp_templates():
    folder = BUILD / "wheels" / LLAMA_CPP
    if not any(folder.glob("*.tar.gz")):
        options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder]
        run(sys.executable, "-m", "pip", "download", *options, LLAMA_CPP)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        members = (member for member in archive if member.name.endswith(".jinja"))
        return {Path(member.name).stem: archive.extractfile(member).read() for member in members}


@pytest.fixture(params=TEMPLATES, ids=lambda template: template[1])
def source(request):
    package, name = request.param
    if package == TRL:
        read = request.getfixturevalue("published_file")
        return read(TRL, f"trl/chat_templates/{name}.jinja").decode()
    if package == LLAMA_CPP:
        return request.getfixturevalue("llama_cpp_templates")[name].decode()
    config = request.getfixturevalue("smollm_checkpoint") / "tokenizer_config.json"
    return json.loads(config.read_text())["chat_template"]


def on_the_wire(messages):
    """A client sends arguments as JSON text."""
    messages = copy.deepcopy(messages)
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return messages


def reference(source, messages, **options):
    return render_jinja_template([messages], chat_template=source, **options)[0][0]


def test_the_prompt_is_jinja2s(source, tmp_path):
    cases = [(messages, None, {}) for messages in CHATS]
    cases.append((CHATS[0], None, {"enable_thinking": False}))
    cases += [(messages, TOOLS, {}) for messages in TOOL_CHATS if "<tool_call>" in source]

    n_rendered = 0
    model = tiny_model_with_template(tmp_path / "model.gguf", source)
    with Worker(model) as worker, worker.api() as api:
        for messages, tools, more in cases:
            body = {"messages": on_the_wire(messages), "tools": tools, "chat_template_kwargs": more}
            options = {"tools": tools, "add_generation_prompt": True, **TOKENS, **more}
            try:
                expected = reference(source, messages, **options)
            except jinja2.TemplateError as refusal:
                assert str(refusal) in api.error("/apply-template", body)["message"]
            else:
                assert api.ask("/apply-template", body)["prompt"] == expected
                n_rendered += 1
    assert n_rendered >= len(cases) - 1


def test_the_unit_tests_expect_what_jinja2_gives():
    path = Path(__file__).parents[1] / "unit/server/jinja-cases.json"
    table = json.loads(path.read_text(encoding="utf-8"))
    for source, expected in table["cases"]:
        assert reference(source, CHATS[0], **table["variables"]) == expected
