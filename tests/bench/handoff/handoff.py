"""The gap from one job's exit to the next one's start, beside flock and task-spooler.

Also: how soon late memory is noticed, how fast status answers, and whether a long queue is served
in order. It runs its own broker, on the simulated host or with --gpu-backend on a real card.
"""

import argparse
import contextlib
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness.broker import BERTHCTL, wait_until
from harness.clients import Rig
from harness.host import FIXTURES

STAMP = str(FIXTURES / "handoff-stamp")
BYSTANDER_DESCRIPTORS = 20
# Time for a new waiter to reach its queue and fall asleep there.
SETTLE_SECONDS = 0.03


def now_usec():
    return time.monotonic_ns() // 1000


def show(label, samples_usec, note=""):
    ordered = sorted(samples_usec)
    figures = median(ordered), ordered[len(ordered) * 9 // 10], ordered[-1]
    print(f"  {label:<22}" + "".join(f"{usec / 1000:9.3f}" for usec in figures) + f"  {note}")


def heading(title):
    print(f"\n{title}\n  {'ms':<22}{'median':>9}{'p90':>9}{'max':>9}", flush=True)


def verdict(target, met):
    return f"target {target}: {'met' if met else 'MISSED'}"


class Chain:
    """Jobs under one tool. One always runs, until the next is queued behind it."""

    def __init__(self, rig, wrapper, memory=None):
        self.rig, self.command = rig, [*wrapper, STAMP, *filter(None, [memory])]
        self.holder = self.queue()
        self.pid = int(self.holder.stdout.readline().split()[0])

    def queue(self):
        if "submit" in self.command:
            return SubmittedJob(self.rig, self.command)
        # The jobs write to a pipe that nobody is waiting on, so no reader takes a core from them.
        return subprocess.Popen(
            self.command, env=self.rig.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def hand_over(self, meanwhile=None):
        """Returns the microseconds from the job's end, or from what `meanwhile` returns."""
        waiter = self.queue()
        time.sleep(SETTLE_SECONDS)
        os.kill(self.pid, signal.SIGUSR1)
        since = meanwhile and meanwhile()
        time.sleep(SETTLE_SECONDS)

        ended = int(self.holder.communicate()[0])
        self.holder = waiter
        self.pid, started = map(int, waiter.stdout.readline().split())
        return started - (since or ended)

    def close(self):
        os.kill(self.pid, signal.SIGUSR1)
        self.holder.communicate()


class SubmittedJob:
    """Stands in for the Popen of a wrapper, for a job that berthctl runs on its own."""

    def __init__(self, rig, command):
        reader, self.writer = os.pipe()
        self.rig, self.stdout = rig, os.fdopen(reader, "rb")
        output = {"STAMP_OUTPUT": f"/proc/{os.getpid()}/fd/{self.writer}"}
        self.id = rig.execute(*command, env=output).stdout.strip()

    def communicate(self):
        self.rig.run("wait", self.id)
        os.close(self.writer)
        with self.stdout:
            return self.stdout.read(), None


def add_bystanders(rig, count):
    """Processes that never touch the GPU, but that a search of /proc has to look at."""
    for _ in range(count):
        pid = rig.spawn("sleep", "infinity").pid
        if rig.host:
            folder = rig.host.sysroot / f"proc/{pid}"
            (folder / "fdinfo").mkdir(parents=True)
            (folder / "fd").mkdir()
            for fd in range(BYSTANDER_DESCRIPTORS):
                (folder / f"fd/{fd}").symlink_to("/dev/null")


@contextlib.contextmanager
def wrappers(rig, folder):
    tools = {"flock": ["flock", folder / "lock"], "berthctl lease": [BERTHCTL, "lease", "--"]}
    tools["berthctl submit"] = [BERTHCTL, "submit", "--"]
    rig.env |= {"TS_SOCKET": str(folder / "tsp"), "TMPDIR": str(folder)}
    if shutil.which("tsp"):
        tools["task-spooler"] = ["tsp", "-n", "-f"]
        subprocess.run(["tsp", "-S", "1"], env=rig.env, check=True)
    else:
        print("task-spooler (tsp) is not installed, so it is left out")
    yield tools
    if "task-spooler" in tools:
        subprocess.run(["tsp", "-K"], env=rig.env, check=True)


def measure_handoffs(rig, tools, rounds, memory=None):
    """The tools take turns in short runs, so that a busy moment falls on all of them."""
    gaps, run = {name: [] for name in tools}, min(rounds, 10)
    for _ in range(rounds // run):
        for name, wrapper in tools.items():
            with contextlib.closing(Chain(rig, wrapper, memory)) as chain:
                gaps[name] += [chain.hand_over() for _ in range(run)]

    heading(f"Exit to next start, jobs that hold {'256 MiB' if memory else 'no GPU memory'}")
    for name, samples in gaps.items():
        ratio = median(samples) / median(gaps["flock"])
        note = f"{ratio:.2f} x flock"
        if name.startswith("berthctl") and not memory:
            target = 1.5 if "submit" in name else 1.25
            note += "; " + verdict(target, ratio <= target)
        show(name, samples, note)


def measure_late_memory(rig, rounds):
    def return_late():
        time.sleep(random.uniform(0, 1))
        since = now_usec()
        rig.host.release("gtt")
        return since

    rig.host.hold("gtt")
    with contextlib.closing(Chain(rig, [BERTHCTL, "lease", "--"], "sim")) as chain:
        delays = [chain.hand_over(return_late) for _ in range(rounds)]
        rig.host.delay("gtt", "0")
    heading("GTT that returns up to 1 s late: from its return to the next job's start")
    show("berthctl lease", delays, verdict("10 ms", max(delays) <= 10_000))


def timed(action, rounds):
    samples = []
    for _ in range(rounds):
        start = now_usec()
        action()
        samples.append(now_usec() - start)
    return samples


def measure_status(rig, rounds):
    def ask():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(rig.broker.socket))
            connection.sendall(b'{"op":"status"}\n')
            while not connection.recv(1 << 20).endswith(b"\n"):
                pass

    def command(*words):
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        return lambda: os.waitpid(
            os.posix_spawnp(str(words[0]), words, rig.env, file_actions=quiet), 0
        )

    clients = [rig.start("lease", "--", "cat") for _ in range(4)]
    wait_until(lambda: len(rig.queue()) == 3)
    heading("Status with one holder and three waiters, and whole commands")
    answers = timed(ask, rounds * 5)
    show("status, on the socket", answers, verdict("1 ms", median(answers) < 1000))
    show("berthctl status", timed(command(BERTHCTL, "status"), rounds))
    for client in clients:
        client.process.stdin.close()
    rig.wait_until_free()
    show("berthctl lease -- true", timed(command(BERTHCTL, "lease", "--", "true"), rounds))
    show("true", timed(command("true"), rounds))


def measure_queue(rig, folder, count):
    holder = rig.start("lease", "--", "cat")
    wait_until(rig.leases)
    with (folder / "order").open("a") as order:
        command = [BERTHCTL, "lease", "--quiet", "--", "printenv", "BERTH_LEASE"]
        waiters = [subprocess.Popen(command, env=rig.env, stdout=order) for _ in range(count)]
    wait_until(lambda: len(rig.queue()) == count)
    queued = sorted(rig.broker.status()["waiting"], key=lambda row: int(row["id"].split("-")[-1]))

    start = time.monotonic()
    holder.finish()
    failures = sum(waiter.wait() != 0 for waiter in waiters)
    seconds = time.monotonic() - start
    in_order = (folder / "order").read_text().split() == [row["id"] for row in queued]
    print(f"\n{count} waiting berthctl processes were served in {seconds:.2f} s")
    print(f"  {failures} failed; {verdict('in order of arrival', in_order)}")
    return in_order and failures == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-backend", choices=["amd", "nvidia"])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--bystanders", type=int, default=500)
    parser.add_argument("--waiters", type=int, default=1000)
    options = parser.parse_args()
    backend = options.gpu_backend

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rig = Rig("--gpu-backend", backend, machine=None) if backend else Rig()
    with rig, tempfile.TemporaryDirectory() as name, wrappers(rig, Path(name)) as tools:
        add_bystanders(rig, options.bystanders)
        card = rig.broker.status()["gpus"][0]["name"]
        print(f"{card}{'' if backend else ' (simulated)'}, {os.cpu_count()} cores, ", end="")
        print(f"{options.bystanders} other processes")

        measure_handoffs(rig, tools, options.rounds)
        measure_handoffs(
            rig, tools, max(options.rounds // (20 if backend else 4), 1), backend or "sim"
        )
        if rig.host:
            measure_late_memory(rig, max(options.rounds // 8, 1))
        measure_status(rig, options.rounds)
        return 0 if measure_queue(rig, Path(name), options.waiters) else 1


if __name__ == "__main__":
    raise SystemExit(main())
