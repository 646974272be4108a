"""A worker's own signs of life, for clients that reach it with no gateway."""

import json

from harness.models import TINY_MODEL
from harness.worker import HUGE_CONTEXT, Worker, named_events, user


def test_streams_show_signs_of_life_in_a_long_prefill_and_behind_it():
    with (
        Worker(TINY_MODEL, context=HUGE_CONTEXT, parallel=1) as worker,
        worker.api() as prefilling,
        worker.api() as chat,
        worker.api() as messages,
    ):
        prefilling.send("/v1/responses", {"input": "quay " * 150_000, "stream": True})
        while not chat.ask("/slots")[0]["is_processing"]:
            pass
        body = {"messages": [user("a")], "stream": True}
        chat.send("/v1/chat/completions", body)
        messages.send("/v1/messages", body)

        events = named_events(prefilling.connection.getresponse())
        created, going = next(events), next(events)
        assert (created["type"], going["type"]) == ("response.created", "response.in_progress")
        assert chat.connection.getresponse().readline() == b": keep-alive\n"
        ping = messages.connection.getresponse()
        assert ping.readline() == b"event: ping\n"
        assert json.loads(ping.readline().removeprefix(b"data: ")) == {"type": "ping"}
