"""What an idle berthd costs on a crowded host, and how soon it notices a new GPU process.

The crowd is real: each entry in the sysroot's /proc is a link to a live process's own.
"""

import argparse
import contextlib
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

from harness.broker import Broker
from harness.host import GIB, MIB, SimHost

POLL_SECONDS = 2
N_DESCRIPTORS = 20
N_NEWCOMERS = 3
CORE_PERCENT_MAX = 0.1
RESIDENT_MAX = 8 * MIB


@contextlib.contextmanager
def crowd(host, size):
    """Processes that each hold a mix of sockets, pipes, devices and files."""
    sleep, pids = shutil.which("sleep"), []
    with socket.socket(socket.AF_UNIX) as unix, open(__file__) as file, open(os.devnull) as null:
        sources = [unix.fileno(), file.fileno(), null.fileno(), *os.pipe()]
        # Moved clear of the numbers that they are about to be copied to.
        actions = [(os.POSIX_SPAWN_DUP2, fd, 100 + i) for i, fd in enumerate(sources)]
        actions += [
            (os.POSIX_SPAWN_DUP2, 100 + fd % len(sources), fd)
            for fd in range(N_DESCRIPTORS - len(sources))
        ]
        try:
            for _ in range(size):
                pids.append(os.posix_spawn(sleep, ["sleep", "600"], {}, file_actions=actions))
                (host.sysroot / f"proc/{pids[-1]}").symlink_to(f"/proc/{pids[-1]}")
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            for pid in pids:
                os.waitpid(pid, 0)


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def peak_resident_bytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024


def seconds_to_notice(host, broker):
    """The worst case: just after a poll, and a graphics process, which KFD does not list."""
    broker.wait_for_reading()
    pid = host.start_outsider(gtt=GIB).pid
    began = time.monotonic()
    broker.wait_for(lambda status: any(row["pid"] == pid for row in status["squatters"]))
    return time.monotonic() - began


def measure(size, seconds):
    with SimHost("strix-halo") as host, crowd(host, size):
        host.start_outsider(vram=64 * MIB, gtt=256 * MIB)
        with Broker(host) as broker:
            pid = broker.process.pid
            # A grant waits for the first search of /proc, which is the cost of starting.
            broker.ask("release", lease=broker.acquire().lease)
            broker.wait_for_reading()

            start_seconds = cpu_seconds(pid)
            time.sleep(seconds)
            return {
                "start": start_seconds,
                "percent": (cpu_seconds(pid) - start_seconds) / seconds * 100,
                "notice": max(seconds_to_notice(host, broker) for _ in range(N_NEWCOMERS)),
                "resident": peak_resident_bytes(pid),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=30, help="how long to stay idle")
    options = parser.parse_args()

    print("processes  idle, % of a core  peak resident  CPU to start  newcomer seen after")
    results = []
    for size in options.processes, 10 * options.processes:
        result = measure(size, options.seconds)
        results.append(result)
        print(
            f"{size:9}  {result['percent']:17.4f}  {result['resident'] / MIB:9.1f} MiB"
            f"  {result['start']:10.2f} s  {result['notice']:17.2f} s",
            flush=True,
        )

    base, tenfold = results
    targets = {
        f"under {CORE_PERCENT_MAX}% of a core": base["percent"] < CORE_PERCENT_MAX,
        f"under {RESIDENT_MAX // MIB} MiB resident": base["resident"] < RESIDENT_MAX,
        "a newcomer within two polls": base["notice"] < 2 * POLL_SECONDS,
        "at most tenfold at ten times the processes": all(
            tenfold[cost] <= 10 * base[cost] for cost in ("percent", "resident")
        ),
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
