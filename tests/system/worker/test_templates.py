"""Chat templates as files publish them: a name, none at all, or a second one for tools."""

import struct

import pytest
from harness.models import TINY_MODEL
from harness.worker import WEATHER_TOOL, Worker, tiny_model_with_template, user

KEY = b"tokenizer.chat_template"
ASK = {"messages": [{"role": "system", "content": "Be brief."}, user("Hi")]}
CHATML = (
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
    "<|im_start|>assistant\n"
)


def with_text(path, text, data=None):
    """The tiny model with this as its template, padded with NULs to the size of its own."""
    head, key, rest = (data or TINY_MODEL.read_bytes()).partition(KEY)
    (size,) = struct.unpack_from("<Q", rest, 4)
    path.write_bytes(head + key + rest[:12] + text.ljust(size, b"\0") + rest[12 + size :])
    return path


def prompt_of(model, body=ASK):
    with Worker(model) as worker, worker.api() as api:
        return api.ask("/apply-template", body)["prompt"]


@pytest.mark.parametrize("text", [b"chatml", b"\xef\xbb\xbfchatml\r\n", b""])
def test_a_name_or_the_vocabulary_gives_the_format(tmp_path, text):
    assert prompt_of(with_text(tmp_path / "m.gguf", text)) == CHATML


@pytest.mark.parametrize(
    ("text", "words"),
    [(b"mistral-v7-tekken", 'only the name "mistral-v7-tekken"'), (b"{{ 1 }}\0{{ 2 }}", "NUL")],
)
def test_a_template_that_would_lose_the_messages_is_refused(tmp_path, text, words):
    with Worker(with_text(tmp_path / "m.gguf", text)) as worker, worker.api() as api:
        assert words in api.error("/v1/chat/completions", ASK)["message"]


def test_a_model_with_no_roles_continues_one_message_but_takes_no_turns(tmp_path):
    data = TINY_MODEL.read_bytes().replace(b"<|im_start|>", b"<|whatever|>")
    with Worker(with_text(tmp_path / "m.gguf", b"", data)) as worker, worker.api() as api:
        assert api.ask("/apply-template", ASK)["prompt"] == "Be brief.\n\nHi"
        turns = {"messages": [user("a"), {"role": "assistant", "content": "b"}, user("c")]}
        assert "no chat template" in api.error("/apply-template", turns)["message"]


def test_a_conversation_with_tools_gets_the_template_for_them(tmp_path):
    model = tiny_model_with_template(tmp_path / "m.gguf", "plain {{ tools is defined }}")
    key, source = KEY + b".tool_use", b"{# <tool_call> #}{{ tools[0].function.name }}"
    source = source.ljust(len(source) + -(20 + len(key) + len(source)) % 32, b"\0")
    entry = struct.pack("<Q", len(key)) + key + struct.pack("<IQ", 8, len(source)) + source
    data = model.read_bytes()
    (n_keys,) = struct.unpack_from("<Q", data, 16)
    model.write_bytes(data[:16] + struct.pack("<Q", n_keys + 1) + entry + data[24:])

    assert prompt_of(model) == "plain False"
    assert prompt_of(model, ASK | {"tools": [WEATHER_TOOL]}) == "get_weather"


def test_a_nul_does_not_cut_the_arguments_of_an_earlier_call():
    call = {"function": {"name": "get_weather", "arguments": '{"city": "Os\\u0000lo"}'}}
    messages = [user("a"), {"role": "assistant", "tool_calls": [call]}]
    body = {"messages": [*messages, {"role": "tool", "content": "b"}]}
    assert "Os\ufffdlo" in prompt_of(TINY_MODEL, body)


def test_an_image_and_a_prompt_far_past_the_context_are_named():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    with Worker(TINY_MODEL) as worker, worker.api() as api:
        error = api.error("/v1/chat/completions", {"messages": [user([image])]})
        assert "images are not supported" in error["message"]
        error = api.error("/v1/chat/completions", {"messages": [user("the" * 100_000)]})
        assert error["code"] == "context_length_exceeded" and "more than" in error["message"]
