"""The gateway's port: dialects, heartbeats, keys and limits."""

import contextlib
import json
import socket

import pytest
from harness.broker import PATIENCE, wait_until
from harness.gateway import CHAT, KEY, chat, section
from harness.host import MIB, memory_kib


def form(*parts):
    body = b"".join(
        b'--b0und\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % part
        for part in parts
    )
    return body + b"--b0und--\r\n", {"Content-Type": "multipart/form-data; boundary=b0und"}


@pytest.fixture
def gateway(serve, script):
    return serve(section("a", *script.flags) + section("org/b", *script.flags))


def test_each_dialect_passes_through_unchanged(gateway, script):
    body = b'{"model" : "org/b", "seed": 12345678901234567890, "x": "\\u0000"}'
    for path in CHAT, "/v1/messages?beta=true", "/v1/responses", "/v1/embeddings":
        headers = {"Authorization": None, "x-api-key": KEY, "anthropic-version": "2023-06-01"}
        request = gateway.send(path, body, headers)
        call = script.take()
        assert (call.engine, call.target, call.body) == ("org/b", path, body)
        assert call.headers["anthropic-version"] and KEY not in str(call.headers)
        call.reply(b'{"odd" : 1.0}', 418)
        assert request.read(418) == b'{"odd" : 1.0}'


def test_an_upload_is_routed_by_a_field_after_its_file(gateway, script):
    sound = b'\0\xff--b0und\r\nname="model"\r\n\r\na\r\n' * 9999
    body, headers = form((b"file", sound), (b"model", b"org/b"))
    request = gateway.send("/v1/audio/transcriptions", body, headers)
    call = script.take()
    assert (call.engine, call.body) == ("org/b", body)
    assert call.headers["Content-Type"] == headers["Content-Type"]
    call.reply(b"\0words", content_type="text/plain")
    assert (request.read(), request.response.getheader("Content-Type")) == (
        b"\0words",
        "text/plain",
    )


def test_upstream_reaches_an_engines_own_routes(gateway, script):
    request = gateway.send("/upstream/org/b/queue/1?x=%20", method="DELETE")
    call = script.take()
    assert (call.engine, call.method, call.target) == ("org/b", "DELETE", "/queue/1?x=%20")
    call.reply({})
    assert request.json() == {}
    gateway.ask("%2Fv1%2Faudio%2Fspeech", {"model": "a"}, 404)


def test_lists_never_wait_for_a_lease(rig, gateway):
    rig.holder()
    for path in "/health", "/v1/models", "/v1/models/org/b", "/api/version", "/api/tags", "/api/ps":
        assert gateway.ask(path)
    assert gateway.ask("/api/show", {"model": "a"})["model_info"]
    assert gateway.ask("/v1/messages/count_tokens", chat("a"))["input_tokens"] > 0
    gateway.ask("/props?model=a", status=503)
    assert len(rig.broker.events("lease.requested")) == 1


def test_each_dialect_has_its_heartbeat_in_the_queue_and_in_prefill(serve, script, tmp_path):
    loading = section("loading", *script.flags, "--ready-file", tmp_path / "ready")
    gateway = serve(section("a", *script.flags) + loading)
    paths = [CHAT, "/v1/messages", "/api/chat"]
    openai, anthropic, ollama = (gateway.send(path, chat("a", stream=True)) for path in paths)
    script.take().begin(), script.take(), script.take()
    responses = gateway.send("/v1/responses", {"model": "loading", "stream": True})

    with openai, anthropic, ollama, responses:
        assert openai.event().startswith(":")
        assert anthropic.event() == 'event: ping\ndata: {"type":"ping"}'
        line = json.loads(ollama.response.readline())
        assert (line["message"], line["done"]) == ({"role": "assistant", "content": ""}, False)
        created = json.loads(responses.event().partition("data: ")[2])
        assert (created["type"], created["sequence_number"]) == ("response.created", 0)

        # The engine's events must now agree with the one that the gateway sent.
        (tmp_path / "ready").touch()
        call = script.take().begin()
        for kind in "response.created", "response.completed":
            call.write(f"data: {json.dumps({'type': kind, 'response': {'id': 'theirs'}})}\n\n")
        last = json.loads(responses.event().partition("data: ")[2])
        assert (last["type"], last["sequence_number"]) == ("response.completed", 1)
        assert last["response"]["id"] == created["response"]["id"]


