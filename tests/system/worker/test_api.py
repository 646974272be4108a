"""The worker's HTTP API, on the tiny model."""

import base64
import gzip
import json
import math
import struct

import pytest
from harness.models import EXCHANGES, STORIES, TINY_MODEL
from harness.worker import ENDLESS, HUGE_CONTEXT, Worker, asking, events, joined, user

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
EMBEDDINGS = "/v1/embeddings"

PROMPT = "The harbour"
STORY = STORIES[0].removeprefix(PROMPT)
CONTEXT = 256


@pytest.fixture(scope="module")
def worker():
    with Worker(TINY_MODEL, context=CONTEXT) as worker:
        yield worker


@pytest.fixture
def api(worker):
    with worker.api() as api:
        yield api


def complete(api, **options):
    return api.ask(COMPLETIONS, {"prompt": PROMPT, "temperature": 0, **options})


def text_of(reply):
    return reply["choices"][0]["text"]


def test_a_completion_has_openais_shape_and_llama_servers_timings(api):
    reply = complete(api, model="anything", user="someone", some_future_key=1)
    assert (reply["object"], reply["model"]) == ("text_completion", "tiny")
    assert reply["choices"] == [
        {"index": 0, "text": STORY, "logprobs": None, "finish_reason": "stop"}
    ]
    usage, timings = reply["usage"], reply["timings"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert timings["prompt_n"] + timings["cache_n"] == usage["prompt_tokens"]
    assert timings["predicted_n"] == usage["completion_tokens"]
    for key in "prompt_ms", "predicted_ms", "prompt_per_second", "predicted_per_second":
        assert timings[key] > 0


def test_a_stream_carries_the_same_text_and_usage_on_request(api):
    body = {"prompt": PROMPT, "temperature": 0, "stream_options": {"include_usage": True}}
    *chunks, last = api.stream(body, COMPLETIONS)
    assert "".join(map(text_of, chunks)) == STORY
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks]
    assert reasons == [None] * (len(chunks) - 1) + ["stop"]
    assert {chunk["id"] for chunk in chunks} == {last["id"]}
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], len(chunks))


@pytest.mark.parametrize(("key", "count"), [("max_tokens", 0), ("max_completion_tokens", 5)])
def test_a_limit_cuts_the_text(api, key, count):
    reply = complete(api, **{key: count})
    assert reply["usage"]["completion_tokens"] == count
    assert reply["choices"][0]["finish_reason"] == "length"
    assert STORY.startswith(text_of(reply))


def test_the_end_of_the_context_cuts_the_text(api):
    reply = complete(api, ignore_eos=True, max_tokens=10**12)
    assert reply["usage"]["total_tokens"] == CONTEXT
    assert reply["choices"][0]["finish_reason"] == "length"


def test_a_stop_string_across_tokens_is_never_sent(api):
    stop = ["never said", "eep berth, a"]
    assert text_of(complete(api, stop=stop[1])) == " has one d"
    chunks = list(api.stream({"prompt": PROMPT, "temperature": 0, "stop": stop}, COMPLETIONS))
    assert "".join(map(text_of, chunks)) == " has one d"
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


WILD = {"temperature": 5, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 20, "ignore_eos": True}


def test_a_seed_repeats_a_draw_and_no_seed_does_not(api):
    texts = [
        text_of(complete(api, **WILD, seed=seed)) for seed in (1, 1, 2**63, 2**63 + 1, None, None)
    ]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 5


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_can_tame_a_hot_model(api, narrow):
    assert text_of(complete(api, **WILD | narrow)) == text_of(complete(api, max_tokens=20))


@pytest.mark.parametrize("key", ["presence_penalty", "frequency_penalty", "repeat_penalty"])
def test_each_penalty_changes_a_draw(api, key):
    options = WILD | {"seed": 1, "temperature": 2, "max_tokens": 100}
    assert text_of(complete(api, **options | {key: 2})) != text_of(complete(api, **options))


def test_a_bias_can_force_a_token(api):
    text = text_of(complete(api, logit_bias={"700": 100}, max_tokens=1))
    assert text_of(complete(api, logit_bias={"700": 100}, max_tokens=3)) == text * 3 != ""


