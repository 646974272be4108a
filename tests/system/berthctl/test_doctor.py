"""berthctl doctor, on the simulated host and the simulated HIP runtime."""

import grp
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from harness.broker import BERTHCTL, BERTHD, wait_until
from harness.hip import LIBRARY, hip_env, needs_hip
from harness.host import Desktop, SimHost, children

pytestmark = needs_hip


def environment(host, **extra):
    """With no broker to be found, unless `extra` names one."""
    own = {"PATH": os.environ["PATH"], "BERTH_SOCKET": str(host.sysroot / "none")}
    return own | host.env | hip_env() | extra


def command(host, *flags, quick=True, program=BERTHCTL):
    return [program, "doctor", *["--quick"] * quick, *host.flags, *flags]


def examine(host, *flags, quick=True, program=BERTHCTL, **extra):
    """Returns the exit status and the findings."""
    run = subprocess.run(
        command(host, "--json", *flags, quick=quick, program=program),
        env=environment(host, **extra),
        stdout=subprocess.PIPE,
    )
    return run.returncode, json.loads(run.stdout)["checks"]


def by_name(findings):
    return {finding["check"]: finding for finding in findings}


def failures(findings):
    return [finding for finding in findings if finding["verdict"] == "failed"]


def test_a_sound_apu_passes_and_each_call_moves_its_own_counter(host):
    host.delay("gtt", "150ms")
    status, findings = examine(host, quick=False)
    found = by_name(findings)

    assert (status, failures(findings)) == (0, [])
    for check in [
        "runtime",
        "targets",
        "lease",
        "release rule",
        "kernels",
        "no-copy gate",
        "greedy parity",
        "speed",
        "handoff",
        "RAM floor",
    ]:
        assert found[check]["verdict"] == "ok"
    assert found["sysroot"]["verdict"] == "warning"
    assert "of Q4_K: plain read " in found["speed"]["detail"]
    assert "hipMalloc of 128 MiB moved GTT by 128 MiB;" in found["device memory"]["detail"]
    assert "hipHostMalloc of 128 MiB moved preemptible" in found["pinned memory"]["detail"]
    assert "hipMallocManaged of 128 MiB moved process RAM" in found["managed memory"]["detail"]
    assert "GTT" not in found["managed memory"]["detail"]
    assert host.ledger()["violations"] == []


def test_it_holds_the_running_brokers_lease_throughout(host, broker):
    status, findings = examine(host, **broker.env)

    assert (status, failures(findings)) == (0, [])
    assert by_name(findings)["lease"]["detail"] == "granted by the running broker"
    assert by_name(findings)["handoff"]["verdict"] == "ok"
    assert [event["engine"] for event in broker.events("lease.granted")] == ["doctor"]
    assert broker.status()["leases"] == []


def test_a_busy_card_is_left_alone_and_its_holder_is_not_named(host, broker):
    broker.acquire("secret-project")
    status, findings = examine(host, "--wait", "50ms", **broker.env)

    assert status == 1
    assert [finding["check"] for finding in failures(findings)] == ["lease"]
    assert not {"runtime", "kernels"} & by_name(findings).keys()
    assert "secret" not in json.dumps(findings)


def test_a_discrete_card_beside_an_apu_gets_its_own_filter_and_no_managed_memory(stack):
    host = stack.enter_context(SimHost("780m-w7900"))
    status, findings = examine(host, "--gpu", host.addresses[0], BERTH_SIMHIP="arch=gfx1201")
    found = by_name(findings)

    assert (status, failures(findings)) == (0, [])
    assert "moved VRAM by 128 MiB" in found["device memory"]["detail"]
    assert found["managed memory"]["verdict"] == found["RAM floor"]["verdict"] == "skipped"


@pytest.mark.parametrize(
    ("extra", "check", "advice"),
    [
        ({"BERTH_HIP_LIBRARY": "/no/libamdhip64.so"}, "runtime", "install ROCm"),
        ({"BERTH_SIMHIP": "devices=0"}, "runtime", "HSA_OVERRIDE_GFX_VERSION"),
        ({"BERTH_SIMHIP": "arch=gfx1035"}, "targets", "build Berth again"),
    ],
)
def test_an_unusable_runtime_gets_advice_and_the_broker_is_still_tried(host, extra, check, advice):
    status, findings = examine(host, **extra)
    (failure,) = failures(findings)

    assert (status, failure["check"]) == (1, check)
    assert advice in failure["remedy"]
    assert by_name(findings)["handoff"]["verdict"] == "ok"


@pytest.mark.parametrize(
    ("settings", "check", "said"),
    [
        ("barriers=off", "no-copy gate", "off from the CPU"),
        ("crash=kernel", "self-test", "signal 6"),
    ],
)
def test_wrong_results_and_crashes_fail(host, settings, check, said):
    status, findings = examine(host, BERTH_SIMHIP=settings)

    assert status == 1
    assert said in by_name(failures(findings))[check]["detail"]


def test_managed_memory_that_the_runtime_refuses_is_only_a_warning(host):
    status, findings = examine(host, BERTH_SIMHIP="refuse=managed")

    assert (status, failures(findings)) == (0, [])
    assert by_name(findings)["managed memory"]["verdict"] == "warning"


