"""Connections to the worker and to the gateway, which share one HTTP server."""

import contextlib
import json
import os
import resource
import socket
from urllib.parse import urlsplit

import pytest
from harness.broker import wait_until
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import ENDLESS, HUGE_CONTEXT, Server, Worker, asking

CHAT = "/v1/chat/completions"
HELLO = EXCHANGES["hello"]["answer"]
CROWD = 1100
PARALLEL = 4  # the default


@pytest.fixture(params=["worker", "gateway"])
def server(request, stack):
    if request.param == "worker":
        return stack.enter_context(Worker(TINY_MODEL, context=HUGE_CONTEXT))
    broker = request.getfixturevalue("broker")
    return stack.enter_context(Server(broker, "--device", "cpu", "--context", HUGE_CONTEXT))


@pytest.fixture
def api(server):
    with server.api() as api:
        assert api.answer("hello") == HELLO
        yield api


def connect(api):
    address = urlsplit(api.url)
    return socket.create_connection((address.hostname, address.port))


def request_bytes(api, method, path, body=None):
    data = json.dumps(body) if body else ""
    headers = f"Host: test\r\nauthorization: bearer {api.key}\r\nContent-Length: {len(data)}"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{data}".encode()


def read_to_end(connection):
    with connection.makefile("rb") as file:
        return file.read()


def n_requests(api):
    return api.ask("/slots")[0]["n_requests"]


def count(server, what):
    return len(os.listdir(f"/proc/{server.process.pid}/{what}"))


def test_a_crowd_waits_without_a_thread_each_and_leaves_at_once(server, api):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * CROWD)), hard))
    n_threads = count(server, "task")

    with contextlib.ExitStack() as talkers:
        for _ in range(PARALLEL):
            next(talkers.enter_context(server.api()).stream(ENDLESS))
        with contextlib.ExitStack() as crowd:
            for _ in range(CROWD):
                waiter = crowd.enter_context(connect(api))
                waiter.sendall(request_bytes(api, "POST", CHAT, asking("hello")))
            wait_until(lambda: n_requests(api) == CROWD + PARALLEL)
            assert count(server, "task") == n_threads
            with server.api() as newcomer:
                assert newcomer.ask("/health") == {"status": "ok"}
        wait_until(lambda: n_requests(api) == PARALLEL)
    assert api.answer("hello") == HELLO
    wait_until(lambda: count(server, "fd") < 100)


@pytest.mark.parametrize("n_sent", [20, -5], ids=["in the headers", "in the body"])
def test_a_request_that_is_cut_off_is_dropped_at_once(api, n_sent):
    with connect(api) as connection:
        # Corked, the last bytes and the end of the input arrive together.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        connection.sendall(request_bytes(api, "POST", CHAT, asking("hello"))[:n_sent])
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection) == b""


def test_a_client_that_has_finished_sending_still_gets_a_quick_answer(api):
    with connect(api) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        connection.sendall(
            request_bytes(api, "HEAD", "/health") + request_bytes(api, "GET", "/health")
        )
        connection.shutdown(socket.SHUT_WR)
        replies = read_to_end(connection)
    assert (replies.count(b"200 OK"), replies.count(b'{"status":"ok"}')) == (2, 1)


def test_a_large_reply_waits_for_a_slow_reader_who_holds_nobody_up(server, api):
    with server.api() as slow:
        slow.send("/v1/embeddings", {"input": [[5]] * 2048})
        response = slow.connection.getresponse()
        assert api.answer("hello") == HELLO
        data = json.loads(response.read())["data"]
    assert len(data) == 2048
    assert all(item["embedding"] == data[0]["embedding"] for item in data)


def test_token_ids_do_not_count_toward_the_limit_on_values(api):
    numbers = [1] * 600_000
    assert api.error("/v1/completions", {"prompt": numbers})["code"] == "context_length_exceeded"
    assert "500000" in api.error(CHAT, asking("hello", other=numbers), 413)["message"]