@pytest.mark.parametrize(
    "option",
    [
        {"n": 0},
        {"top_logprobs": 2},
        {"response_format": {"type": "xml"}},
        {"response_format": {"type": "json_schema"}},
        {"grammar": "root ::= x"},
        {"mirostat": 2},
        {"n_cmpl": 2},
        {"format": "json"},
        {"think": 1},
        {"enable_thinking": "no"},
        {"web_search_options": {}},
        {"temperature": -1},
        {"temperature": "hot"},
        {"top_p": 1.5},
        {"top_k": 0.5},
        {"max_tokens": -2},
        {"seed": 0.5},
        {"thinking_budget_tokens": "many"},
        {"stop": [1]},
        {"stream": "yes"},
        {"logit_bias": {"99999": 1}},
        {"tools": [{"type": "web_search"}]},
        {"tool_choice": "required"},
        {"messages": []},
        {"messages": [{"role": "user\n", "content": "a"}]},
        {"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]},
    ],
    ids=json.dumps,
)
def test_an_option_that_cannot_be_honoured_is_named(api, option):
    (key,) = option
    error = api.error(CHAT, asking("hello", stream=True) | option)
    assert (error["type"], error["param"]) == ("invalid_request_error", key)
    assert key in error["message"]


def test_an_option_that_has_no_effect_is_listed(api):
    idle = {"user": "u", "prediction": {}, "store": True, "some_future_key": 1, "unset": None}
    nested = {"stream_options": {"include_obfuscation": True}, "reasoning": {"summary": "auto"}}
    body = asking("hello", model="any", top_k=3, seed=1, tool_choice="auto", store=False)
    expected = ["store", "user", "prediction", "some_future_key"]
    assert "ignored_options" not in api.chat(body)
    assert api.chat(body | idle)["ignored_options"] == expected
    *_, last = api.stream(body | nested)
    assert last["ignored_options"] == ["stream_options.include_obfuscation", "reasoning.summary"]
    assert complete(api, think=True, max_tokens=1)["ignored_options"] == ["think"]


def test_a_compressed_body_is_named(api):
    headers = {"Authorization": f"Bearer {api.key}", "Content-Encoding": "gzip"}
    api.connection.request("POST", CHAT, gzip.compress(b"{}"), headers)
    assert "Content-Encoding" in api.receive(400)["error"]["message"]


@pytest.mark.parametrize("form", [{"type": "text"}, {"type": "text", "json_schema": None}, {}])
def test_neutral_values_of_unsupported_options_pass(api, form):
    neutral = {"n": 1, "logprobs": False, "response_format": form, "typical_p": 1.0}
    neutral |= {"functions": [], "function_call": "auto", "add_generation_prompt": True}
    reply = api.chat(asking("hello", **neutral, tools=[], stop=None, logit_bias={}, grammar=""))
    assert reply["choices"][0]["message"]["content"] == EXCHANGES["hello"]["answer"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": [user("quay " * CONTEXT)], "stream": True}),
        (COMPLETIONS, {"prompt": [5] * CONTEXT}),
        (EMBEDDINGS, {"input": ["short", "quay " * CONTEXT]}),
    ],
)
def test_a_prompt_longer_than_the_context_is_refused(api, path, body):
    error = api.error(path, body)
    assert error["code"] == "context_length_exceeded"
    assert f"{CONTEXT} tokens" in error["message"]


def test_bad_requests_get_openais_errors_and_keep_the_connection(api):
    assert "JSON" in api.error(CHAT, b"{not json")["message"]
    assert "JSON" in api.error(CHAT, b"")["message"]
    assert "32" in api.error(CHAT, b" " * (33 << 20), 413)["message"]
    assert "POST" in api.error(CHAT, status=405)["message"]
    assert "/v1/images" in api.error("/v1/images", {}, 404)["message"]
    assert api.error(COMPLETIONS, {"prompt": [768]})["param"] == "prompt"
    assert api.error(COMPLETIONS, {"prompt": ["a", "b"]})["param"] == "prompt"
    assert api.answer("hello") == EXCHANGES["hello"]["answer"]


@pytest.mark.parametrize("key", [None, "wrong"])
def test_only_health_needs_no_key(api, key):
    assert api.url.startswith("http://127.0.0.1:")
    with api.another(key=key) as outsider:
        assert outsider.ask("/health") == {"status": "ok"}
        for path, body in (CHAT, asking("hello")), ("/v1/models", None), ("/slots", None):
            assert outsider.error(path, body, 401)["code"] == "invalid_api_key"


def test_a_browser_may_ask_before_it_sends_the_key(api):
    api.connection.request("OPTIONS", CHAT, headers={"Origin": "http://localhost:3000"})
    response = api.connection.getresponse()
    assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (204, "*")
    assert "Authorization" in response.getheader("Access-Control-Allow-Headers")


def test_the_model_is_listed_with_its_facts(api):
    (model,) = api.ask("/v1/models")["data"]
    assert (model["id"], model["object"], model["meta"]["n_ctx"]) == ("tiny", "model", CONTEXT)
    assert api.ask("/v1/models/tiny") == model
    assert api.error("/v1/models/other", status=404)["code"] == "model_not_found"


def test_embeddings_are_unit_vectors_in_either_encoding(api):
    texts = ["a ship", "the green flag", "a ship"]
    reply = api.ask(EMBEDDINGS, {"input": texts})
    vectors = [item["embedding"] for item in reply["data"]]
    assert [item["index"] for item in reply["data"]] == [0, 1, 2]
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1, 1])
    assert vectors[2] == pytest.approx(vectors[0], abs=1e-6) != vectors[1]

    (item,) = api.ask(EMBEDDINGS, {"input": texts[1], "encoding_format": "base64"})["data"]
    packed = base64.b64decode(item["embedding"], validate=True)
    assert struct.unpack("<256f", packed) == pytest.approx(vectors[1], abs=1e-6)
    assert api.ask(EMBEDDINGS, {"input": [[5, 6], [7]]})["usage"]["prompt_tokens"] == 3


@pytest.mark.parametrize("option", [{"input": ""}, {"input": []}, {"dimensions": 8}], ids=str)
def test_a_bad_embedding_request_is_named(api, option):
    assert api.error(EMBEDDINGS, {"input": "a"} | option)["param"] in option


def test_requests_queue_behind_a_client_until_it_hangs_up():
    with Worker(TINY_MODEL, context=HUGE_CONTEXT) as worker, worker.api() as watcher:
        first, quitter, *others = (worker.api() for _ in range(5))
        next(first.stream(ENDLESS))
        quitter.send(CHAT, ENDLESS)
        for api, name in zip(others, ["berth", "lease", "pools"], strict=True):
            api.send(CHAT, asking(name, stream=True))
        while (slot := watcher.ask("/slots")[0])["n_requests"] < 5:
            assert slot["is_processing"]

        quitter.close()
        first.close()
        for api, name in zip(others, ["berth", "lease", "pools"], strict=True):
            with api:
                assert joined(events(api.connection.getresponse())) == EXCHANGES[name]["answer"]
        while watcher.ask("/slots")[0]["is_processing"]:
            pass
