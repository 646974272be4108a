"""This machine's GPU, as a broker lends it."""

import contextlib
import json
import subprocess
import time

from harness.broker import BERTHCTL, wait_until
from harness.host import BUILD

WORKER = BUILD / "bin/berth-worker"


class Card:
    def __init__(self, environment):
        self.environment = environment
        self.gpu = next(gpu for gpu in self.status()["gpus"] if gpu["scheduled"])
        # Named, so that nothing can pass by falling back to the CPU.
        self.device = ["--device", "cuda" if self.gpu["vendor"] == "nvidia" else "hip"]

    def berthctl(self, *arguments):
        command = [BERTHCTL, *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def status(self):
        return json.loads(self.berthctl("status", "--json"))

    def row_in(self, status):
        return next(gpu for gpu in status["gpus"] if gpu["card"] == self.gpu["card"])

    def lease(self, *job):
        return self.berthctl("lease", "--gpu", self.gpu["card"], "--", *job)

    def worker(self, verb, *options):
        return json.loads(self.lease(WORKER, verb, *self.device, "--json", *options))

    def generate(self, model, *options):
        where = ["--gpu", self.gpu["card"], *self.device]
        return self.berthctl("generate", *where, "--model", model, "--temperature", 0, *options)

    @contextlib.contextmanager
    def held(self, *options):
        """Yields the lease's row in the status, once that shows its worker's memory."""
        where = ["--gpu", self.gpu["card"], *self.device]
        job = ["sh", "-c", "echo $BERTH_LEASE; cat"]
        command = [BERTHCTL, "lease", *where, *map(str, options), "--", *job]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=self.environment, text=True, **pipes) as holder:
            lease_id = holder.stdout.readline().strip()
            assert lease_id, "no lease was granted"

            def row_from_a_later_reading(since):
                status = self.status()
                fresh = self.row_in(status)["age_seconds"] < time.monotonic() - since - 0.5
                return fresh and next(row for row in status["leases"] if row["id"] == lease_id)

            started = time.monotonic()
            yield wait_until(lambda: row_from_a_later_reading(started))
        assert holder.returncode == 0


def on_the_card(row):
    return row["used"] + (row.get("gtt_used") or 0)


def logits_deviation(card, model):
    (check,) = card.worker("selftest", "--only", "model", "--model", model)["checks"]
    print(f"logits are off by {check['deviation']:.2%} ", end="")
    return check["deviation"]
