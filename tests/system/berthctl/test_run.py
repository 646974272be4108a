"""`berthctl run`: the steps of a drain, restarts, idleness and parking."""

import http.server
import json
import os
import queue
import shlex
import signal
import sys
import threading

import pytest
from harness.broker import PATIENCE, wait_until
from harness.clients import Rig, process_state, python
from harness.host import GIB

TERMINATED = 128 + signal.SIGTERM
IDLE = [{"id": 0, "is_processing": False}]
BUSY = [*IDLE, {"id": 1, "is_processing": True}]


class Api(http.server.ThreadingHTTPServer):
    """An engine's API. `replies` maps a path to a body, a status, or a function for either."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.posts, self.gets = {}, [], queue.Queue()

    def await_looks(self, count=2):
        """Returns when berthctl has asked that many more times."""
        self.gets = queue.Queue()
        return [self.gets.get(timeout=PATIENCE) for _ in range(count)][-1]

    def handle_error(self, *_):
        """berthctl hangs up when its engine exits."""


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        reply = self.server.replies.get(self.path, 404)
        reply = reply() if callable(reply) else reply
        self.send_response(reply if isinstance(reply, int) else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_GET(self):
        self.answer()
        self.server.gets.put(self.headers)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, body.decode()))
        self.answer()

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        yield api
        api.shutdown()


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def engine(rig, *flags):
    return rig.holder("--as", "engine", "--min-turn", "0", *flags, verb="run")


def kinds(rig):
    return [event["kind"] for event in rig.broker.events()]


@pytest.mark.parametrize(
    ("option", "path", "busy", "idle"),
    [
        ("--drain-slots", "/slots", BUSY, IDLE),
        (
            "--drain-comfyui",
            "/queue",
            {"queue_running": [], "queue_pending": [[1]]},
            {"queue_running": [], "queue_pending": []},
        ),
    ],
)
def test_a_drain_waits_for_a_boundary_then_posts_then_signals(rig, api, option, path, busy, idle):
    api.replies[path] = busy
    holder = engine(rig, option, api.url, "--drain-post", f"{api.url}/free", "--drain-body", "[1]")
    states_at_post = []
    api.replies["/free"] = lambda: states_at_post.append(process_state(holder.job_pid))

    waiter = rig.waiter()
    holder.err.expect("waiting for the engine")
    api.await_looks()
    assert process_state(holder.job_pid) and api.posts == []

    api.replies[path] = idle
    waiter.ready()
    assert holder.wait() == TERMINATED
    assert api.posts == [("/free", "[1]")] and states_at_post == ["S"]
    rig.assert_promise_kept()


@pytest.mark.parametrize("reply", [404, {"not": "slots"}])
def test_an_unknown_state_counts_as_busy(rig, api, reply):
    api.replies["/slots"] = reply
    holder = engine(rig, "--drain-slots", api.url, "--idle", "0")
    rig.waiter()
    holder.err.expect("counts as busy: " + api.url)
    api.await_looks()
    assert process_state(holder.job_pid)
    assert not rig.leases()[0]["idle"]


def test_drain_max_bounds_the_wait_for_a_boundary(rig, api):
    api.replies["/slots"] = BUSY
    holder = engine(rig, "--drain-slots", api.url, "--drain-max", "50ms")
    rig.waiter().ready()
    assert "--drain-max" in holder.err.rest()


def test_the_engine_gets_its_key_and_no_proxy_is_used(rig, api):
    api.replies["/slots"] = IDLE
    rig.env |= {"BERTH_DRAIN_KEY": "secret", "http_proxy": api.url}
    engine(rig, "--drain-slots", api.url, "--idle", "50ms")
    assert api.await_looks(1)["Authorization"] == "Bearer secret"
    wait_until(lambda: rig.leases()[0]["idle"])


def test_signals_pass_while_the_engine_does_not_answer(rig, api):
    asked, done = threading.Event(), threading.Event()
    api.replies["/free"] = lambda: (asked.set(), done.wait())
    holder = engine(rig, "--drain-post", f"{api.url}/free", "--grace", "1h")
    rig.waiter()
    try:
        assert asked.wait(PATIENCE)
        holder.process.send_signal(signal.SIGUSR1)
        assert holder.wait() == 128 + signal.SIGUSR1
    finally:
        done.set()


def test_what_ignores_sigterm_is_killed_after_the_grace_children_too(rig):
    script = f"trap '' TERM; {shlex.join(rig.job())}; true"
    holder = rig.start("run", "--min-turn", "0", "--grace", "50ms", "--", "sh", "-c", script)
    child = holder.ready()
    rig.waiter().ready()
    assert holder.wait() == 128 + signal.SIGKILL
    assert not process_state(child)
    rig.assert_promise_kept()


@pytest.mark.parametrize("cause", ["waiter", "signal"])
def test_an_engine_that_daemonises_is_still_drained(rig, cause):
    script = f"setsid {shlex.join(rig.host.job('--for=forever', gtt=GIB))} & echo parent $$"
    holder = rig.start("run", "--min-turn", "0", "--", "sh", "-c", script)
    wait_until(lambda: holder.out.expect(r"(?s)(?=.*ready)(?=.*parent \d+\n)"))
    parent = holder.out.expect(r"parent (\d+)")[1]
    wait_until(lambda: not os.path.exists(f"/proc/{parent}"))

    if cause == "waiter":
        rig.waiter()
    else:
        holder.process.terminate()
    assert holder.wait() == 0
    assert "came back" in holder.err.rest()


def test_a_pinned_or_a_higher_engine_does_not_yield(rig):
    for flags in ["--pinned"], ["--priority", "foreground"]:
        holder = engine(rig, *flags)
        assert rig.run("lease", "--wait", "20ms", "--", "true").returncode == 75
        assert holder.finish() == 0
    assert "lease.draining" not in kinds(rig)


def test_an_idle_engine_yields_to_any_priority_but_not_one_that_serves_between_looks(rig, api):
    tasks = iter(range(sys.maxsize))
    api.replies["/slots"] = lambda: [IDLE[0] | {"id_task": next(tasks)}]
    holder = engine(rig, "--priority", "foreground", "--drain-slots", api.url, "--idle", "40ms")
    waiter = rig.waiter("--priority", "batch")
    api.await_looks(6)
    assert "lease.draining" not in kinds(rig)

    api.replies["/slots"] = IDLE
    waiter.ready()
    assert holder.wait() == TERMINATED


def test_a_server_that_can_sleep_is_asked_only_for_a_waiter_and_never_woken(rig, api):
    looks = []
    api.replies = {"/props": {"is_sleeping": False}, "/slots": lambda: looks.append(1) or BUSY}
    holder = engine(rig, "--priority", "foreground", "--drain-slots", api.url, "--idle", "40ms")
    api.await_looks(4)
    assert looks == []

    waiter = rig.waiter("--priority", "batch")
    wait_until(lambda: looks)
    api.replies["/props"] = {"is_sleeping": True}
    waiter.ready()
    assert holder.wait() == TERMINATED


def test_a_router_is_drained_model_by_model(rig, api):
    states = {"org/a b": "loaded", "b": "loaded", "c": "loading", "d": "sleeping", "e": "unloaded"}
    api.replies = {
        "/props": {"role": "router"},
        "/slots": 400,
        "/models": lambda: {"data": [{"id": n, "status": {"value": v}} for n, v in states.items()]},
        "/slots?autoload=false&model=org/a%20b": IDLE,
        "/slots?autoload=false&model=b": IDLE,
    }
    holder = engine(rig, "--drain-slots", api.url)
    waiter = rig.waiter()
    holder.err.expect("waiting for the engine to finish")

    api.replies["/slots?autoload=false&model=b"] = BUSY
    api.await_looks(4)
    states["c"] = "unloaded"
    api.await_looks(12)
    assert process_state(holder.job_pid)
    api.replies["/slots?autoload=false&model=b"] = IDLE
    waiter.ready()


def test_ollama_is_told_to_unload_only_in_a_drain_and_is_waited_for(rig, api):
    api.replies = {"/api/ps": {"models": [{"name": "a:8b"}, {"name": "b"}]}, "/api/generate": {}}
    holder = engine(rig, "--drain-ollama", api.url + "/v1/", "--idle", "40ms")
    api.await_looks()
    assert api.posts == []

    waiter = rig.waiter()
    wait_until(lambda: len(api.posts) > 2)
    assert [(path, json.loads(body)) for path, body in api.posts[:2]] == [
        ("/api/generate", {"model": name, "keep_alive": 0}) for name in ("a:8b", "b")
    ]
    assert process_state(holder.job_pid)
    api.replies["/api/ps"] = {"models": []}
    waiter.ready()


def test_two_restarting_engines_do_not_ping_pong(rig):
    first = engine(rig, "--restart")
    second = rig.holder("--min-turn", "0", "--restart", verb="run")
    first.err.expect("waiting: ")
    assert kinds(rig).count("lease.draining") == 1

    # An engine that ends by itself is not restarted, and the one that yielded comes back.
    assert second.finish() == 0
    first.ready()
    rig.assert_promise_kept()


def test_each_turn_of_a_restarted_engine_gets_the_whole_drain(rig):
    source = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", os.getpid())
signal.sigwait([signal.SIGTERM])
print("asked", input())
"""
    holder = rig.start("run", "--min-turn", "0", "--restart", "--", *python(source))
    for turn in range(3):
        holder.ready()
        job = rig.start("lease", "--", "true")
        holder.send(turn)
        holder.out.expect(f"asked {turn}")
        assert job.wait() == 0


