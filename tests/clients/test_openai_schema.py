"""Replies, judged by the OpenAPI description that OpenAI publishes under the MIT licence.

It is cloned for the run, unless BERTH_OPENAI_SPEC names a copy of openapi.json.
"""

import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
from harness.gateway import KEY
from harness.models import EXCHANGES
from harness.worker import WEATHER_TOOL, Api, asking, named_events

SPEC_URL = "https://github.com/openai/openai-openapi"
CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"


def with_nulls(schema):
    """Parts of the description still say `nullable`, which JSON Schema does not know."""
    if isinstance(schema, list):
        return [with_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


@pytest.fixture(scope="module")
def schemas(tmp_path_factory):
    if not (path := os.environ.get("BERTH_OPENAI_SPEC")):
        path = tmp_path_factory.mktemp("spec") / "openapi.json"
        subprocess.run(["git", "clone", "--depth", "1", SPEC_URL, path.parent], check=True)
    return with_nulls(json.loads(Path(path).read_text())["components"]["schemas"])


@pytest.fixture(scope="module")
def errors(schemas):
    def find(value, name):
        root = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": schemas}}
        found = jsonschema.Draft202012Validator(root).iter_errors(value)
        return [f"{error.json_path}: {error.message}" for error in found]

    return find


@pytest.fixture
def api(gateway):
    with Api(gateway.url, KEY) as api:
        yield api


CHATS = {
    "thinking": asking("thinking"),
    "calls": asking("two_tool_calls", tools=[WEATHER_TOOL]),
    "choices": asking("multibyte", n=2, logprobs=True, top_logprobs=2),
    "cut short": asking("berth", max_tokens=2, user="somebody"),
}


@pytest.mark.parametrize("name", CHATS)
def test_a_chat_completion(api, errors, name):
    body = CHATS[name] | {"model": "tiny", "stream_options": {"include_usage": True}}
    assert errors(api.chat(body), "CreateChatCompletionResponse") == []
    for chunk in api.stream(body):
        assert errors(chunk, "CreateChatCompletionStreamResponse") == []


def responding(exchange, **options):
    return {"input": EXCHANGES[exchange]["question"], "temperature": 0, **options}


FUNCTION = {"type": "function", **WEATHER_TOOL["function"]}
CUSTOM = {"type": "custom", "name": "get_weather"}
RESPONSE_BODIES = {
    "thinking": responding("thinking", instructions="Be brief.", reasoning={"effort": "low"}),
    "calls": responding("two_tool_calls", tools=[FUNCTION]),
    "a custom call": responding("tool_call", tools=[CUSTOM], tool_choice=CUSTOM),
    "logprobs": responding("multibyte", top_logprobs=2, metadata={"a": "b"}),
    "cut short": responding("berth", max_output_tokens=2),
}


@pytest.mark.parametrize("name", RESPONSE_BODIES)
def test_a_response(api, errors, name):
    body = RESPONSE_BODIES[name] | {"model": "tiny"}
    assert errors(api.ask(RESPONSES, body), "Response") == []
    for event in api.stream_named(RESPONSES, body):
        assert errors(event, "ResponseStreamEvent") == []


def test_a_response_that_waits_for_the_card_and_then_fails(api, errors, gateway):
    body = responding("hello", model="tiny", stream=True, truncation="auto")
    with gateway.rig.broker.acquire("training", priority="foreground"):
        api.send(RESPONSES, body)
        events = named_events(api.connection.getresponse())
        created = next(events)
    *_, failed = events
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["id"] == created["response"]["id"] and failed["sequence_number"] > 0
    assert errors(created, "ResponseStreamEvent") == errors(failed, "ResponseStreamEvent") == []


def test_the_other_replies(api, errors):
    text = {"model": "tiny", "prompt": "The harbour", "max_tokens": 3}
    assert errors(api.ask(COMPLETIONS, text), "CreateCompletionResponse") == []
    vectors = api.ask("/v1/embeddings", {"model": "tiny", "input": "a"})
    assert errors(vectors, "CreateEmbeddingResponse") == []
    assert errors(api.ask("/v1/models"), "ListModelsResponse") == []
    assert errors(api.ask(CHAT, {"model": "tiny"}, 400), "ErrorResponse") == []


def options_of(schemas, schema):
    if "$ref" in schema:
        return options_of(schemas, schemas[schema["$ref"].rpartition("/")[2]])
    parts = (options_of(schemas, part) for part in schema.get("allOf", []))
    return set(schema.get("properties", {})).union(*parts)


@pytest.mark.parametrize(
    ("path", "name", "body"),
    [
        (CHAT, "CreateChatCompletionRequest", asking("hello", max_tokens=1)),
        (COMPLETIONS, "CreateCompletionRequest", {"prompt": "a", "max_tokens": 1}),
        (RESPONSES, "CreateResponse", responding("hello", max_output_tokens=1)),
    ],
    ids=["chat", "completions", "responses"],
)
def test_no_published_option_is_ignored_silently(api, schemas, path, name, body):
    """An option that is read refuses this nonsense, and one that is not read is listed."""
    silent = set()
    for option in options_of(schemas, schemas[name]) - {"model"}:
        api.send(path, body | {"model": "tiny", option: [{"nonsense": []}]})
        response = api.connection.getresponse()
        reply = json.load(response)
        if response.status != 400 and option not in reply.get("ignored_options", []):
            silent.add(option)
    assert silent == set()
