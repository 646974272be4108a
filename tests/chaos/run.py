"""Leases of every kind on the simulated host, while processes are killed and suspended at random,
and the saved state is damaged or deleted.

The host's ledger judges overlaps and early grants. A seed fixes the choices, but not the timing.
"""

import argparse
import collections
import contextlib
import os
import random
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.broker import BERTHCTL, PATIENCE, wait_until
from harness.clients import Rig, process_state, processes_with
from harness.host import FIXTURES, MIB, descriptor_count
from harness.models import TINY_MODEL

CLIENTS = 6
KINDS = {"job": 10, "daemon": 3, "engine": 3, "shell": 2, "worker": 2}
ACTIONS = {
    "change_host": 4,
    "kill_broker": 4,
    "kill_client": 4,
    "kill_job": 8,
    "kill_worker": 8,
    "suspend_client": 6,
    "suspend_broker": 1,
    "lose_state": 1,
}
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
    outlived_state: bool = False


def has_variable(pid, name):
    with contextlib.suppress(OSError):
        return f"\0{name}=".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()


def freeze(pid):
    """Returns whether the process is now sure to stay, with its lease, until it gets SIGCONT.

    LeakSanitizer traces a process that is exiting. That one shows "t" for as long as its tracer is
    stopped, and may be gone as soon as the tracer lets go.
    """
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
    wait_until(
        lambda: process_state(pid) in ("T", "t", None),
        lambda: f"process {pid} to stop, but its state is {process_state(pid)}",
    )
    return process_state(pid) == "T" and has_variable(pid, "BERTH_LEASE")


class Chaos:
    def __init__(self, rig, folder, seed):
        self.rig, self.folder, self.random = rig, folder, random.Random(seed)
        self.running, self.done, self.faults = {}, [], collections.Counter()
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
                start_new_session=True,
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
        victims = list(self.running.values())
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

    def suspend_client(self):
        """As Ctrl-Z does. Some are then stopped from outside, so that their turn passes."""
        if not self.running:
            return False

        victim = self.random.choice(list(self.running.values()))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(victim.process.pid, signal.SIGSTOP)
        # A script outlives the stop of its lease, and its next command is then a stowaway.
        if self.random.random() < 0.5 and victim.kind != "shell":
            time.sleep(self.random.choice([0, 0.05]))
            victim.sabotaged = True
            self.rig.broker.ask("stop", engine=victim.name)
        return True

    def resume_clients(self):
        """Goes by what is stopped now. If a group is stopped and continued within one fork(), the
        kernel gives the new process only the stop."""
        for pid in self.rig.leftovers():
            if process_state(pid) == "T":
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(os.getpgid(pid), signal.SIGCONT)

    def suspend_broker(self):
        self.rig.broker.process.send_signal(signal.SIGSTOP)
        time.sleep(self.random.choice([0.01, 0.1]))
        self.rig.broker.process.send_signal(signal.SIGCONT)
        return True

    def leased_processes(self):
        mine = set(processes_with("BERTH_SOCKET", self.rig.broker.socket))
        return [pid for pid in mine if has_variable(pid, "BERTH_LEASE")]

    def lose_state(self):
        """Damages or deletes the state while the broker is down. Then does as an operator would:
        waits for the old jobs to end, stops their workers, and accepts the loss."""
        broker = self.rig.broker
        broker.kill()
        for request in self.running.values():
            request.outlived_state = True

        # Only a live job shows that a state which is gone has been deleted.
        leased = self.leased_processes()
        survivors = [pid for pid in leased if freeze(pid)]
        if survivors and self.random.random() < 0.5:
            shutil.rmtree(broker.state_dir)
        else:
            with (broker.state_dir / "state.jsonl").open("r+b") as state:
                state.seek(self.random.randrange(40))
                state.write(b"\xff" * 8)
        broker.start()
        for pid in leased:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

        def all_wait():
            self.resume_clients()
            alive = {name for name, r in self.running.items() if r.process.poll() is None}
            return alive <= set(self.rig.queue())

        def is_quiet():
            self.resume_clients()
            for pid in set(processes_with("BERTH_SIMHOST", self.rig.host.socket)):
                with contextlib.suppress(OSError):
                    # A worker that has yet to exec still has the old broker's name.
                    name = Path(f"/proc/{pid}/comm").read_text().strip()
                    if name in ("berth-worker", "berthd") and pid != broker.process.pid:
                        os.kill(pid, signal.SIGKILL)
            return not self.leased_processes()

        wait_until(all_wait, lambda: self.rig.run("status").stdout)
        for _ in range(2):  # a process shows no environment while it execs
            wait_until(is_quiet, "the old jobs to end")
            time.sleep(0.1)  # longer than the host takes to give memory back
        assert self.rig.run("reclaim", "--accept").returncode == 0
        return True

    def change_host(self):
        for pool in "vram", "gtt":
            self.rig.host.delay(pool, f"{self.random.choice([0, 0, 5, 40])}ms")
        if self.outsider:
            self.outsider.communicate()
            self.outsider = None
        else:
            self.outsider = self.rig.host.start_outsider(gtt=self.random.randint(32, 512) * MIB)

    def disturb(self, may_restart):
        action = self.random.choices(list(ACTIONS), list(ACTIONS.values()))[0]
        if action == "change_host":
            self.change_host()
        elif may_restart or action not in ("kill_broker", "lose_state"):
            self.faults[action] += getattr(self, action)()

    def host_processes(self):
        return processes_with("BERTH_SIMHOST", self.rig.host.socket)

    def grants(self):
        return sum("ready " in request.log.read_text() for request in self.done)

    def run(self, leases):
        granted, progress_at = 0, time.monotonic()
        while self.running or granted < leases or self.rig.leftovers():
            while granted < leases and len(self.running) < CLIENTS:
                self.launch()
            time.sleep(self.random.uniform(0, 0.02))
            if self.random.random() < 0.2:
                self.disturb(may_restart=granted < leases * RESTARTING_SHARE)
            if self.random.random() < 0.15:
                self.resume_clients()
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

    if not request.outlived_state:
        assert "unprotected" not in log and "stuck" not in log, story
    if request.kind != "engine":
        assert runs <= 1, story
    if status in (NO_BROKER, NO_LEASE) and request.kind != "engine":
        assert runs == 0, story
    # A request made while the broker is down is turned away, not lost.
    if not request.sabotaged and status != NO_BROKER:
        assert status == 0 and runs >= 1, story


def chaos(leases, seed):
    """Returns a summary, or fails an assertion."""
    # The ledger knows no tolerance, and the tiny model would fit within the usual one.
    flags = ["--tolerance-mib", "0", "--poll", "50ms"]
    flags += ["--hip-library", FIXTURES / "hip/libamdhip64.so.6"]
    with Rig(*flags) as rig, tempfile.TemporaryDirectory() as folder:
        assert rig.run("lease", "--", "true").returncode == 0
        descriptors = descriptor_count(rig.broker.process.pid)

        run = Chaos(rig, Path(folder), seed)
        run.run(leases)
        rig.wait_until_free()

        rig.assert_promise_kept()
        for request in run.done:
            check_not_lost(request)
        wait_until(lambda: run.host_processes() == [rig.broker.process.pid])
        wait_until(lambda: descriptor_count(rig.broker.process.pid) <= descriptors)
        return {
            "requests": len(run.done),
            "leases whose job ran": run.grants(),
            "starts judged by the host": rig.host.ledger()["starts"],
            "faults": dict(run.faults),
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
