"""Replies that are held to a schema: JSON answers, and each family's tool calls."""

import json
import re
import struct

import pytest
from harness.models import EXCHANGES, TINY_MODEL, random_model
from harness.worker import WEATHER_TOOL, Worker, asking, user

CHAT = "/v1/chat/completions"

SHIP = {
    "type": "object",
    "properties": {
        "berth": {"type": "integer", "minimum": 3, "maximum": 17},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]$"},
        "flags": {
            "type": "array",
            "items": {"enum": ["red", "grøn"]},
            "minItems": 8,
            "maxItems": 9,
        },
    },
    "required": ["berth", "code", "flags"],
    "additionalProperties": False,
}
AS_SHIP = {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SHIP}}}
SHIP_TOOL = {"type": "function", "function": {"name": "moor", "strict": True, "parameters": SHIP}}
UNENFORCEABLE = {"type": "object", "properties": {"a": {"contains": {}}}}


def is_ship(text):
    ship = json.loads(text)
    return (
        list(ship) == SHIP["required"]
        and ship["berth"] in range(3, 18)
        and re.fullmatch("[A-Z]{2}-[0-9]", ship["code"])
        and len(ship["flags"]) in (8, 9)
        and set(ship["flags"]) <= {"red", "grøn"}
    )


@pytest.fixture(scope="module")
def worker():
    with Worker(TINY_MODEL) as worker:
        yield worker


@pytest.fixture
def api(worker):
    with worker.api() as api:
        yield api


def message_of(reply):
    return reply["choices"][0]["message"]


def calls_of(reply):
    return [call["function"] for call in message_of(reply).get("tool_calls", [])]


@pytest.mark.parametrize(
    "sampling",
    [{}, {"temperature": 3}, {"temperature": 3, "top_k": 0}, {"presence_penalty": 1}],
    ids=str,
)
def test_every_choice_fits_the_schema(api, sampling):
    reply = api.chat(asking("hello", think=False, n=3, seed=1, **AS_SHIP) | sampling)
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop" and is_ship(choice["message"]["content"])


def test_json_mode_starts_an_object_and_a_cut_one_says_so(api):
    body = asking("hello", think=False, max_tokens=5, response_format={"type": "json_object"})
    (choice,) = api.chat(body | {"ignore_eos": True})["choices"]
    assert (choice["message"]["content"].strip()[0], choice["finish_reason"]) == ("{", "length")


def test_thinking_stays_free(api):
    message = message_of(api.chat(asking("thinking", **AS_SHIP)))
    assert message["reasoning_content"] == EXCHANGES["thinking"]["reasoning"]
    assert is_ship(message["content"])


def test_guesses_and_neighbours_in_a_batch_change_no_constrained_reply():
    bodies = [asking(name, think=False, **AS_SHIP) for name in ("hello", "berth")]
    bodies += [asking("lease"), asking("hello", tools=[SHIP_TOOL], tool_choice=SHIP_TOOL)]

    def texts(replies):
        return [message_of(reply)["content"] or calls_of(reply) for reply in replies]

    with Worker(TINY_MODEL, speculate="off", parallel=1) as worker, worker.api() as api:
        alone = [api.chat(body) for body in bodies]
    with Worker(TINY_MODEL, speculate="lookup", parallel=4) as worker:
        clients = [worker.api() for _ in bodies]
        for api, body in zip(clients, bodies, strict=True):
            api.send(CHAT, body)
        together = [api.receive() for api in clients]
        guessed = clients[0].chat(bodies[0])
        for api in clients:
            api.close()

    assert texts([*together, guessed]) == texts([*alone, alone[0]])
    assert is_ship(texts(together)[0]) and guessed["timings"]["draft_n_accepted"] > 0


def test_a_strict_tool_is_held_to_its_schema_when_the_model_chooses_to_call(api):
    schema = {"type": "object", "properties": {"city": {"enum": ["Lima"]}}, "required": ["city"]}
    tool = {"function": {"name": "get_weather", "strict": True, "parameters": schema}}
    (call,) = calls_of(api.chat(asking("tool_call", tools=[tool], parallel_tool_calls=False)))
    assert json.loads(call["arguments"]) == {"city": "Lima"}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_allowed_tools_are_called(api, mode):
    allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "moor"}}]}
    body = asking("tool_call", tools=[WEATHER_TOOL, SHIP_TOOL], parallel_tool_calls=False)
    body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    (call,) = calls_of(api.chat(body))
    assert call["name"] == "moor" and is_ship(call["arguments"])
    assert "get_weather" in api.ask("/apply-template", body)["prompt"]


