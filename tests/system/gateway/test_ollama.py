"""Ollama's API, translated into OpenAI's and back."""

import json

import pytest
from harness.gateway import CHAT, chat, section
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import WEATHER_TOOL


@pytest.fixture
def gateway(serve, script):
    return serve(section("a", *script.flags, context="8k"))


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def test_the_worker_answers_every_route(serve):
    gateway = serve(f"[tiny]\nmodel = {TINY_MODEL}\ndevice = cpu\n")
    question, answer = EXCHANGES["lease"]["question"], EXCHANGES["lease"]["answer"]
    options = {"temperature": 0, "num_ctx": 99999, "num_predict": -1, "seed": -1, "top_k": 40}
    options |= {"repeat_penalty": 1, "repeat_last_n": 64, "stop": ["<none>"], "min_p": 0}

    lines = gateway.send("/api/chat", chat("tiny:latest", question, options=options)).lines()
    assert "".join(line["message"]["content"] for line in lines) == answer
    assert (lines[-1]["done_reason"], lines[-1]["model"]) == ("stop", "tiny:latest")
    assert min(lines[-1][key] for key in ("eval_count", "eval_duration", "prompt_eval_count")) > 0
    body = {"model": "tiny", "prompt": question, "stream": False, "options": options}
    assert gateway.ask("/api/generate", body)["response"] == answer
    body |= {"raw": True, "options": {"num_predict": 2}}
    assert gateway.ask("/api/generate", body)["done_reason"] == "length"

    vectors = gateway.ask("/api/embed", {"model": "tiny", "input": ["a", "b"]})["embeddings"]
    assert gateway.ask("/api/embeddings", {"model": "tiny", "prompt": "b"}) == {
        "embedding": vectors[1]
    }
    (loaded,) = gateway.ask("/api/ps")["models"]
    assert (loaded["name"], loaded["details"]["family"]) == ("tiny:latest", "llama")
    assert gateway.ask("/api/tags")["models"][0]["size"] == TINY_MODEL.stat().st_size
    assert gateway.models()["tiny"]["loads"] == 1


def test_a_request_is_translated(gateway, script):
    calls = [{"function": {"name": name, "arguments": {"z": 1, "a": 2}}} for name in "fg"]
    messages = [
        {"role": "user", "content": "Look", "images": ["iVBORw0K"]},
        {"role": "assistant", "thinking": "hm", "tool_calls": calls},
        {"role": "tool", "content": "one"},
        {"role": "tool", "content": "two"},
    ]
    body = {"model": "a:latest", "messages": messages, "tools": [WEATHER_TOOL], "think": False}
    body |= {"format": {"type": "object"}, "options": {"num_predict": 5, "num_ctx": 1}}
    with gateway.send("/api/chat", body):
        call = script.take()
    sent = call.json
    assert (call.target, sent["model"], sent["stream"], sent["max_tokens"]) == (CHAT, "a", True, 5)
    assert sent["tools"] == [WEATHER_TOOL] and "num_ctx" not in sent
    assert sent["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}

    user, assistant, *results = sent["messages"]
    assert user["content"][0]["image_url"]["url"] == "data:image/png;base64,iVBORw0K"
    assert assistant["tool_calls"][0]["function"]["arguments"] == '{"z":1,"a":2}'
    ids = [call["id"] for call in assistant["tool_calls"]]
    assert [result["tool_call_id"] for result in results] == ids and len(set(ids)) == 2


def test_thinking_and_a_call_in_pieces_are_translated(gateway, script):
    request = gateway.send("/api/chat", chat("a"))
    script.take().stream(
        delta(reasoning_content="hm"),
        delta(
            tool_calls=[{"index": 0, "id": "c1", "function": {"name": "f", "arguments": '{"ci'}}]
        ),
        delta(tool_calls=[{"index": 0, "function": {"arguments": 'ty":"Oslo"}'}}]),
        delta("tool_calls"),
        {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}},
    )
    thinking, called, last = request.lines()
    assert request.response.getheader("Content-Type") == "application/x-ndjson"
    assert thinking["message"]["thinking"] == "hm"
    assert called["message"]["tool_calls"] == [
        {"id": "c1", "function": {"index": 0, "name": "f", "arguments": {"city": "Oslo"}}}
    ]
    assert (last["done"], last["prompt_eval_count"], last["eval_count"]) == (True, 7, 3)


def test_errors_have_ollamas_shape(gateway, script):
    request = gateway.send("/api/chat", chat("a"))
    script.take().reply({"error": {"message": "too long"}}, 400)
    assert request.json(400) == {"error": "too long"}

    request = gateway.send("/api/chat", chat("a"))
    call = script.take().begin()
    call.write(f"data: {json.dumps(delta(content='half'))}\n\n")
    call.write("")
    assert "ended too soon" in request.lines()[-1]["error"]

    assert "not found" in gateway.ask("/api/show", {"name": "b"}, 404)["error"]
    assert "keep_alive" in gateway.ask("/api/chat", chat("a", keep_alive="long"), 400)["error"]
    gateway.ask("/api/delete", {"model": "a"}, 501, method="DELETE")


def test_keep_alive_loads_and_unloads(rig, gateway, script):
    assert gateway.ask("/api/generate", {"model": "a", "keep_alive": -1})["done_reason"] == "load"
    assert gateway.ask("/api/ps")["models"][0]["context_length"] == 8192
    assert gateway.ask("/api/chat", {"model": "a", "keep_alive": 0})["done_reason"] == "unload"
    assert (rig.leases(), gateway.ask("/api/ps")["models"]) == ([], [])

    request = gateway.send("/api/chat", chat("a", stream=False, keep_alive="20ms"))
    script.take().say("bye")
    assert request.json()["message"]["content"] == "bye"
    gateway.wait_for_state("a", "unloaded")
