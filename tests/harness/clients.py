"""Driving berthctl as a user does: through pipes or a terminal, against a private broker."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

from harness.broker import BERTHCTL, PATIENCE, Broker, wait_until
from harness.host import MIB, SimHost


def python(source, *arguments):
    """The command line of a Python job that starts fast and does not buffer."""
    return [sys.executable, "-ISu", "-c", source, *map(str, arguments)]


def process_state(pid):
    """The letter that ps shows, or None for a process that has exited."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state in "ZX" else state


def processes_with(variable, value):
    """The live processes that have this in their environment."""
    wanted, found = f"{variable}={value}".encode(), []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if wanted in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(int(pid))
    return found


class Stream:
    """Output that is read as it comes. `text` is all of it so far."""

    def __init__(self, fd):
        self.fd, self.text, self._consumed = fd, "", 0

    def _read(self):
        assert select.select([self.fd], [], [], PATIENCE)[0], f"silent after {self.text!r}"
        try:
            data = os.read(self.fd, 65536)
        except OSError:  # how a terminal ends
            data = b""
        self.text += data.decode(errors="replace")
        return data

    def expect(self, pattern):
        """Waits for a match after the previous one."""
        while not (match := re.compile(pattern).search(self.text, self._consumed)):
            if not self._read():
                break
        assert match, f"no {pattern!r} in {self.text!r}"
        self._consumed = match.end()
        return match

    def rest(self):
        while self._read():
            pass
        return self.text


class Client:
    """A running command, in a session of its own."""

    def __init__(self, command, env, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen(
            command, env=env, bufsize=0, start_new_session=True, **pipes, **options
        )
        self.pid = self.process.pid
        self.out = Stream(self.process.stdout.fileno())
        self.err = Stream(self.process.stderr.fileno())

    def ready(self):
        """Waits for a job's "ready PID", and returns the PID."""
        return int(self.out.expect(r"ready (\d+)\n")[1])

    def send(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def wait(self):
        return self.process.wait(PATIENCE)

    def finish(self):
        """Ends its input, and returns its exit status."""
        self.process.stdin.close()
        return self.wait()


class Terminal(Stream):
    """An interactive bash on a pseudo-terminal."""

    PROMPT = r"<(\d+)>\$ "

    def __init__(self, env, columns=80):
        master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            env=env | {"PS1": "<$?>$ ", "TERM": "xterm", "HISTFILE": "/dev/null"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], slave),
        )
        os.close(slave)
        super().__init__(master)
        self.prompt()

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def enter(self, *words):
        self.type(shlex.join(words) + "\n")

    def prompt(self):
        """Waits for the shell, and returns the last exit status."""
        return int(self.expect(self.PROMPT)[1])

    def hang_up(self):
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1


class Rig:
    """A simulated host, its broker and their clients. A context manager that leaves no process."""

    def __init__(self, *broker_flags, machine="strix-halo", **delays):
        with contextlib.ExitStack() as stack:
            self.host = machine and stack.enter_context(SimHost(machine, **delays))
            self.broker = stack.enter_context(Broker(self.host, *broker_flags))
            stack.callback(self._end_clients)
            self._stack = stack.pop_all()

        path = f"{BERTHCTL.parent}:{os.environ['PATH']}"
        self.env = self.broker.environment | {
            "PATH": path,
            "BERTH_TEST_RIG": str(self.broker.socket),
            "XDG_STATE_HOME": str(self.broker.directory / "user"),
        }
        for name in "NO_COLOR", "COLUMNS", "XDG_SESSION_ID":
            self.env.pop(name, None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def leftovers(self):
        """The processes that this rig's clients have started and that still live."""
        return processes_with("BERTH_TEST_RIG", self.broker.socket)

    def _end_clients(self):
        while pids := self.leftovers():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def spawn(self, *command, env=None, **options):
        client = Client(list(map(str, command)), self.env | (env or {}), **options)
        self._stack.enter_context(client.process)
        self._stack.callback(client.process.kill)
        return client

    def start(self, *words, **options):
        return self.spawn(BERTHCTL, *words, **options)

    def run(self, *words, env=None, **options):
        return self.execute(BERTHCTL, *words, env=env, **options)

    def execute(self, *command, env=None, **options):
        return subprocess.run(
            list(map(str, command)),
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **{"input": ""} | options,
        )

    def json(self, *words):
        result = self.run(*words, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def terminal(self, env=None):
        terminal = Terminal(self.env | (env or {}))
        self._stack.callback(terminal.process.wait)
        self._stack.callback(terminal.process.kill)
        self._stack.callback(terminal.hang_up)
        return terminal

    def job(self, **sizes):
        """A job that holds memory until its input ends."""
        return self.host.job("--until-eof", **sizes or {"vram": 64 * MIB, "gtt": 256 * MIB})

    def holder(self, *flags, verb="lease", **sizes):
        """Starts such a job, and returns once it has its memory. Its PID is `job_pid`."""
        client = self.start(verb, *flags, "--", *self.job(**sizes))
        client.job_pid = client.ready()
        return client

    def waiter(self, *flags, verb="lease"):
        """Queues such a job."""
        client = self.start(verb, *flags, "--", *self.job())
        client.err.expect("waiting: ")
        return client

    def leases(self):
        return self.broker.status()["leases"]

    def queue(self):
        return [request["engine"] for request in self.broker.status()["waiting"]]

    def wait_until_free(self):
        wait_until(lambda: not any(self.broker.status()[rows] for rows in ("leases", "waiting")))

    def assert_promise_kept(self):
        ledger = self.host.ledger()
        assert (ledger["overlaps"], ledger["early_grants"]) == (0, 0), ledger["violations"]
