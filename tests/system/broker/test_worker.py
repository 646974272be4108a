"""Starting, watching and stopping a lease's worker."""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness.broker import BERTHD, wait_until
from harness.clients import process_state
from harness.hip import hip_env, needs_hip, trouble_env
from harness.host import BUILD, children
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import Api

WORKER = BUILD / "bin/berth-worker"
ON_CPU = {"model": str(TINY_MODEL), "device": "cpu"}
PTRACE_SEIZE = 0x4206


def answers(worker):
    with Api(worker["url"], worker["key"]) as api:
        return api.answer("hello") == EXCHANGES["hello"]["answer"]


def facts(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.split() for key, value in (line.split(":", 1) for line in lines)}


@pytest.fixture
def scripted(host, start_broker, tmp_path):
    """scripted(SCRIPT): a broker whose worker is that shell script, in which `say` sends a line."""

    def start(script, *flags):
        worker = tmp_path / "berth-worker"
        greeting = """say() { echo "$1" >&0; }; say '{"op":"hello"}'; read -r start"""
        worker.write_text(f"#!/bin/sh\n{greeting}\n{script}\n")
        worker.chmod(0o755)
        return start_broker(host, *flags, program=shutil.copy(BERTHD, tmp_path))

    return start


def test_a_worker_serves_its_lease_and_stops_with_it(broker):
    with open(TINY_MODEL) as model:
        holder = broker.request(worker={"model": "tiny", "device": "cpu"}, fds=[model.fileno()])
    worker = holder.expect("granted")["worker"]
    assert answers(worker)

    assert facts(worker["pid"])["CapEff"] == ["0" * 16] and facts(worker["pid"])["NoNewPrivs"] == [
        "1"
    ]
    assert Path(f"/proc/{worker['pid']}/oom_score_adj").read_text() == "500\n"
    argv = Path(f"/proc/{worker['pid']}/cmdline").read_text()
    assert worker["key"] not in f"{broker.status()}{broker.events()}{broker.log}{argv}"

    holder.send("release").expect("freed")
    assert not process_state(worker["pid"])
    assert broker.events("worker.failed") == []


def test_a_worker_carries_on_through_a_restart(broker):
    holder = broker.acquire(worker=ON_CPU)
    worker = holder.granted["worker"]
    broker.kill()
    assert answers(worker)

    broker.start()
    again = broker.connect().send("reattach", engine="job", lease=holder.lease)
    assert again.expect("granted")["worker"] == worker
    again.send("release").expect("freed")
    assert not process_state(worker["pid"])


def test_the_setting_gives_every_lease_but_a_hold_a_worker(host, start_broker):
    broker = start_broker(host, "--worker", "always", "--model", TINY_MODEL, "--device", "cpu")

    with broker.acquire() as holder:
        assert answers(holder.granted["worker"])
    assert "worker" not in broker.acquire("hold", priority="hold").granted


@pytest.mark.parametrize("size", [None, 1000])
def test_a_bad_model_is_named_and_leaves_nothing(broker, tmp_path, size):
    model = tmp_path / "broken.gguf"
    if size:
        model.write_bytes(Path(TINY_MODEL).read_bytes()[:size])

    refusal = broker.request(worker={"model": str(model)}).expect("refused", code="model")
    assert "broken.gguf" in refusal["reason"]
    assert broker.status()["leases"] == []
    assert not any(map(process_state, children(broker.process.pid)))
    wait_until(lambda: not children(broker.process.pid), "the worker to be reaped")


def test_a_killed_worker_is_reported_and_the_lease_goes_on(broker):
    holder = broker.acquire(worker=ON_CPU)
    os.kill(holder.granted["worker"]["pid"], signal.SIGKILL)

    assert "signal 9" in holder.expect("worker_failed")["reason"]
    assert broker.lease(holder.lease)["state"] == "active"