def test_an_engine_that_finishes_by_itself_during_a_drain_is_not_restarted(rig, api):
    api.replies["/slots"] = BUSY
    holder = engine(rig, "--restart", "--drain-slots", api.url)
    rig.waiter()
    holder.err.expect("waiting for the engine")
    assert holder.finish() == 0


def test_a_stop_during_a_yield_is_not_lost(rig, api):
    api.replies["/slots"] = BUSY
    holder = engine(rig, "--restart", "--drain-slots", api.url)
    waiter = rig.waiter()
    holder.err.expect("waiting for the engine")
    assert rig.run("stop", "engine").stdout == "stopping engine-1\n"
    holder.err.expect("stopping engine-1")

    api.replies["/slots"] = IDLE
    assert holder.wait() == TERMINATED
    waiter.ready()
    assert rig.queue() == []


@pytest.mark.parametrize("queued", [False, True])
def test_sigterm_ends_a_restarting_engine(rig, queued):
    holder = engine(rig, "--restart")
    if queued:
        rig.holder()
        holder.err.expect("waiting: ")
    holder.process.terminate()
    assert holder.wait() == (-signal.SIGTERM if queued else TERMINATED)


def test_a_drain_and_a_restart_outlive_the_broker(rig, api):
    api.replies["/slots"] = BUSY
    holder = engine(rig, "--restart", "--drain-slots", api.url)
    waiter = rig.waiter()
    holder.err.expect("waiting for the engine")
    rig.broker.kill()
    api.replies["/slots"] = IDLE
    wait_until(lambda: not process_state(holder.job_pid))

    rig.broker.start()
    waiter.ready()
    waiter.finish()
    holder.ready()
    rig.assert_promise_kept()


