"""The openai, anthropic and ollama packages, against the worker through the gateway."""

import json
import subprocess
import sys
from typing import Annotated, Literal

import anthropic
import ollama
import openai
import pydantic
import pytest
from harness.gateway import KEY
from harness.models import EXCHANGES
from harness.worker import WEATHER_TOOL, asking, user

QUESTION = EXCHANGES["tool_call"]["question"]
ANSWER = EXCHANGES["tool_result"]["answer"]
FUNCTION = WEATHER_TOOL["function"]
NO_THINKING = {"model": "tiny", "temperature": 0, "reasoning_effort": "none"}


class Ship(pydantic.BaseModel):
    kind: Literal["ferry", "tanker"]
    berth: Annotated[int, pydantic.Field(ge=3, le=17)]
    code: Annotated[str, pydantic.Field(pattern="^[A-Z]{2}$")]


class City(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]


@pytest.mark.parametrize("package", ["openai", "anthropic", "ollama"])
def test_the_manuals_recipe_gets_an_answer(recipe, user_env, package):
    code = recipe(f"The `{package}` package")
    output = subprocess.check_output([sys.executable, "-c", code], env=user_env, text=True)
    assert output.strip() == EXCHANGES["berth"]["answer"]


@pytest.fixture
def client(gateway):
    options = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=gateway.url + "/v1", **options) as client:
        yield client


def test_openai_streams_a_strict_tool_round_trip(client):
    tools = [openai.pydantic_function_tool(City, name="get_weather")]
    options = asking("tool_call", model="tiny", tools=tools)
    with client.chat.completions.stream(**options) as stream:
        pieces = [event for event in stream if event.type == "tool_calls.function.arguments.delta"]
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert call.function.parsed_arguments == City(city="Oslo") and len(pieces) > 2

    options["messages"] += [message, {"role": "tool", "tool_call_id": call.id, "content": "snow"}]
    chunks = client.chat.completions.create(**options, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER


def test_openai_parses_each_choice_and_reads_logprobs(client):
    options = NO_THINKING | {"temperature": 2, "n": 3, "seed": 2**63, "logprobs": True}
    reply = client.chat.completions.parse(messages=[user("a")], response_format=Ship, **options)
    assert [type(choice.message.parsed) for choice in reply.choices] == [Ship] * 3
    assert all(choice.logprobs.content[0].logprob < 0 for choice in reply.choices)


def test_openai_streams_a_tool_round_trip_of_responses(client):
    options = {"model": "tiny", "temperature": 0, "input": [user(QUESTION)]}
    options["tools"] = [{"type": "function", "strict": False, **FUNCTION}]
    with client.responses.stream(**options) as stream:
        (call,) = stream.get_final_response().output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Oslo"})

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "snow"}
    options["input"] += [call, result]
    with client.responses.stream(**options) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == ANSWER


def test_openai_parses_a_response_that_thinks_first(client):
    question = EXCHANGES["thinking"]["question"]
    reply = client.responses.parse(model="tiny", temperature=0, input=question, text_format=Ship)
    assert reply.output[0].content[0].text == EXCHANGES["thinking"]["reasoning"]
    assert isinstance(reply.output_parsed, Ship)


@pytest.fixture
def claude(gateway):
    options = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=gateway.url, **options) as client:
        yield client


def test_anthropic_streams_a_tool_round_trip(claude):
    options = {"model": "tiny", "messages": [user(QUESTION)]}
    options["tools"] = [{"name": "get_weather", "input_schema": FUNCTION["parameters"]}]
    with claude.messages.stream(**options, max_tokens=32000) as stream:
        reply = stream.get_final_message()
    (call,) = reply.content
    assert (reply.stop_reason, call.input) == ("tool_use", {"city": "Oslo"})
    n_tokens = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
    assert claude.messages.count_tokens(**options).input_tokens == n_tokens

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "snow"}
    options["messages"] += [{"role": "assistant", "content": reply.content}, user([result])]
    with claude.messages.stream(**options, max_tokens=100) as stream:
        assert "".join(stream.text_stream) == ANSWER


def test_anthropic_parses_a_reply_that_thinks_first(claude):
    options = {"model": "tiny", "max_tokens": 200, "thinking": {"type": "adaptive"}}
    messages = [user(EXCHANGES["thinking"]["question"])]
    reply = claude.messages.parse(messages=messages, output_format=City, **options)
    assert reply.content[0].thinking == EXCHANGES["thinking"]["reasoning"]
    assert isinstance(reply.parsed_output, City)


def test_each_package_raises_its_own_error(client, claude):
    long = {"model": "tiny", "messages": [user("quay " * 3000)], "max_tokens": 1, "stream": True}
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(**long)
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(**long)


@pytest.fixture
def llama(gateway):
    return ollama.Client(gateway.url, headers={"Authorization": f"Bearer {KEY}"})


def test_ollama_streams_a_tool_round_trip(llama):
    def get_weather(city: str):
        """The weather in a city."""
        return {"Oslo": "snow"}[city]

    options = {"model": "tiny", "tools": [get_weather], "options": {"temperature": 0}}
    messages = [user(QUESTION)]
    parts = llama.chat(messages=messages, stream=True, **options)
    (message,) = (part.message for part in parts if part.message.tool_calls)
    result = get_weather(**message.tool_calls[0].function.arguments)

    messages += [message, {"role": "tool", "content": result}]
    parts = llama.chat(messages=messages, stream=True, **options)
    assert "".join(part.message.content for part in parts) == ANSWER


def test_ollama_gets_json_that_fits_its_format(llama):
    reply = llama.chat("tiny", [user("a")], format=Ship.model_json_schema(), think=False)
    assert Ship.model_validate_json(reply.message.content).berth >= 3