def test_a_worker_that_dies_under_a_debugger_is_reaped_when_that_lets_go(scripted):
    broker = scripted("""say '{"op":"ready"}'; exec sleep 600""")
    holder = broker.acquire(worker={})
    pid = holder.granted["worker"]["pid"]
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None) != 0:
        pytest.skip("no ptrace")

    os.kill(pid, signal.SIGKILL)
    holder.expect("worker_failed")
    holder.send("release").expect("freed")
    os.waitpid(pid, 0)
    wait_until(lambda: not children(broker.process.pid), "the worker to be reaped")


@needs_hip
@pytest.mark.parametrize("trouble", ["fault", "crash", "hang"])
def test_trouble_on_managed_memory_is_retried_once_and_remembered(host, start_broker, trouble):
    broker = start_broker(host, env=trouble_env(trouble, "managed"))

    holder = broker.request(worker={"device": "hip"})
    assert "--alloc device" in holder.expect("notice")["text"]
    holder.expect("granted")
    holder.send("release").expect("freed")

    broker.restart()
    assert broker.status()["gpus"][0]["alloc"] == "device"
    broker.acquire(worker={"device": "hip"})
    assert len(broker.events("worker.retried")) == len(broker.events("worker.failed")) == 1


@needs_hip
def test_a_worker_that_faults_while_serving_comes_back_at_the_same_address(host, start_broker):
    broker = start_broker(host, env=hip_env())
    holder = broker.acquire(worker={"model": str(TINY_MODEL), "device": "hip"})
    worker = holder.granted["worker"]

    os.kill(worker["pid"], signal.SIGABRT)
    broker.wait_for(lambda _: len(broker.events("worker.ready")) == 2)
    with Api(worker["url"], worker["key"]) as api:
        assert api.ask("/v1/models")["data"]


def test_a_second_fault_is_final(scripted):
    broker = scripted(
        """say '{"op":"managed"}'; say '{"op":"failed","code":"fault","reason":"boom"}'"""
    )

    assert broker.request(worker={}).expect("refused", code="worker")["reason"] == "boom"
    assert len(broker.events("worker.failed")) == 2


def test_a_worker_that_hangs_while_loading_is_killed(scripted):
    broker = scripted("exec sleep 600", "--worker-timeout", "50ms")

    assert "hung" in broker.request(worker={}).expect("refused", code="worker")["reason"]
    assert not process_state(broker.events("worker.failed")[0]["pid"])


def test_a_worker_that_hangs_at_exit_is_killed(scripted):
    script = """trap '' TERM; say '{"op":"ready"}'; exec sleep 600"""
    broker = scripted(script, "--worker-timeout", "1s")
    holder = broker.acquire(worker={})

    holder.send("release").expect("freed")
    assert "hung at exit" in broker.events("worker.failed")[0]["detail"]
    assert not process_state(holder.granted["worker"]["pid"])


def test_a_worker_that_was_loading_at_a_restart_is_started_again(scripted, tmp_path):
    first_try = f"""touch {tmp_path}/tried; say '{{"op":"progress"}}'; exec sleep 600"""
    broker = scripted(
        f"""[ -e {tmp_path}/tried ] || {{ {first_try}; }}\nsay '{{"op":"ready"}}'; exec sleep 600"""
    )
    broker.request(worker={}).expect("progress")
    stale = broker.lease("job-1")["worker_pid"]

    broker.restart()
    again = broker.connect().send("reattach", engine="job", lease="job-1", worker={})
    assert again.expect("granted")["worker"]["pid"] != stale and not process_state(stale)


def test_a_client_that_leaves_while_its_worker_loads_takes_it_along(scripted):
    broker = scripted("""say '{"op":"progress"}'; exec sleep 600""")
    holder = broker.request(worker={}, ttl=3600)
    holder.expect("progress")
    pid = broker.lease("job-1")["worker_pid"]

    holder.close()
    broker.wait_for_event("lease.freed")
    assert not process_state(pid)


@pytest.fixture
def manager(host):
    """The socket on which a service manager would listen for the broker."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(host.sysroot / "worker.sock"))
        listener.listen()
        listener.settimeout(30)
        yield listener


def activate(host, manager):
    """Starts a worker as the service manager does: with none of the broker's environment."""
    with manager.accept()[0] as channel:
        return host.spawn("env", "-i", WORKER, "lease", stdin=channel, stderr=subprocess.DEVNULL)


