"""Membership through real cgroups, PID namespaces and podman, on the simulated host."""

import json
import os
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.clients import Rig, process_state
from harness.host import FIXTURES, GIB

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture
def rig():
    with Rig("--poll", "20ms") as rig:
        yield rig


def remove_cgroup(path):
    for child in filter(Path.is_dir, path.iterdir()):
        remove_cgroup(child)
    wait_until(lambda: not (path / "cgroup.procs").read_text())
    path.rmdir()


@pytest.fixture
def cgroup():
    """A cgroup of the test's own. Ask for it before the rig, so that it is emptied first."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2" and os.access(mount[1], os.W_OK)]
    if not roots:
        pytest.skip("no writable cgroup v2")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    path = Path(tempfile.mkdtemp(prefix="berth-test-", dir=roots[0] + own))
    yield path
    remove_cgroup(path)


def inside(cgroup, *command):
    return ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh", *command]


def children(cgroup):
    return [path.name for path in cgroup.iterdir() if path.is_dir()]


def held_gtt(rig):
    return sum(lease["gtt_used"] or 0 for lease in rig.leases())


def test_a_cgroup_holds_a_daemon_that_nothing_else_ties_to_the_lease(cgroup, rig):
    rig.env["BERTH_CGROUP"] = "1"
    daemon = shlex.join(["env", "-u", "BERTH_LEASE", "setsid", "--fork", *rig.job(gtt=GIB)])
    script = f"echo ready $$; read _; exec {daemon}"
    wrapper = rig.spawn(*inside(cgroup, BERTHCTL, "lease", "--", "sh", "-c", script))
    job = wrapper.ready()
    assert rig.leases()[0]["tracking"] == "cgroup"

    # With no subreaper and no broker to see it born, only the cgroup tells.
    wrapper.process.kill()
    rig.broker.kill()
    wrapper.send("")
    wrapper.ready()
    wait_until(lambda: not process_state(job))
    rig.broker.start()

    waiter = rig.waiter()
    wait_until(lambda: held_gtt(rig) == GIB)
    assert rig.leases()[0]["state"] == "active"
    wrapper.process.stdin.close()
    waiter.ready()
    waiter.finish()

    # The next job there removes what the killed berthctl left, and its own.
    wrapper.wait()
    assert len(children(cgroup)) == 1
    assert rig.execute(*inside(cgroup, BERTHCTL, "lease", "--", "true")).returncode == 0
    assert children(cgroup) == []


def test_by_default_a_job_stays_where_oomd_and_its_runtime_look_for_it(cgroup, rig):
    job = rig.execute(*inside(cgroup, BERTHCTL, "lease", "--", "cat", "/proc/self/cgroup"))
    assert job.stdout.rpartition("0::")[2].strip().endswith(f"/{cgroup.name}")


def test_a_waiter_that_is_interrupted_leaves_no_cgroup(cgroup, rig):
    rig.holder()
    waiter = rig.spawn(*inside(cgroup, BERTHCTL, "lease", "true"), env={"BERTH_CGROUP": "1"})
    waiter.err.expect("waiting: ")
    assert len(children(cgroup)) == 1
    os.killpg(waiter.pid, signal.SIGINT)
    waiter.wait()
    assert children(cgroup) == []


def test_a_container_named_by_id_is_counted_and_drained_but_keeps_its_init(cgroup, rig):
    identity = "5e" * 32
    scope = cgroup / f"libpod-{identity}.scope"
    scope.mkdir()
    init = rig.spawn(*inside(scope, "sh", "-c", "echo ready $$; exec cat"))
    init.ready()
    rig.broker.status()

    # Only the stand-ins: this container is known to no runtime.
    with tempfile.TemporaryDirectory() as folder:
        for runtime in "podman", "docker":
            Path(folder, runtime).symlink_to(shutil.which("false"))
        rig.env["PATH"] = f"{folder}:{rig.env['PATH']}"
        engine = rig.holder("--min-turn", "0", "--container", identity, verb="run", gtt=GIB)
        process = rig.spawn(*inside(scope, *rig.job(gtt=GIB)))
        process.ready()
        wait_until(lambda: held_gtt(rig) == 2 * GIB)
        assert rig.broker.status()["squatters"] == []

        rig.waiter().ready()
        assert process.wait() == -signal.SIGTERM
        assert engine.wait() == 128 + signal.SIGTERM
    assert init.process.poll() is None


@pytest.mark.parametrize("as_init", [False, True])
def test_berthctl_works_in_another_pid_namespace(rig, as_init):
    script = f"{shlex.join(rig.job(gtt=GIB))}; true"
    command = [BERTHCTL, "run", "--min-turn", "0", "--", "sh", "-c", script]
    engine = rig.spawn(*NAMESPACE, *([] if as_init else ["sh", "-c", '"$@"; exit', "sh"]), *command)
    assert engine.ready() < 10
    wait_until(lambda: held_gtt(rig) == GIB)
    assert Path(f"/proc/{rig.leases()[0]['pid']}/comm").read_text() == "sh\n"

    rig.broker.restart()
    rig.waiter().ready()
    assert engine.wait() == 128 + signal.SIGTERM
    assert "both pools came back" in engine.err.rest()
    rig.assert_promise_kept()


def test_a_shell_in_another_pid_namespace_owns_its_lease(rig):
    script = "id=$(berthctl lease) && echo taken; read _; berthctl release; berthctl lease; read _"
    shell = rig.spawn(*NAMESPACE, "sh", "-c", script)
    shell.out.expect("taken")
    assert Path(f"/proc/{rig.leases()[0]['owner']}/comm").read_text() == "sh\n"
    shell.send("")
    shell.out.expect("came back.*\nlease-2\n")
    shell.finish()
    rig.wait_until_free()


@pytest.fixture
def podman(rig):
    """Makes `podman run` commands that use this host's programs, and state of their own."""
    if not shutil.which("podman"):
        pytest.skip("no podman")

    with tempfile.TemporaryDirectory(prefix="berth-") as name:
        folder = Path(name)
        settings = {
            "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver="vfs"\n'
            f'graphroot="{name}/graph"\nrunroot="{name}/run"\n',
            "CONTAINERS_CONF": f'[containers]\ndefault_ulimits=[]\n[engine]\ntmp_dir="{name}/tmp"\n'
            'cgroup_manager="cgroupfs"\nevents_logger="none"\n',
        }
        # Unlike crun, runc copes with a host that mounts both versions of cgroups.
        if shutil.which("runc"):
            settings["CONTAINERS_CONF"] += 'runtime="runc"\n'
        for variable, text in settings.items():
            (folder / variable).write_text(text)
            rig.env[variable] = str(folder / variable)
        (folder / "docker").symlink_to(shutil.which("false"))
        rig.env["PATH"] = f"{folder}:{rig.env['PATH']}"

        (folder / "root").mkdir()
        shared = ["/usr", "/bin", "/lib", "/lib64", FIXTURES.parent]
        sockets = [rig.host.sysroot, Path(rig.broker.socket).parent]
        words = ["podman", "run", "--rm", "--network=none", "-eBERTH_SIMHOST", "-eBERTH_SOCKET"]
        words += [f"-v{path}:{path}:ro" for path in {*shared, *sockets} if os.path.exists(path)]

        def run(flags, *command):
            return [*words, *flags, "--rootfs", folder / "root", *command]

        trial = rig.execute(*run([], "/bin/true"))
        if trial.returncode != 0:
            pytest.skip(f"podman does not run here: {trial.stderr}")
        yield run
        rig.execute("podman", "rm", "--all", "--force", "--time=0")


