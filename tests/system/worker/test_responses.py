"""OpenAI's Responses API. tests/clients has the real package, the published schema and Codex."""

import itertools
import json

import pytest
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import WEATHER_TOOL, Worker, user

RESPONSES = "/v1/responses"
TOOL = {"type": "function", **WEATHER_TOOL["function"]}


@pytest.fixture(scope="module")
def worker():
    with Worker(TINY_MODEL) as worker:
        yield worker


@pytest.fixture
def api(worker):
    with worker.api() as api:
        yield api


def asking(exchange, **options):
    return {"input": [user(EXCHANGES[exchange]["question"])], "temperature": 0, **options}


def texts_of(response):
    return [item["content"][0]["text"] for item in response["output"]]


def test_a_tool_is_called_and_its_result_is_used(api):
    body = asking("tool_call", tools=[TOOL])
    (call,) = api.ask(RESPONSES, body)["output"]
    assert (call["type"], json.loads(call["arguments"])) == ("function_call", {"city": "Oslo"})
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "snow"}
    body["input"] += [call, result]
    assert texts_of(api.ask(RESPONSES, body)) == [EXCHANGES["tool_result"]["answer"]]


def test_a_stream_has_its_events_in_order_and_one_id(api):
    events = api.stream_named(RESPONSES, asking("thinking"))
    types = (event["type"].removeprefix("response.") for event in events)
    expected = ["created", "in_progress"]
    for text in "reasoning_text", "output_text":
        expected += ["output_item.added", "content_part.added", f"{text}.delta", f"{text}.done"]
        expected += ["content_part.done", "output_item.done"]
    assert [kind for kind, _ in itertools.groupby(types)] == [*expected, "completed"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))

    response, exchange = events[-1]["response"], EXCHANGES["thinking"]
    assert response["id"] == events[0]["response"]["id"]
    assert texts_of(response) == [exchange["reasoning"], exchange["answer"]]
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] > 0


def test_a_limit_leaves_the_response_incomplete(api):
    response = api.ask(RESPONSES, asking("berth", max_output_tokens=3))
    assert response["status"] == response["output"][0]["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_call_in_a_namespace_comes_back_with_both_names(api):
    tool = {"type": "function", "name": "tide", "parameters": {"const": {"n": 1}}}
    tools = [{"type": "namespace", "name": "sea", "tools": [tool]}]
    body = asking("tool_call", tools=tools, tool_choice="required", parallel_tool_calls=False)
    (call,) = api.ask(RESPONSES, body)["output"]
    assert (call["namespace"], call["name"], json.loads(call["arguments"])) == (
        "sea",
        "tide",
        {"n": 1},
    )


def test_a_custom_tool_gets_plain_text(api):
    tool = {"type": "custom", "name": "get_weather"}
    (call,) = api.ask(RESPONSES, asking("tool_call", tools=[tool], tool_choice=tool))["output"]
    assert call["type"] == "custom_tool_call" and '"input"' not in call["input"]


def test_a_schema_is_enforced(api):
    form = {"type": "json_schema", "name": "sea", "schema": {"enum": ["calm"]}}
    body = asking("hello", text={"format": form}, reasoning={"effort": "none"})
    (text,) = texts_of(api.ask(RESPONSES, body))
    assert json.loads(text) == "calm"


def test_a_deferred_tool_is_offered_because_no_search_could_find_it(api):
    tools = [TOOL | {"defer_loading": True}, {"type": "tool_search"}]
    reply = api.ask(RESPONSES, asking("tool_call", tools=tools))
    assert [item["name"] for item in reply["output"]] == ["get_weather"]
    assert reply["ignored_options"] == ["tools.defer_loading", "tools.tool_search"]


def test_what_codex_sends_and_has_no_effect_is_listed(api):
    body = asking("hello", store=False, prompt_cache_key="k", tools=[{"type": "web_search"}])
    body |= {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    assert api.ask(RESPONSES, body | {"text": {"verbosity": "low"}})["ignored_options"] == [
        "prompt_cache_key",
        "reasoning.summary",
        "text.verbosity",
        "include.reasoning.encrypted_content",
        "tools.web_search",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input": [user([{"type": "input_image", "image_url": "data:,"}])]}, "images are not"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        ({"previous_response_id": "resp_1"}, "nothing is stored"),
        ({"truncation": "auto"}, "truncation"),
    ],
    ids=["image", "reference", "previous", "truncation"],
)
def test_what_cannot_be_done_is_named(api, options, words):
    error = api.error(RESPONSES, asking("hello") | options)
    assert error["param"] in options and words in error["message"]