def test_a_keyword_that_cannot_be_enforced_is_refused_only_where_it_must_be(api):
    loose = {"function": {"name": "get_weather", "parameters": UNENFORCEABLE}}
    assert calls_of(api.chat(asking("tool_call", tools=[loose])))

    for parameter, options in [
        ("response_format", {"response_format": {"type": "json_schema", "schema": UNENFORCEABLE}}),
        ("tools", {"tools": [loose], "tool_choice": "required"}),
        ("tools", {"tools": [{"function": loose["function"] | {"strict": True}}]}),
    ]:
        error = api.error(CHAT, asking("hello", stream=True, **options))
        assert (error["code"], error["param"]) == ("unsupported_schema", parameter)
        assert '"contains" cannot be enforced' in error["message"]


# For each family: what in its template shows the format, and the control tokens of a call.
FAMILIES = {
    "qwen": ("<tool_call>", ["<tool_call>", "</tool_call>"]),
    "qwen-coder": ("<tool_call><function=", ["<tool_call>", "</tool_call>"]),
    "gemma": ("<|tool_call>call: <channel|>", ["<|tool_call>", "<tool_call|>", '<|"|>']),
    "harmony": ("<|channel|> functions.", ["<|channel|>", "<|constrain|>", "<|message|>"]),
    "llama": ('ipython "parameters": ', ["<|python_tag|>"]),
    "nemo": ("[TOOL_CALLS]", ["[TOOL_CALLS]"]),
    "mistral": ("[TOOL_CALLS] [ARGS]", ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]),
    "generic": ("", []),
}
VOCABULARY = 512
CONTROL = 3
SPACE = 5 + ord(" ")


def replace_value(data, key, change):
    """`change` takes the bytes after the key and its type, and returns them changed."""
    head, key, rest = data.partition(key)
    return head + key + rest[:4] + change(rest[4:])


def string(text):
    return struct.pack("<Q", len(text)) + text


def family_model(path, signs, markers):
    """A random model whose last tokens are the markers."""

    def rename(rest):
        ends = [12]
        for _ in range(VOCABULARY):
            ends.append(ends[-1] + 8 + struct.unpack_from("<Q", rest, ends[-1])[0])
        names = b"".join(string(marker.encode()) for marker in markers)
        return rest[: ends[-1 - len(markers)]] + names + rest[ends[-1] :]

    def retype(rest):
        end = 12 + 4 * VOCABULARY
        return (
            rest[: end - 4 * len(markers)] + struct.pack("<i", CONTROL) * len(markers) + rest[end:]
        )

    def set_template(rest):
        (size,) = struct.unpack_from("<Q", rest)
        source = f"{{# {signs} #}}{{{{ tools | tojson if tools }}}}{{{{ messages[-1].content }}}}"
        padding = (size + len(original) - len(data) - len(source)) % 32
        return string(source.encode() + b"\0" * padding) + rest[8 + size :]

    original = random_model(path, "--tokenizer", "--vocabulary", VOCABULARY).read_bytes()
    data = replace_value(original, b"tokenizer.ggml.tokens", rename)
    data = replace_value(data, b"tokenizer.ggml.token_type", retype)
    path.write_bytes(replace_value(data, b"tokenizer.chat_template", set_template))
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_even_random_weights_give_a_valid_call_in_each_familys_format(tmp_path, family):
    """The biases make the model use each control token that the grammar allows."""
    signs, markers = FAMILIES[family]
    biases = {VOCABULARY - 1 - i: 50 for i in range(len(markers))} | {SPACE: 100}
    body = {"messages": [user("a")], "tools": [SHIP_TOOL], "tool_choice": SHIP_TOOL, "seed": 1}
    with Worker(family_model(tmp_path / "m.gguf", signs, markers)) as worker, worker.api() as api:
        chunks = [chunk["choices"][0] for chunk in api.stream(body | {"logit_bias": biases})]

    first, *pieces = (call["function"] for c in chunks for call in c["delta"].get("tool_calls", []))
    assert (first["name"], chunks[-1]["finish_reason"]) == ("moor", "tool_calls")
    assert len(pieces) > 8 and is_ship("".join(piece["arguments"] for piece in pieces))
    assert not any(chunk["delta"].get("content") for chunk in chunks)
