"""Anthropic's Messages API. tests/clients has the real package and Claude Code."""

import json

import pytest
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import WEATHER_TOOL, Worker, asking, user

MESSAGES = "/v1/messages"
TOOL = {"name": "get_weather", "input_schema": WEATHER_TOOL["function"]["parameters"]}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}


@pytest.fixture(scope="module")
def worker():
    with Worker(TINY_MODEL) as worker:
        yield worker


@pytest.fixture
def api(worker):
    with worker.api() as api:
        yield api


def after_call(api, result, **options):
    body = asking("tool_call", tools=[TOOL], **options)
    reply = api.ask(MESSAGES, body)
    (call,) = reply["content"]
    assert (reply["stop_reason"], call["input"]) == ("tool_use", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": result}
    body["messages"] += [{"role": "assistant", "content": [call]}, user([result])]
    return body


def test_a_tool_is_called_and_its_result_is_used(api):
    reply = api.ask(MESSAGES, after_call(api, "snow"))
    assert reply["content"] == [{"type": "text", "text": EXCHANGES["tool_result"]["answer"]}]
    assert reply["stop_reason"] == "end_turn"


def test_a_stream_closes_each_block_before_it_opens_the_next(api):
    body = asking("two_tool_calls", tools=[TOOL])
    start, *middle, delta, stop = api.stream_named(MESSAGES, body)
    assert (start["message"]["content"], stop) == ([], {"type": "message_stop"})
    assert delta["delta"]["stop_reason"] == "tool_use"
    assert [event["index"] for event in middle] == sorted(event["index"] for event in middle)
    for index, arguments in enumerate(EXCHANGES["two_tool_calls"]["calls"]):
        opening, *pieces, closing = (event for event in middle if event["index"] == index)
        assert (opening["content_block"]["input"], closing["type"]) == ({}, "content_block_stop")
        assert json.loads("".join(piece["delta"]["partial_json"] for piece in pieces)) == arguments


def test_thinking_comes_on_request_and_within_its_budget(api):
    def blocks(**thinking):
        return api.ask(MESSAGES, asking("thinking", max_tokens=40, thinking=thinking))["content"]

    whole = EXCHANGES["thinking"]["reasoning"]
    assert [block["type"] for block in blocks()] == ["text"]
    assert blocks(type="enabled", budget_tokens=1024)[0]["thinking"] == whole
    thought, text = blocks(type="enabled", budget_tokens=4)
    assert whole.startswith(thought["thinking"]) and thought["thinking"] != whole and text["text"]


def test_a_changing_billing_header_costs_no_cache_and_the_counts_add_up(api):
    def body(header):
        texts = [f"x-anthropic-billing-header: {header}", "Be brief."]
        return asking("hello", system=[{"type": "text", "text": text} for text in texts])

    api.ask(MESSAGES, body(1))
    usage = api.ask(MESSAGES, body(2))["usage"]
    count = api.ask(MESSAGES + "/count_tokens?beta=true", body(3))["input_tokens"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, count - 1)


def test_a_last_message_of_the_assistant_is_continued_up_to_a_stop(api):
    body = asking("berth", stop_sequences=[" at a"])
    body["messages"].append({"role": "assistant", "content": "Berth lends a GPU"})
    reply = api.ask(MESSAGES, body)
    assert reply["content"][0]["text"] == " to one job"
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", " at a")


def test_a_schema_and_a_forced_tool_are_enforced(api):
    form = {"type": "json_schema", "schema": {"enum": ["calm"]}}
    reply = api.ask(MESSAGES, asking("hello", output_config={"format": form}))
    assert json.loads(reply["content"][0]["text"]) == "calm"

    tool = {"name": "f", "input_schema": {"const": {"n": 1}}}
    body = asking("hello", tools=[TOOL, tool], tool_choice={"type": "tool", "name": "f"})
    assert [(b["name"], b["input"]) for b in api.ask(MESSAGES, body)["content"]] == [
        ("f", {"n": 1})
    ]


@pytest.mark.parametrize(
    ("referred", "options", "shown"),
    [
        ([], {}, []),
        (["b_b"], {}, ["b_b"]),
        (["c_c_c_c", "unknown", "a", "a"], {}, ["a", "c_c_c_c"]),
        (["a"], {"tool_choice": {"type": "tool", "name": "b_b"}}, ["a", "b_b"]),
    ],
    ids=["none", "one", "several", "forced"],
)
def test_a_deferred_tool_is_shown_only_once_it_is_named(api, referred, options, shown):
    # The names differ in length, so that the count tells which tools are in the prompt.
    tools = [TOOL | {"name": name} for name in ("a", "b_b", "c_c_c_c")]
    references = [{"type": "tool_reference", "tool_name": name} for name in referred]
    body = after_call(api, references or "snow") | options

    def count(more_tools):
        return api.ask(MESSAGES + "/count_tokens", body | {"tools": [TOOL, *more_tools]})

    deferred = [tool | {"defer_loading": True} for tool in tools]
    assert count(deferred) == count(tool for tool in tools if tool["name"] in shown)


def test_a_deferred_tool_is_offered_if_only_anthropics_search_could_find_it(api):
    search = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}
    reply = api.ask(MESSAGES, asking("tool_call", tools=[TOOL | {"defer_loading": True}, search]))
    assert [block["name"] for block in reply["content"]] == ["get_weather"]
    assert reply["ignored_options"] == ["tools.defer_loading", "tools.tool_search_tool_bm25"]


def test_what_has_no_effect_is_listed(api):
    body = after_call(api, [IMAGE], metadata={"user_id": "u"}, max_tokens=40)
    body["tools"].append({"type": "web_search_20250305", "name": "web_search"})
    expected = ["metadata", "tool_result.image", "tools.web_search_20250305"]
    assert api.ask(MESSAGES, body)["ignored_options"] == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"messages": [user([IMAGE])]}, "images are not supported"),
        ({"messages": [user("quay " * 3000)]}, "prompt is too long"),
        ({"messages": [user([{"type": "tool_removal"}])]}, "tool_removal"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
        ({"tool_choice": {"type": "tool", "name": "f"}}, '"f"'),
    ],
    ids=["image", "length", "block", "thinking", "tool"],
)
def test_an_error_has_anthropics_shape(api, options, words):
    reply = api.ask(MESSAGES, asking("hello", stream=True) | options, 400)
    assert (reply["type"], reply["error"]["type"]) == ("error", "invalid_request_error")
    assert words in reply["error"]["message"]