@pytest.mark.parametrize("tie", ["--container", "BERTH_LEASE"])
def test_podman_exec_is_counted_and_drained(rig, podman, tie):
    started = rig.execute(*podman(["--detach", "--name=rocm"], "/bin/sleep", "infinity"))
    assert started.returncode == 0, started.stderr
    flags, passed = (["--container=rocm"], []) if tie == "--container" else ([], ["-eBERTH_LEASE"])

    job = rig.host.job("--for=forever", gtt=GIB)
    engine = rig.start("run", "--min-turn=0", *flags, "--", "podman", "exec", *passed, "rocm", *job)
    engine.ready()
    wait_until(lambda: held_gtt(rig) == GIB)

    rig.waiter().ready()
    engine.wait()
    assert "both pools came back" in engine.err.rest()
    assert len(rig.host.ledger()["processes"]) == 1
    state = json.loads(rig.execute("podman", "container", "inspect", "rocm").stdout)[0]["State"]
    assert state["Running"]


def test_a_container_that_the_job_creates_is_found(rig, podman):
    job = podman(["--name=fresh", "--interactive"], *rig.job(gtt=GIB))
    wrapper = rig.start("lease", "--container", "fresh", "--", *job)
    wrapper.ready()
    wait_until(lambda: held_gtt(rig) == GIB and rig.leases()[0]["containers"])
    assert wrapper.finish() == 0
    rig.wait_until_free()


def test_berthctl_works_inside_podman(rig, podman):
    inner = rig.spawn(*podman(["--interactive"], BERTHCTL, "lease", "--", *rig.job(gtt=GIB)))
    inner.ready()
    waiter = rig.waiter()
    wait_until(lambda: held_gtt(rig) == GIB)
    assert inner.finish() == 0
    waiter.ready()
    rig.assert_promise_kept()