def test_a_worker_is_sent_the_brokers_runtime_settings(host, start_broker, manager):
    settings = {"HSA_ENABLE_SDMA": "0", "ROCM_PATH": "/opt/a=b", "BERTH_ALLOC_CAP": "90%"}
    others = {"HSA_OVERRIDE_GFX_VERSION": "", "HIP_VISIBLE_DEVICES": "", "SECRET": "x"}
    broker = start_broker(host, "--worker-socket", manager.getsockname(), env=settings | others)

    broker.request(worker={})
    with manager.accept()[0] as channel, channel.makefile() as lines:
        channel.sendall(b'{"op":"hello"}\n')
        env = json.loads(lines.readline())["env"]
    assert settings.items() <= env.items() and "SECRET" not in env
    assert (env["HSA_OVERRIDE_GFX_VERSION"], env["HIP_VISIBLE_DEVICES"]) == (None, "0")


def test_a_worker_is_told_to_start_only_once_the_next_broker_would_know_it(
    host, start_broker, manager
):
    broker = start_broker(host, "--worker-socket", manager.getsockname())
    worker = host.spawn("sleep", "infinity")

    client = broker.request(worker={})
    with manager.accept()[0] as channel, channel.makefile() as lines:
        client.send("status").expect("status")
        assert not select.select([channel], [], [], 0)[0]
        channel.sendall(b'{"op":"hello","pid":%d}\n' % worker.pid)
        assert json.loads(lines.readline())["op"] == "start"
        broker.kill()
    broker.start()
    assert worker.wait() == -signal.SIGKILL


@needs_hip
@pytest.mark.parametrize("activated", [False, True])
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP", "SIGABRT", "SIGSEGV"])
def test_only_a_crash_turns_managed_memory_off(host, start_broker, manager, activated, name):
    flags = ["--worker-socket", manager.getsockname()] if activated else []
    broker = start_broker(host, *flags, env=hip_env())
    holder = broker.request(worker={"device": "hip"})
    if activated:
        activate(host, manager)

    os.kill(holder.expect("granted")["worker"]["pid"], signal.Signals[name])
    if name in ("SIGABRT", "SIGSEGV"):
        assert f"signal {signal.Signals[name]:d} " in holder.expect("notice")["text"]
        assert broker.status()["gpus"][0]["alloc"] == "device"
    else:
        holder.expect("worker_failed")
        assert "alloc" not in broker.status()["gpus"][0]


def test_a_worker_can_be_started_by_the_service_manager(host, start_broker, manager):
    broker = start_broker(host, "--worker-socket", manager.getsockname())

    holder = broker.request(worker=ON_CPU)
    process = activate(host, manager)
    worker = holder.expect("granted")["worker"]
    assert worker["pid"] == process.pid and answers(worker)
    holder.send("release").expect("freed")
    assert process.wait() == -signal.SIGTERM

    holder = broker.request(worker=ON_CPU)
    manager.accept()[0].close()
    holder.expect("refused", code="worker")


@pytest.mark.skipif(os.geteuid() != 0, reason="being two users takes root")
def test_another_users_worker_is_nobody_and_reads_a_private_model(host, start_broker, tmp_path):
    (host.sysroot / "bin").mkdir()
    shutil.copy(WORKER, host.sysroot / "bin")
    broker = start_broker(host, program=shutil.copy(BERTHD, host.sysroot / "bin"))
    tmp_path.chmod(0o700)

    with open(shutil.copy(TINY_MODEL, tmp_path)) as model:
        request = {"engine": "job", "worker": {"model": model.name, "device": "cpu"}}
        holder = broker.connect(uid=60001).send("acquire", [model.fileno()], **request)
    worker = holder.expect("granted")["worker"]
    assert set(facts(worker["pid"])["Uid"]) == {"65534"} and answers(worker)
