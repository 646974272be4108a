"""A running berthd, and raw connections to it."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from harness.host import BUILD

BERTHD = BUILD / "bin/berthd"
BERTHCTL = BUILD / "bin/berthctl"

# For what is sure to happen: a watchdog for hangs, never a measure of speed.
PATIENCE = 60

SAVED_WORKER = re.compile(r'"worker":{[^{}]*"process":{"pid":(\d+),"start":(\d+)}')


def start_ticks(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])


def wait_until(check, what="a condition"):
    """Returns the first true result of check()."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.002
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


class Connection:
    """One connection, speaking JSON lines. A context manager."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.socket.settimeout(PATIENCE)
        self._lines = self.socket.makefile("rb")
        self.lease = None  # the id in the last message that had one

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._lines.close()
        self.socket.close()

    def send(self, op, fds=(), **fields):
        line = json.dumps({"op": op, **fields}).encode() + b"\n"
        if fds:
            socket.send_fds(self.socket, [line], fds)
        else:
            self.socket.sendall(line)
        return self

    def receive(self):
        """The next message, or None at the end of the stream."""
        try:
            line = self._lines.readline()
        except ConnectionResetError:
            return None
        message = json.loads(line) if line else None
        self.lease = (message or {}).get("lease", self.lease)
        return message

    def expect(self, op, **fields):
        """The next such message. Only `waiting`, `progress` and `notice` may come before it."""
        while True:
            message = self.receive()
            found = message and message["op"] == op and fields.items() <= message.items()
            if found or not message or message["op"] not in ("waiting", "progress", "notice"):
                assert found, f"expected {op} {fields}, got {message}"
                return message


class Broker:
    """berthd on a harness.host.Sysroot, or with None on the real host. A context manager.

    `env` is what a client needs on top of its own environment; the broker gets it too. `prefix`
    is a command to start berthd under.
    """

    def __init__(self, host, *flags, env=None, program=BERTHD, prefix=(), start=True):
        self.host = host
        # Not pytest's tmp_path: a socket's path must be short, and other users must get in.
        self.directory = Path(tempfile.mkdtemp(prefix="berth-"))
        self.directory.chmod(0o755)
        self.socket = self.directory / "berth.sock"
        self.state_dir = self.directory / "state"
        self.config = self.directory / "berth.conf"
        self.config.touch()
        self.env = {"BERTH_SOCKET": str(self.socket)}
        self.env |= (host.env if host else {}) | (env or {})
        self.command = [*prefix, program, "--socket", self.socket, "--state-dir", self.state_dir]
        self.command += ["--config", self.config, *(host.flags if host else []), *map(str, flags)]
        self.process = None
        self._connections = []
        if start:
            try:
                self.start()
            except BaseException:
                self.close()
                raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def environment(self):
        """A client's whole environment."""
        return {k: v for k, v in os.environ.items() if k != "BERTH_LEASE"} | self.env

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def start(self):
        """Returns once it answers."""
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def answers():
            if self.process.poll() is not None:
                raise RuntimeError(f"berthd exited with {self.process.returncode}:\n{self.log}")
            with contextlib.suppress(FileNotFoundError, ConnectionError):
                return self.ask("status")

        wait_until(answers, "berthd to start")

    def kill(self, signal_number=signal.SIGKILL):
        self.process.send_signal(signal_number)
        return self.process.wait(PATIENCE)

    def restart(self, signal_number=signal.SIGKILL):
        self.kill(signal_number)
        self.start()

    def close(self):
        """Stops it and its workers. A crash or a sanitizer's report fails the test here."""
        status = self.process.poll() if self.process else 0
        try:
            if status is None:
                status = self.kill(signal.SIGTERM)
            if status not in (0, -signal.SIGKILL):
                raise AssertionError(f"berthd exited with {status}:\n{self.log}")
        finally:
            if self.process:
                self.process.kill()
                self.process.wait()
            self._kill_workers()
            for connection in self._connections:
                connection.close()
            shutil.rmtree(self.directory)

    def _kill_workers(self):
        """They outlive their broker by design, and the saved state says who they are."""
        with contextlib.suppress(OSError):
            state = (self.state_dir / "state.jsonl").read_text(errors="replace")
            for pid, start in set(SAVED_WORKER.findall(state)):
                with contextlib.suppress(OSError):
                    if start_ticks(pid) == int(start):
                        os.kill(int(pid), signal.SIGKILL)

    def connect(self, uid=None):
        """With a uid, which takes root, the connection is that user's."""
        own_uid = os.geteuid()
        if uid is not None:
            self.socket.chmod(0o666)
            os.seteuid(uid)
        try:
            self._connections.append(Connection(self.socket))
        finally:
            os.seteuid(own_uid)
        return self._connections[-1]

    def ask(self, op, **fields):
        with Connection(self.socket) as connection:
            with contextlib.suppress(BrokenPipeError):  # a refusal may be there already
                connection.send(op, **fields)
            return connection.receive()

    def request(self, engine="job", **fields):
        """Sends `acquire`, by default pinned and with no limit on the wait."""
        fields = {"pinned": True, "wait": -1} | fields
        return self.connect().send("acquire", engine=engine, **fields)

    def acquire(self, engine="job", **fields):
        """The same, and waits for the grant, which is in the connection's `granted`."""
        connection = self.request(engine, **fields)
        connection.granted = connection.expect("granted")
        return connection

    def status(self):
        return self.ask("status")["status"]

    def wait_for(self, check):
        """Returns the first true result of check(status)."""
        result = wait_until(lambda: check(self.status()), lambda: f"a change in {self.status()}")
        assert result  # for harness.void, which counts assertions
        return result

    def lease(self, lease_id):
        """Its row in the status, or None."""
        return next((row for row in self.status()["leases"] if row["id"] == lease_id), None)

    def wait_for_lease(self, lease_id, **fields):
        """Its row in the status, once that has these values."""

        def find(status):
            rows = (row for row in status["leases"] if row["id"] == lease_id)
            return next((row for row in rows if fields.items() <= row.items()), None)

        return self.wait_for(find)

    def wait_for_reading(self):
        """Returns the status once every card has had a reading begun after this call."""
        since = time.monotonic()

        def is_fresh():
            elapsed = time.monotonic() - since
            status = self.status()
            ages = (gpu["age_seconds"] for gpu in status["gpus"])
            return all(age is not None and age < elapsed for age in ages) and status

        return wait_until(is_fresh, "a reading")

    def events(self, kind=None, since=0):
        with Connection(self.socket) as connection:
            connection.send("events", since=since)
            events = [message["event"] for message in iter(connection.receive, None)]
        return [event for event in events if kind in (None, event["kind"])]

    def wait_for_event(self, kind, **fields):
        with Connection(self.socket) as connection:
            connection.send("events", watch=True)
            events = (message["event"] for message in iter(connection.receive, None))
            wanted = fields | {"kind": kind}
            event = next((e for e in events if wanted.items() <= e.items()), None)
        assert event, f"the events ended with no {wanted}"
        return event
