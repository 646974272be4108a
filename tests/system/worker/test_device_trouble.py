"""A worker on the wrong card, or on a GPU that faults or hangs, through the real programs."""

import subprocess

import pytest
from harness.broker import BERTHCTL
from harness.hip import APU_ADDRESS, CARD_ADDRESS, MISUSE, hip_env, needs_hip, trouble_env
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import Worker

pytestmark = needs_hip

HELLO = EXCHANGES["hello"]
GENERATE = ["generate", "--model", TINY_MODEL, "--temperature", "0", "--max-tokens", "2"]
PROVE = ["lease", "--worker", "--", "echo", "ran"]


def berthctl(broker, *words):
    command = [BERTHCTL, *words]
    return subprocess.run(command, env=broker.environment, capture_output=True, text=True)


def assert_all_is_back(host, broker):
    broker.wait_for(lambda status: not status["leases"])
    ledger = host.ledger()
    assert ledger["violations"] == []
    assert not any(process["alive"] for process in ledger["processes"])
    assert MISUSE not in broker.log


def test_the_worker_finds_the_leased_card_by_its_address_and_not_its_place():
    with Worker(TINY_MODEL, env=hip_env(), device="hip", addr=CARD_ADDRESS.upper()) as worker:
        with worker.api() as api:
            device = api.ask("/v1/models")["device"]
        assert (device["addr"], device["arch"], device["vendor"]) == (
            CARD_ADDRESS,
            "gfx1201",
            "amd",
        )
        for fact in ["RX 9070", "gfx1201", "16 GiB", "integrated 0", "alloc auto", "built for gfx"]:
            assert fact in worker.stderr()


@pytest.mark.parametrize("device", ["auto", "hip"])
def test_a_filter_that_hides_the_leased_card_stops_the_worker_before_it_allocates(device):
    start = {"device": device, "addr": CARD_ADDRESS, "filters": {"ROCR_VISIBLE_DEVICES": "0"}}
    with Worker(TINY_MODEL, env=hip_env(), **start) as worker:
        assert not {"managed", "progress"} & {message["op"] for message in worker.messages}
        assert worker.outcome["reason"] == (
            f"wrong_gpu: the lease is for {CARD_ADDRESS}, and HIP sees only {APU_ADDRESS}"
        )


def test_a_card_with_no_code_refuses_the_lease_unless_the_cpu_is_asked_for(host, start_broker):
    broker = start_broker(host, env=hip_env(arch="gfx1035"))

    refused = berthctl(broker, *GENERATE, HELLO["question"])
    assert refused.returncode != 0
    assert "no_gpu_code" in refused.stderr and "gfx1035" in refused.stderr

    run = berthctl(broker, *GENERATE, "--device", "cpu", HELLO["question"])
    assert run.stdout.strip() and HELLO["answer"].startswith(run.stdout.strip())
    assert_all_is_back(host, broker)


@pytest.mark.parametrize("trouble", ["fault", "crash", "hang", "refuse"])
def test_trouble_on_managed_memory_is_retried_once_and_remembered(host, start_broker, trouble):
    broker = start_broker(host, env=trouble_env(trouble, "managed"))

    first = berthctl(broker, *PROVE)
    assert (first.returncode, first.stdout) == (0, "ran\n"), first.stderr
    assert "--alloc device" in first.stderr
    assert len(broker.events("worker.retried")) == 1
    assert_all_is_back(host, broker)

    broker.restart()
    n_starts, n_retries = host.ledger()["starts"], len(broker.events("worker.retried"))
    assert berthctl(broker, *PROVE).returncode == 0
    assert host.ledger()["starts"] == n_starts + 1
    assert len(broker.events("worker.retried")) == n_retries


@pytest.mark.parametrize("ram", [0, 4096])
def test_a_full_host_is_not_taken_for_refused_managed_memory(host, start_broker, ram):
    broker = start_broker(host, env=hip_env(ram=ram))

    run = berthctl(broker, *GENERATE, HELLO["question"])
    assert run.returncode != 0 and "of host RAM" in run.stderr
    assert not broker.events("worker.retried")
    assert_all_is_back(host, broker)


@pytest.mark.parametrize(("flags", "n_retries"), [([], 1), (["--alloc", "device"], 0)])
def test_a_gpu_that_always_faults_is_given_up_on(host, start_broker, flags, n_retries):
    broker = start_broker(host, env=hip_env(fault="kernel"))

    run = berthctl(broker, PROVE[0], *flags, *PROVE[1:])
    assert (run.returncode != 0, run.stdout) == (True, "")
    assert "the GPU faulted" in run.stderr
    assert len(broker.events("worker.retried")) == n_retries
    assert_all_is_back(host, broker)


def test_a_worker_that_hangs_at_exit_is_killed(host, start_broker):
    broker = start_broker(host, env=hip_env(fault="kernel", hang="exit"))

    run = berthctl(broker, PROVE[0], "--alloc", "device", *PROVE[1:])
    assert "the GPU faulted" in run.stderr
    assert_all_is_back(host, broker)