def test_stop_and_max_time_end_a_pinned_job_even_a_paused_one(rig):
    holder = rig.holder("--as", "job", "--grace", "1h")
    os.kill(holder.job_pid, signal.SIGSTOP)
    assert rig.json("stop", "job")["leases"] == ["job-1"]
    assert holder.wait() == TERMINATED

    result = rig.run("lease", "--max-time", "2s", "--", "sleep", "infinity")
    assert result.returncode == TERMINATED
    warning, stopping, _report = result.stderr.splitlines()
    assert "stopping" in stopping and "stopping" not in warning


# Takes 4 GiB of VRAM, then passes each line of its input to the simulated host.
PARKABLE = """
import os, socket, sys
host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
host.connect(os.environ["BERTH_SIMHOST"])
def ask(request):
    host.send(request.encode())
    host.recv(100)
memory = f" {os.environ['ROCR_VISIBLE_DEVICES']} 0 {4 << 30}"
ask("allocate" + memory)
print("ready", os.getpid())
for line in sys.stdin:
    ask(line.strip() + memory)
    print("done")
"""


def parkable(rig, api, *flags):
    card = rig.broker.status()["gpus"][0]["card"]
    urls = ["--park-post", f"{api.url}/park", "--resume-post", f"{api.url}/resume"]
    holder = rig.start("run", "--gpu", card, "--min-turn", "0", *urls, *flags, *python(PARKABLE))
    holder.job_pid, holder.card = holder.ready(), card

    def obey(request):
        holder.send(request)
        holder.out.expect("done")

    api.replies |= {"/park": lambda: obey("free"), "/resume": lambda: obey("allocate")}
    return holder


