"""berthd --http: status, events, health and metrics, and who may read them."""

import json
import resource
import signal
import socket
import subprocess

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.host import GIB, MIB, Sysroot
from harness.web import Web


@pytest.fixture
def broker(host, start_broker):
    return start_broker(host, "--http", "0", "--release-grace", "0", "--http-host", "halo*.lan")


@pytest.fixture
def web(broker):
    broker.wait_for_reading()
    return Web(broker)


def next_event(stream):
    lines = (line for line in stream if line.startswith(b"data: "))
    return json.loads(next(lines).removeprefix(b"data: "))


def test_status_is_the_sockets(broker, web):
    lease = broker.acquire('<b>"\n').lease
    status = json.loads(web.text("/v1/status"))
    assert status.keys() == broker.status().keys()
    assert [(row["id"], row["engine"]) for row in status["leases"]] == [(lease, '<b>"\n')]


def test_events_stream_from_where_the_reader_left_off(broker, web):
    holder = broker.acquire()
    granted = broker.wait_for_event("lease.granted")
    with web.open("/v1/events", **{"Last-Event-ID": str(granted["seq"] - 1)}) as stream:
        assert next_event(stream) == granted
        holder.close()
        assert next_event(stream)["kind"] == "lease.released"
        assert broker.kill(signal.SIGTERM) == 0


def test_metrics_keep_the_pools_apart_and_show_a_stuck_lease(host, broker, web):
    holder = broker.acquire("private-name")
    host.leak("gtt", GIB)
    holder.send("release").expect("stuck")
    assert broker.request(needs=GIB).expect("refused")["code"] == "unsupported"

    metrics = web.metrics()
    assert metrics['berth_pool_used_bytes{card="gpu1",pool="vram"}'] == 148 * MIB
    assert metrics['berth_pool_used_bytes{card="gpu1",pool="gtt"}'] == GIB + 18 * MIB
    assert metrics['berth_pool_residual_bytes{card="gpu1",pool="vram"}'] == 0
    assert metrics['berth_pool_residual_bytes{card="gpu1",pool="gtt"}'] == GIB
    assert metrics['berth_leases{card="gpu1",state="stuck"}'] == 1
    assert metrics['berth_refusals_total{cause="unsupported"}'] == 1
    assert "private-name" not in web.text("/metrics")

    host.leak("gtt", -GIB)
    wait_until(lambda: web.metrics()["berth_lease_release_seconds_count"] == 1)
    assert web.metrics().keys() == metrics.keys()


def test_a_card_that_cannot_be_read_is_unhealthy_and_not_empty(host, web):
    assert web.code("/healthz") == 200
    host.write(host.device() / "mem_info_vram_used", "garbage")
    wait_until(lambda: web.code("/healthz") == 503)

    metrics = web.metrics()
    assert metrics['berth_probe_failed{card="gpu1"}'] == 1
    assert 'berth_pool_used_bytes{card="gpu1",pool="vram"}' not in metrics


def test_the_timeline_follows_the_pools_and_keeps_the_baseline_to_return_to(host, broker, web):
    holder = broker.acquire()
    host.leak("gtt", GIB)
    holder.send("release").expect("stuck")

    def newest():
        samples = json.loads(web.text("/v1/timeline"))["samples"]
        return samples and samples[-1]["gpus"]["gpu1"]["gtt_used"] == GIB + 18 * MIB and samples[-1]

    sample = wait_until(newest)
    assert sample["gpus"]["gpu1"]["gtt_baseline"] == 18 * MIB
    at = sample["at"]
    later = json.loads(web.text(f"/v1/timeline?since={at}"))["samples"]
    assert all(sample["at"] > at for sample in later)


def test_the_metrics_show_budget_against_use_and_a_gateways_models(host, broker, web):
    pid = host.start_outsider(gtt=3 * GIB).pid
    broker.wait_for_lease(broker.acquire(host_needs=2 * GIB, pid=pid).lease, over_budget=True)
    gateway = broker.connect().send("register", url="u")
    gateway.send("engines", models=[{"name": 'a"', "state": "loaded", "loads": 2}])
    broker.wait_for(lambda status: status["engines"] and status["engines"][0]["models"])

    metrics = web.text("/metrics")
    labels = '{card="gpu1",lease="job-1",memory="host"}'
    assert f"berth_lease_budget_bytes{labels} {2 * GIB}\n" in metrics
    assert f"berth_lease_charged_bytes{labels} 32" in metrics
    assert 'berth_model_loads_total{gateway="serve",url="u",model="a\\""} 2\n' in metrics
    assert "berth_over_budget_total 1\n" in metrics
    assert web.code("/v1/timeline?span=month") == 400


def test_it_is_read_only_and_answers_only_to_its_names(web):
    assert web.code("/v1/status", "POST") == 405
    assert web.code("/nothing") == 404
    assert web.code("/v1/events?since=x") == 400
    assert web.code("/", Host="localhost:80") == 200
    assert web.code("/", Host="HALO2.lan:80") == 200
    for name in ("example.test", "localhost.example.test", "halo2.lan.example.test", ""):
        assert web.code("/", Host=name) == 403