@pytest.mark.parametrize(
    ("flags", "in_doubt"), [(None, True), ([], True), (["--doubt-max-mib", "0"], False)]
)
def test_it_says_when_a_desktop_puts_a_release_in_doubt(stack, start_broker, flags, in_doubt):
    host = stack.enter_context(Desktop())
    env = {"BERTH_SIMHIP": "devices=0"}
    if flags is not None:
        broker = start_broker(host, *flags)
        broker.wait_for(lambda status: status["squatters"])
        env |= broker.env
    finding = by_name(examine(host, **env)[1])["release rule"]

    assert finding["verdict"] == ("warning" if in_doubt else "ok")
    assert ("doubt-max-mib = 0" in finding["detail"]) == in_doubt


def beside_worker(tmp_path, script):
    """A berthctl whose berth-worker is that shell script, with the real one in $real."""
    worker = tmp_path / "berth-worker"
    worker.write_text(f"#!/bin/sh\nreal={BERTHCTL.with_name(worker.name)}\n{script}\n")
    worker.chmod(0o755)
    shutil.copy(BERTHD, tmp_path)
    return shutil.copy(BERTHCTL, tmp_path)


def test_no_worker_runs_outside_a_lease(host, broker, tmp_path):
    log = tmp_path / "leases"
    program = beside_worker(tmp_path, f'echo "$1 ${{BERTH_LEASE-none}}" >>{log}; exec $real "$@"')

    assert examine(host, program=program, **broker.env)[0] == 0
    assert "info doctor-1" in log.read_text()
    assert "none" not in log.read_text()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo noise; echo 'berth-worker: the cause'; echo more noise; exit 1", "the cause"),
        ("exit 3", "it exited with status 3"),
        (
            "echo Memory access fault; echo Assertion failed; kill -ABRT $$",
            "it died of signal 6; its output began: Memory access fault",
        ),
    ],
)
def test_what_the_runtime_prints_last_is_not_taken_for_the_cause(host, tmp_path, script, said):
    program = beside_worker(tmp_path, f"exec >&2; {script}")
    assert by_name(examine(host, program=program)[1])["runtime"]["detail"] == said


def test_a_counter_that_does_not_move_and_a_filter_that_misses_are_noticed(host, stack):
    """Without the host's socket, the runtime books nothing and has its own idea of the cards."""
    host.env = {}
    trial = by_name(examine(host)[1])["device memory"]
    assert trial["verdict"] == "warning"
    assert "moved no counter, where GTT was expected" in trial["detail"]

    other = stack.enter_context(SimHost("780m-w7900"))
    other.env = {}
    _, findings = examine(other, "--gpu", other.addresses[0])
    assert [finding["check"] for finding in failures(findings)] == ["device filter"]


def report_without_privilege(host):
    # Root may open anything while it has this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    env = environment(host, BERTH_SIMHIP="devices=0")
    run = subprocess.run([*prefix, *command(host)], env=env, capture_output=True, text=True)
    assert run.returncode == 1
    return run.stdout


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_node_of_another_group_gets_the_command_to_join_it(host):
    for node, group in [("dev/kfd", grp.getgrnam("video").gr_gid), ("dev/dri/renderD128", 54321)]:
        host.write(node, "")
        os.chown(host.sysroot / node, 1, group)
        (host.sysroot / node).chmod(0o660)
    report = report_without_privilege(host)

    assert 'sudo usermod -aG video "$USER"' in report
    assert "--group-add 54321" in report


def test_missing_and_forbidden_device_nodes_get_advice(host):
    host.write("dev/dri/renderD128", "")
    (host.sysroot / "dev/dri/renderD128").chmod(0)
    report = report_without_privilege(host)

    assert "you may not use /dev/dri/renderD128 (mode 0000)" in report
    assert "udev rule" in report
    assert "/dev/kfd is missing" in report
    assert "--device /dev/kfd" in report


def test_the_report_names_no_home_host_or_model(host, tmp_path):
    model = tmp_path / "my-diary.gguf"
    library = f"/home/alice/{socket.gethostname()}/libamdhip64.so"
    reports = [
        examine(host, "--model", model),
        examine(host, "--hip-library", library),
        examine(host, "--hip-library", tmp_path / LIBRARY.name, HOME=str(tmp_path)),
    ]
    details = [failures(findings)[0]["detail"] for _, findings in reports]

    assert "MODEL" in details[0]
    assert "/home/USER/HOST/libamdhip64.so" in details[1]
    assert "~/libamdhip64.so" in details[2]
    assert str(tmp_path) not in json.dumps(reports)


def test_a_killed_doctor_leaves_no_broker_and_no_folder(host):
    env = environment(host, BERTH_SIMHIP="hang=kernel", BERTH_GPU_TIMEOUT="1s")
    doctor = host.spawn(*command(host), env=env, stdout=subprocess.PIPE, text=True)
    assert any("granted by a private broker" in line for line in doctor.stdout)

    (berthd,) = children(children(doctor.pid)[0])
    folder = Path(Path(f"/proc/{berthd}/cmdline").read_text().split("\0")[-2]).parent
    assert folder.is_dir()
    doctor.kill()
    wait_until(lambda: not folder.exists())
    assert not Path(f"/proc/{berthd}").exists()
