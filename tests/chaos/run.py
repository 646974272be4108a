"""Leases of every kind on the simulated host, while each process involved is killed at random.

The host's ledger judges overlaps and early grants. A seed fixes the choices, but not the timing.
"""

import argparse
import collections
import contextlib
import os
import random
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.broker import BERTHCTL, PATIENCE, wait_until
from harness.clients import Rig, processes_with
from harness.host import FIXTURES, MIB
from harness.models import TINY_MODEL

CLIENTS = 6
KINDS = {"job": 10, "daemon": 3, "engine": 3, "shell": 2, "worker": 2}
# The broker is spared in the last part, so that one process lives long enough to show a leak.
RESTARTING_SHARE = 0.75
NO_BROKER, NO_LEASE = 2, 75


@dataclass
class Request:
    name: str
    kind: str
    process: subprocess.Popen
    log: Path
    sabotaged: bool = False


class Chaos:
    def __init__(self, rig, folder, seed):
        self.rig, self.folder, self.random = rig, folder, random.Random(seed)
        self.running, self.done, self.kills = {}, [], collections.Counter()
        self.outsider = None

    def command(self, name, kind):
        choose = self.random.randint
        sizes = {"vram": choose(32, 128) * MIB, "gtt": choose(32, 4096) * MIB}
        job = self.rig.host.job(f"--for={choose(0, 30)}ms", **sizes)
        priority = self.random.choice(["foreground", "interactive", "interactive", "batch"])
        lease = [BERTHCTL, "lease", "--as", name, "--priority", priority]
        if kind == "engine":
            return [BERTHCTL, "run", *lease[2:], "--min-turn", "0", "--restart", "--", *job]
        if kind == "daemon":
            return [*lease, "--", "setsid", "--fork", *job]
        if kind == "worker":
            return [*lease, "--model", TINY_MODEL, "--device", "hip", "--context", "64", "--", *job]
        if kind == "shell":
            take = f'vars=$({shlex.join(map(str, lease))} --export) || exit; eval "$vars"'
            return ["sh", "-c", f"{take}; {shlex.join(job)}; exit"]
        return [*lease, "--", *job]

    def launch(self):
        kind = self.random.choices(list(KINDS), list(KINDS.values()))[0]
        name = f"{kind}{len(self.done) + len(self.running)}"
        log = self.folder / name
        with log.open("a") as output:
            process = subprocess.Popen(
                self.command(name, kind),
                env=self.rig.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.running[name] = Request(name, kind, process, log)

    def collect(self):
        ended = [request for request in self.running.values() if request.process.poll() is not None]
        self.done += [self.running.pop(request.name) for request in ended]
        return ended

    def kill_broker(self):
        self.rig.broker.kill()
        time.sleep(self.random.choice([0, 0, 0.02, 0.2]))
        self.rig.broker.start()
        return True

    def kill_client(self):
        # By design, a shell's lease ends with the shell even if a child has yet to allocate.
        victims = [request for request in self.running.values() if request.kind != "shell"]
        if victims:
            victim = self.random.choice(victims)
            victim.sabotaged = True
            victim.process.kill()
        return bool(victims)

    def kill_in_lease(self, find_pids):
        for lease in self.rig.leases():
            for pid in set(find_pids(lease)) & set(self.host_processes()):
                for request in [*self.running.values(), *self.done[-CLIENTS:]]:
                    request.sabotaged |= request.name == lease["engine"]
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    return True
        return False

    def kill_job(self):
        def find(lease):
            named = [] if lease.get("owner") else [lease.get("pid")]
            return {*named, *lease.get("gpu_pids", [])} - {lease.get("worker_pid")}

        return self.kill_in_lease(find)

    def kill_worker(self):
        return self.kill_in_lease(lambda lease: [lease.get("worker_pid")])

    def change_host(self):
        for pool in "vram", "gtt":
            self.rig.host.delay(pool, f"{self.random.choice([0, 0, 5, 40])}ms")
        if self.outsider:
            self.outsider.communicate()
            self.outsider = None
        else:
            self.outsider = self.rig.host.start_outsider(gtt=self.random.randint(32, 512) * MIB)

    def disturb(self, may_restart):
        victim = self.random.choice(["broker", "client", "job", "job", "worker", "worker", None])
        if not victim:
            self.change_host()
        elif victim != "broker" or may_restart:
            self.kills[victim] += getattr(self, f"kill_{victim}")()

    def host_processes(self):
        return processes_with("BERTH_SIMHOST", self.rig.host.socket)

    def grants(self):
        return sum("ready " in request.log.read_text() for request in self.done)

    def run(self, leases):
        granted, progress_at = 0, time.monotonic()
        while self.running or granted < leases:
            while granted < leases and len(self.running) < CLIENTS:
                self.launch()
            time.sleep(self.random.uniform(0, 0.02))
            if self.random.random() < 0.2:
                self.disturb(may_restart=granted < leases * RESTARTING_SHARE)
            for request in self.collect():
                granted += "ready " in request.log.read_text()
                progress_at = time.monotonic()
            assert time.monotonic() - progress_at < PATIENCE, self.rig.run("status").stdout
        if self.outsider:
            self.outsider.communicate()


def check_not_lost(request):
    """A job that nobody killed ran exactly once, and no job ran twice."""
    log, status = request.log.read_text(), request.process.returncode
    runs, story = log.count("ready "), f"{request.name} ended with {status}:\n{log}"

    assert "unprotected" not in log and "stuck" not in log, story
    if request.kind != "engine":
        assert runs <= 1, story
    if status in (NO_BROKER, NO_LEASE) and request.kind != "engine":
        assert runs == 0, story
    # A request made while the broker is down is turned away, not lost.
    if not request.sabotaged and status != NO_BROKER:
        assert status == 0 and runs >= 1, story


def count_descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def chaos(leases, seed):
    """Returns a summary, or fails an assertion."""
    # The ledger knows no tolerance, and the tiny model would fit within the usual one.
    flags = ["--tolerance-mib", "0", "--poll", "50ms"]
    flags += ["--hip-library", FIXTURES / "hip/libamdhip64.so.6"]
    with Rig(*flags) as rig, tempfile.TemporaryDirectory() as folder:
        assert rig.run("lease", "--", "true").returncode == 0
        descriptors = count_descriptors(rig.broker.process.pid)

        run = Chaos(rig, Path(folder), seed)
        run.run(leases)
        rig.wait_until_free()

        rig.assert_promise_kept()
        for request in run.done:
            check_not_lost(request)
        wait_until(lambda: run.host_processes() == [rig.broker.process.pid])
        wait_until(lambda: count_descriptors(rig.broker.process.pid) <= descriptors)
        return {
            "requests": len(run.done),
            "leases whose job ran": run.grants(),
            "starts judged by the host": rig.host.ledger()["starts"],
            "kills": dict(run.kills),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    print("seed:", arguments.seed, flush=True)
    for name, figure in chaos(arguments.leases, arguments.seed).items():
        print(f"{name}: {figure}")
    print("no overlap, no early grant, no lost job, no leaked descriptor or process")