def test_a_parked_engine_keeps_its_process_and_is_resumed_even_after_a_restart(api):
    with Rig(machine="rdna4") as rig:
        holder = parkable(rig, api)
        for restart in False, True:
            job = rig.holder("--gpu", holder.card, vram=GIB)
            holder.err.expect("is parked")
            if restart:
                rig.broker.restart()
            assert sorted(row["state"] for row in rig.leases()) == ["active", "parked"]
            assert job.finish() == 0
            wait_until(lambda: api.posts[-1][0] == "/resume")
            wait_until(lambda: holder.out.text.count("done") == len(api.posts))

        assert [path for path, _ in api.posts] == ["/park", "/resume"] * 2
        assert holder.finish() == 0


@pytest.mark.parametrize(
    ("machine", "reply", "flags", "said"),
    [
        ("strix-halo", 200, [], "not parking: .*APU"),
        ("rdna4", 500, [], "cannot park the engine: .*500"),
        ("rdna4", 200, [], "draining"),  # it says yes, and keeps its memory
        ("rdna4", None, ["--park-ttl", "50ms"], "is parked"),
    ],
)
def test_a_parking_that_fails_ends_in_the_normal_drain(api, machine, reply, flags, said):
    with Rig("--release-grace", "300ms", machine=machine) as rig:
        holder = parkable(rig, api, *flags)
        if reply:
            api.replies["/park"] = reply
        rig.holder("--gpu", holder.card, vram=GIB // 8)
        assert holder.wait() == TERMINATED
        holder.err.expect(said)


def test_a_drain_reaches_a_process_that_carries_the_lease(rig):
    holder = rig.start("run", "--min-turn", "0", "--", "sh", "-c", 'echo "$BERTH_LEASE"; exec cat')
    carrier = rig.spawn(*rig.job(), env={"BERTH_LEASE": holder.out.expect(r"(\S+)\n")[1]})
    carrier.ready()
    rig.waiter().ready()
    assert carrier.wait() == -signal.SIGTERM
    rig.assert_promise_kept()


def test_a_container_is_looked_for_until_it_exists_and_signalled_through_its_runtime(rig, tmp_path):
    """The stand-in docker reports a PID that is not this user's. For root it is a live process that
    could be signalled, as that of a rootless container with a user of its own can be."""
    pid = rig.spawn("/bin/cat", user=60001).pid if os.geteuid() == 0 else 2147483647
    identity = "ab" * 32
    scripts = {
        "podman": "exit 125",
        "docker": f"""cd {tmp_path}; echo "$@" >> calls
            [ "$1" = kill ] || {{ [ -e created ] && echo "{pid} {identity}"; }}""",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    rig.env["PATH"] = f"{tmp_path}:{rig.env['PATH']}"

    holder = engine(rig, "--container", "rocm")
    assert not rig.leases()[0].get("containers")
    (tmp_path / "created").touch()
    wait_until(lambda: rig.leases()[0].get("containers") == [identity])
    rig.waiter()
    holder.wait()
    assert f"kill --signal 15 {identity}" in (tmp_path / "calls").read_text()