def test_a_token_guards_all_data_and_can_be_changed(host, start_broker, tmp_path):
    token = tmp_path / "token"
    token.write_text("first\n")
    broker = start_broker(host, "--http", "0", "--http-token-file", token)
    web = Web(broker)

    for path in ("/v1/status", "/v1/events", "/v1/timeline", "/metrics"):
        assert web.code(path) == web.code(path, Authorization="Bearer firs") == 401
        assert web.code(path, Authorization="Bearer first") == 200

    token.write_text("second\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: web.code("/metrics", Authorization="Bearer second") == 200)
    assert web.code("/metrics", Authorization="Bearer first") == 401


def test_it_will_not_leave_loopback_without_a_token(host, start_broker):
    command = start_broker(host, "--http", "0.0.0.0:0", start=False).command
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "needs a token: set http-token-file" in result.stderr


def test_readers_that_stall_hold_up_no_grant(stack, broker, web):
    for request in ("GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n", "GET /met"):
        stalled = stack.enter_context(socket.socket())
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        stalled.connect(("127.0.0.1", web.port))
        stalled.sendall(request.encode())

    for _ in range(100):
        with broker.acquire("x" * 200) as holder:
            holder.send("release").expect("freed")
    assert web.metrics()["berth_grants_total"] == 100


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"\xef\xbb\xbf s3cret\r\n\r\n", None),
        ("s3cret".encode("utf-16"), "as UTF-16 does"),
        (b"s3cret\nold\n", "more than one line"),
        ("s3cr\u00e9t".encode(), "not printable ASCII, at byte 5"),
        (b"\xef\xbb\xbf\n", "is empty"),
    ],
)
def test_a_token_is_printable_ascii_or_refused(host, start_broker, tmp_path, saved, cause):
    (tmp_path / "token").write_bytes(saved)
    flags = ["--http", "0", "--http-token-file", tmp_path / "token"]
    if cause:
        command = start_broker(host, *flags, start=False).command
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1
        assert cause in result.stderr
    else:
        assert (
            Web(start_broker(host, *flags)).code("/metrics", Authorization="Bearer s3cret") == 200
        )


def test_leases_go_on_while_the_address_is_taken(host, start_broker):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        broker = start_broker(host, "--http", occupant.getsockname()[1])
        broker.acquire().send("release").expect("freed")

    wait_until(lambda: "dashboard at" in broker.log)
    assert Web(broker).metrics()["berth_lease_held_seconds_count"] == 1
    assert broker.log.count("Address already in use") == 1


def outages(web):
    metrics = web.metrics().items()
    return {name.split('"')[1] for name, value in metrics if "berth_outage" in name and value}


def fill_disk(broker):
    resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    broker.request()


def stick(host, broker):
    holder = broker.acquire()
    host.add_used(gtt=GIB)
    holder.close()


@pytest.mark.parametrize(
    ("cause", "damage"),
    [
        ("no_card", lambda host, _: host.bind(None)),
        ("no_reading", lambda host, _: host.write(host.device() / "mem_info_gtt_used", "x")),
        ("host_ram", lambda host, _: host.write("proc/meminfo", "")),
        ("stuck", stick),
        ("state", lambda _, broker: fill_disk(broker)),
    ],
)
def test_health_fails_whenever_nobody_could_get_a_lease(stack, start_broker, cause, damage):
    host = stack.enter_context(Sysroot())
    broker = start_broker(host, "--http", "0", "--release-grace", "0")
    web = Web(broker)
    assert (web.code("/healthz"), outages(web)) == (200, set())

    damage(host, broker)
    wait_until(lambda: outages(web) == {cause}, lambda: outages(web))
    assert web.code("/healthz") == 503


def test_a_card_that_is_not_scheduled_counts_neither_way(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-w7900"))
    broker = start_broker(host, "--http", "0", "--gpu", host.addresses[0])
    host.write(host.device(1) / "mem_info_vram_used", "garbage")
    (card,) = broker.wait_for(lambda status: [g for g in status["gpus"] if "probe_error" in g])

    web = Web(broker)
    assert web.code("/healthz") == 200
    assert web.metrics()[f'berth_card_scheduled{{card="{card["card"]}"}}'] == 0
    assert web.metrics()[f'berth_probe_failed{{card="{card["card"]}"}}'] == 0

    host.bind(None, 0)
    wait_until(lambda: outages(web) == {"no_card"})


def test_the_bytes_of_nested_leases_count_once(host, broker, web):
    lease = [BERTHCTL, "lease", "--"]
    job = host.job("--until-eof", gtt=4 * GIB)
    host.spawn(*lease, *lease, *job, env=broker.environment, stdin=subprocess.PIPE)
    status = broker.wait_for(lambda s: [r["gtt_used"] for r in s["leases"]] == [4 * GIB] * 2 and s)
    assert web.metrics()['berth_pool_leased_bytes{card="gpu1",pool="gtt"}'] == 4 * GIB

    for row in status["leases"]:
        assert broker.ask("release", lease=row["id"])["op"] == "stuck"
    assert web.metrics()['berth_pool_residual_bytes{card="gpu1",pool="gtt"}'] == 4 * GIB


def test_open_event_streams_leave_room_for_metrics(stack, web):
    streams = [stack.enter_context(web.open("/v1/events", Connection="")) for _ in range(200)]
    assert {stream.status for stream in streams} == {200, 503}
    assert "berth_waiting" in web.metrics()
