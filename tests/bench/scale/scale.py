"""How the broker bears a huge job, deeply nested leases, and a long queue.

The queue is spread over several users, because each may have only 2,048 requests. That takes root.
"""

import argparse
import os
import resource
import signal
import time
from statistics import median

from harness.broker import BERTHCTL, Broker, Connection, wait_until
from harness.clients import Rig
from harness.host import Sysroot

FIRST_UID, WAITERS_PER_USER = 60001, 2000


def verdict(met):
    return "met" if met else "MISSED"


def time_status(broker, is_over):
    """Asks for the status again and again. Returns each answer's time in ms."""
    samples = []
    while not is_over():
        start = time.monotonic()
        with Connection(broker.socket) as connection:
            connection.send("status")
            while not connection.socket.recv(1 << 20).endswith(b"\n"):
                pass
        samples.append((time.monotonic() - start) * 1000)
        time.sleep(0.01)
    return samples


def show(label, samples):
    print(f"  {label:<28}{median(samples):8.2f}{max(samples):8.2f}  {verdict(max(samples) <= 50)}")


def after(seconds):
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


def measure_job(label, command, flag):
    """`command` creates the file `flag` once it has started all its processes."""
    print(f"\n{label}: status, in ms\n  {'':<28}{'median':>8}{'max':>8}  target 50", flush=True)
    with Rig() as rig:
        started = rig.broker.directory / flag
        client = rig.start("lease", "--as", "big", "--", *command, cwd=rig.broker.directory)
        show("while it starts", time_status(rig.broker, started.exists))
        show("while it runs", time_status(rig.broker, after(5)))

        rig.broker.ask("stop", engine="big")
        show("while it is stopped", time_status(rig.broker, lambda: not rig.leases()))
        client.wait()


def cpu_seconds(broker):
    """Of all its threads, to the nanosecond."""
    tasks = f"/proc/{broker.process.pid}/task"
    total = 0
    for task in os.listdir(tasks):
        with open(f"{tasks}/{task}/schedstat") as file:
            total += int(file.read().split()[0])
    return total / 1e9


def connect(broker, place):
    return broker.connect(FIRST_UID + place // WAITERS_PER_USER)


def await_op(connection, op):
    while (message := connection.receive())["op"] != op:
        assert message["op"] != "refused", message


def measure_queue(count):
    """The broker's CPU time for each waiter in each phase, in microseconds."""
    terms = {"engine": "job", "pinned": True, "wait": -1}
    costs = {}

    with Sysroot("strix-halo") as host, Broker(host) as broker:
        holder = broker.acquire(ttl=3600)
        before, waiters = cpu_seconds(broker), []
        for place in range(count):
            waiters.append(connect(broker, place).send("acquire", **terms))
            await_op(waiters[-1], "waiting")
        costs["queued"] = cpu_seconds(broker) - before

        ids = [waiter.lease for waiter in waiters]
        broker.kill(signal.SIGKILL)
        for waiter in waiters:
            waiter.close()
        broker.start()
        for place in reversed(range(count)):
            waiters[place] = connect(broker, place).send("reattach", lease=ids[place], **terms)
            await_op(waiters[place], "waiting")
        costs["restored"] = cpu_seconds(broker)
        assert [row["id"] for row in broker.status()["waiting"]] == ids

        before = cpu_seconds(broker)
        broker.ask("release", lease=holder.lease)
        for waiter in waiters:  # a grant out of order would leave this waiting
            await_op(waiter, "granted")
            waiter.close()
        wait_until(lambda: not broker.status()["leases"])
        costs["served"] = cpu_seconds(broker) - before
    return {phase: seconds / count * 1e6 for phase, seconds in costs.items()}


def compare_queues(count):
    short, long = measure_queue(count // 10), measure_queue(count)
    print(f"\nThe broker's CPU time for each waiter, in us\n  {'':<10}{count // 10:8}{count:8}")
    for phase in short:
        ratio = long[phase] / short[phase]
        figures = f"{short[phase]:8.0f}{long[phase]:8.0f}"
        print(f"  {phase:<10}{figures}  {ratio:.2f} x; target 2: {verdict(ratio <= 2)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=10000)
    parser.add_argument("--depth", type=int, default=100)
    parser.add_argument("--waiters", type=int, default=10000)
    options = parser.parse_args()

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    if options.processes:
        script = f"for i in $(seq {options.processes}); do sleep 600 & done; : >started; wait"
        measure_job(f"A job of {options.processes} processes", ["sh", "-c", script], "started")
    if options.depth:
        nest = [BERTHCTL, "lease", "--quiet", "--"] * (options.depth - 1)
        command = [*nest, "sh", "-c", ": >started; exec sleep 600"]
        measure_job(f"{options.depth} nested leases", command, "started")
    if options.waiters and os.geteuid() == 0:
        compare_queues(options.waiters)
    elif options.waiters:
        print("\nThe queue is left out, because it takes root.")


if __name__ == "__main__":
    main()
