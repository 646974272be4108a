"""How much RAM is left when the guard stops a job that takes 4 GiB a second, and what it costs.

The job takes GTT on the simulated host. With --kernel it takes real RAM in a virtual machine
instead, once with the guard and once without.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness.broker import BERTHCTL, BERTHD
from harness.clients import Rig
from harness.host import FIXTURES, GIB, MACHINES, SIMHOST

HOG = FIXTURES / "guard-hog"
CORE_PERCENT_MAX = 0.1
GUEST_TOOLS = ["sh", "mount", "ln", "sleep", "tail", "grep"]


def lowest_mib(rig):
    job = rig.run("lease", "--", HOG, "gtt", rig.host.sysroot / "proc/meminfo")
    killed = job.returncode == 128 + signal.SIGKILL
    return int(job.stdout.split()[-2]) // 1024 if killed else 0


def core_percents(rigs, seconds):
    def cpu_seconds(rig):
        tasks = Path(f"/proc/{rig.broker.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    before = [cpu_seconds(rig) for rig in rigs]
    time.sleep(seconds)
    return [(cpu_seconds(r) - b) / seconds * 100 for r, b in zip(rigs, before, strict=True)]


def simulate(rounds, seconds):
    with Rig() as rig:
        rig.host.set_ram_available(8 * GIB)
        left = [lowest_mib(rig) for _ in range(rounds)]
    print(f"MiB left at the job's death: median {median(left):.0f}, least {min(left)}")

    with Rig() as idle, Rig() as far, Rig("--guard", "off") as off, Rig() as near:
        for rig in far, off, near:
            rig.holder()
        near.host.set_ram_available(2 * GIB)
        time.sleep(5)  # a young lease is read more often
        percents = core_percents([idle, far, off, near], seconds)
    labels = ["no lease", "a lease, far from the floor", "the same, guard = off", "2 GiB left"]
    for label, percent in zip(labels, percents, strict=True):
        print(f"{percent:7.3f}% of a core: {label}")
    return min(left) > 0 and percents[1] <= CORE_PERCENT_MAX


def build_initramfs(root):
    for folder in "bin", "proc", "dev":
        (root / folder).mkdir(parents=True)
    for program in [BERTHD, BERTHCTL, SIMHOST, HOG, *map(shutil.which, GUEST_TOOLS)]:
        shutil.copy(program, root / "bin")
        for library in re.findall(
            r"\s(/\S+) \(", subprocess.check_output(["ldd", program], text=True)
        ):
            copy = root / library.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
    shutil.copy(MACHINES / "strix-halo.json", root)
    shutil.copy(Path(__file__).with_name("guest"), root / "init")

    archive = root.with_suffix(".cpio")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    subprocess.run(
        ["cpio", "--quiet", "-o", "-H", "newc", "-O", archive],
        cwd=root,
        input=names.encode(),
        check=True,
    )
    return archive


def run_on_real_memory(kernel):
    with tempfile.TemporaryDirectory() as folder:
        command = ["qemu-system-x86_64", "-m", "1536", "-nographic", "-no-reboot"]
        command += ["-nic", "none", "-kernel", kernel]
        command += ["-initrd", build_initramfs(Path(folder, "root"))]
        command += ["-append", "console=ttyS0 loglevel=0 panic=-1"]
        printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=600)

    console = printed.decode(errors="replace")
    results = re.findall(r"RESULT (\w+) (\d+) (\d+) (\d+) (\d+) oom_kill (\d+)", console)
    for guard, status, taken, left, usec, oom_kills in results:
        print(
            f"guard = {guard}: the job took {int(taken) // 1024} MiB in {int(usec) / 1e6:.1f} s, "
            f"left {int(left) // 1024} MiB and exited with {status}; OOM kills: {oom_kills}"
        )
    print(*re.findall(r"killed by the guard.*", console))

    spared = console.count("stopping neighbour") == 2
    met = [(row[0], row[5]) for row in results] == [("on", "0"), ("off", "1")] and spared
    if not met:
        print(console, file=sys.stderr)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", type=os.path.abspath, help="such as Debian's cloud vmlinuz")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()

    if options.kernel:
        return not run_on_real_memory(options.kernel)
    return not simulate(options.rounds, options.seconds)


if __name__ == "__main__":
    sys.exit(main())