def test_a_503_has_retry_after_and_its_dialects_shape(rig, serve):
    gateway = serve(section("a"), "--wait", "10ms")
    rig.holder("--as", "train")
    request = gateway.send("/v1/messages", chat("a", stream=True))
    error = request.json(503)["error"]
    assert error["type"] == "overloaded_error" and "train" in error["message"]
    assert 0 < int(request.response.getheader("Retry-After")) <= 60


def test_a_hang_up_reaches_the_engine(gateway, script):
    with gateway.send(CHAT, chat("a")):
        call = script.take()
    assert call.was_dropped()
    gateway.wait_for_requests(0)


def test_a_waiting_request_costs_about_its_size(rig, serve):
    gateway = serve(section("a"), env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    rig.holder()
    body = json.dumps({"model": "a", "messages": [{"role": "user", "content": "hi"}] * 30000})
    before = memory_kib(gateway.pid, "RssAnon")
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(gateway.send(CHAT, body.encode()))
        gateway.wait_for_requests(20)
        assert (memory_kib(gateway.pid, "RssAnon") - before) * 1024 < 3 * 20 * len(body)


def test_a_crowd_gets_a_503_while_health_answers(rig, serve):
    gateway = serve(section("a"), descriptors=160)
    job = rig.holder()
    crowd = [gateway.send(CHAT, chat("a")) for _ in range(32)]
    gateway.wait_for_requests(32)
    for _ in range(200):
        assert gateway.ask(CHAT, chat("a"), 503)["error"]["code"] == "overloaded"
    assert gateway.ask("/health") == {"status": "ok"}
    job.finish()
    assert {request.text() for request in crowd} == {"a:;"}


@pytest.mark.parametrize(
    ("path", "kind", "limit"),
    [(CHAT, "application/json", 64), ("/v1/audio/translations", "multipart/form-data", 512)],
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(gateway, path, kind, limit):
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\nContent-Type: {kind}\r\n"
    )
    with socket.create_connection(("127.0.0.1", gateway.port), PATIENCE) as peer:
        peer.sendall(f"{head}Content-Length: {limit * MIB + 1}\r\n\r\n".encode())
        assert peer.recv(12) == b"HTTP/1.1 413"


def test_uploads_that_are_still_coming_count_toward_the_limit(gateway):
    def announce():
        head = f"POST /upstream/a/x HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\n"
        peer = peers.enter_context(socket.create_connection(("127.0.0.1", gateway.port), PATIENCE))
        peer.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {500 * MIB}\r\n\r\n".encode())
        return int(peer.recv(12)[9:])

    with contextlib.ExitStack() as peers:
        assert [announce(), announce(), announce()] == [100, 100, 503]
    with contextlib.ExitStack() as peers:
        wait_until(lambda: announce() == 100)


def test_a_body_of_33_mb_is_passed_on(serve):
    assert serve(section("a")).answer("a", "x" * 33 * MIB + "tag-1") == "a:tag-1;"


def test_every_route_but_health_needs_the_key(gateway):
    for path in "/", "/api/tags", "/v1/models", "/upstream/a/x", "/logs/a", "/api/chat", CHAT:
        for key in None, "Bearer wrong":
            gateway.ask(
                path, chat("a") if "chat" in path else None, 401, headers={"Authorization": key}
            )
    assert gateway.ask("/health", headers={"Authorization": None})


def test_without_a_key_web_pages_are_kept_out(rig, serve):
    gateway = serve(section("a"), "--no-key")
    for name, value in [
        ("Origin", "https://example.org"),
        ("Origin", "http://localhost.example.org"),
        ("Origin", "null"),
        ("Host", "example.org"),
        ("Sec-Fetch-Site", "cross-site"),
    ]:
        error = gateway.ask(CHAT, chat("a"), 403, headers={"Authorization": None, name: value})
        assert name in error["error"]["message"]
    assert rig.leases() == []
    for origin in None, "http://localhost:3000":
        headers = {"Authorization": None, "Origin": origin}
        assert gateway.send(CHAT, chat("a"), headers).text() == "a:;"

    refused = rig.run("serve", "--config", gateway.config, "--no-key", "--listen", "0.0.0.0:0")
    assert refused.returncode == 1 and "loopback" in refused.stderr
