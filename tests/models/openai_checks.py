"""What a user's script does with the openai package. It finds the tiny model through the
environment, and test_openai.py runs it under each kind of server."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness.models import EXCHANGES, STORIES
from harness.worker import WEATHER_TOOL, asking, user


@pytest.fixture
def client():
    with openai.OpenAI(max_retries=0, _strict_response_validation=True) as client:
        yield client


def test_models(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id).id == "tiny"


def test_chat(client):
    reply = client.chat.completions.create(model="tiny", **asking("thinking"))
    message = reply.choices[0].message
    assert message.reasoning_content == EXCHANGES["thinking"]["reasoning"]
    assert message.content == EXCHANGES["thinking"]["answer"]
    assert reply.usage.total_tokens > reply.usage.completion_tokens > 0


def test_streaming(client):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(model="tiny", **asking("multibyte"), **options)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == EXCHANGES["multibyte"]["answer"]
    assert (chunks[-1].choices[0].finish_reason, last.choices) == ("stop", [])
    assert last.usage.completion_tokens > 0


def test_completions(client):
    options = {"model": "tiny", "prompt": "The harbour", "temperature": 0, "stop": "."}
    expected = STORIES[0].removeprefix("The harbour").partition(".")[0]
    assert client.completions.create(**options).choices[0].text == expected
    # The package's own type for a chunk forbids the null finish_reason that OpenAI sends too.
    chunks = openai.OpenAI().completions.create(**options, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_a_tool_call_and_its_result(client):
    options = asking("tool_call", model="tiny", tools=[WEATHER_TOOL])
    message = client.chat.completions.create(**options).choices[0].message
    (call,) = message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Oslo"}

    options["messages"] += [message, {"role": "tool", "tool_call_id": call.id, "content": "snow"}]
    reply = client.chat.completions.create(**options)
    assert reply.choices[0].message.content == EXCHANGES["tool_result"]["answer"]


def test_streamed_tool_calls_add_up(client):
    options = asking("two_tool_calls", model="tiny", tools=[WEATHER_TOOL])
    with client.chat.completions.stream(**options) as stream:
        choice = stream.get_final_completion().choices[0]
    arguments = [json.loads(call.function.arguments) for call in choice.message.tool_calls]
    assert (choice.finish_reason, arguments) == ("tool_calls", EXCHANGES["two_tool_calls"]["calls"])


def test_embeddings(client):
    options = {"model": "tiny", "input": ["a ship", "the flag"]}
    floats = client.embeddings.create(**options, encoding_format="float").data
    decoded = openai.OpenAI().embeddings.create(**options).data  # by way of base64
    for ours, theirs in zip(floats, decoded, strict=True):
        assert math.hypot(*ours.embedding) == pytest.approx(1)
        assert ours.embedding == pytest.approx(theirs.embedding)


def test_errors(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="tiny", **asking("hello"), modalities=["audio"])
    assert (refusal.value.param, refusal.value.code) == ("modalities", "unsupported_parameter")
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="tiny", messages=[user("quay " * 5000)], stream=True)
    assert refusal.value.code == "context_length_exceeded"


def test_concurrent_requests(client):
    def answer(name):
        return client.chat.completions.create(model="tiny", **asking(name)).choices[0].message

    names = ["berth", "hello", "lease", "long"] * 4
    with ThreadPoolExecutor(len(names)) as pool:
        answers = [message.content for message in pool.map(answer, names)]
    assert answers == [EXCHANGES[name]["answer"] for name in names]
