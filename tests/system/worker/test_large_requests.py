"""What a request of many megabytes costs the worker."""

import json

import pytest
from harness.host import memory_kib
from harness.models import TINY_MODEL
from harness.worker import Worker, user

CHAT = "/v1/chat/completions"
SIZE = 8_000_000


def calling(arguments):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]


BODIES = {
    "one message": lambda: (CHAT, {"messages": [user("word " * (SIZE // 5))]}),
    "short messages": lambda: (CHAT, {"messages": [user("a few more words")] * (SIZE // 50)}),
    "numbers in a call": lambda: (CHAT, {"messages": calling(f'{{"a":[{"1," * (SIZE // 2)}1]}}')}),
    "a system block": lambda: ("/v1/messages", {"system": "a" * SIZE, "messages": [user("a")]}),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_prompt_far_past_the_context_is_refused_in_ten_times_its_size(name):
    path, body = BODIES[name]()
    data = json.dumps(body).encode()
    with Worker(TINY_MODEL) as worker, worker.api() as api:
        before_kib = memory_kib(worker.process.pid, "VmHWM")
        assert "takes more than" in api.ask(path, data, 400)["error"]["message"]
        growth_kib = memory_kib(worker.process.pid, "VmHWM") - before_kib
        # AddressSanitizer pads every block, and keeps those that have been freed.
        assert growth_kib * 1024 <= 10 * len(data) or worker.is_sanitized()
