"""Holds a Berth lease around a block of Python, with the standard library alone.

    with lease("train", priority="batch", host_mib="40G"):
        train()

Free your tensors before the block ends. The process may keep its GPU context, as a notebook's
kernel must. To hold a card over several cells, call acquire() and release() instead.
berth-protocol(7) has every message.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import pwd
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

__all__ = ["LeaseError", "acquire", "lease", "release"]

SYSTEM_SOCKET = "/run/berth/berth.sock"
REDIAL_SECONDS = 0.1
# How long the end of a block waits for a broker that is away.
ENDING_PATIENCE_SECONDS = 10

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MIB = {"k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}
_ENDINGS = ("releasing", "freed", "stuck")

Message = dict[str, Any]


class LeaseError(RuntimeError):
    """No lease, or its memory did not come back. `code` is the protocol's, or "stuck"."""

    def __init__(self, reason: str, code: str = "") -> None:
        super().__init__(reason)
        self.code = code


def socket_path() -> str:
    """Where berthctl would look for the broker."""
    if named := os.environ.get("BERTH_SOCKET"):
        return named
    if os.path.exists(SYSTEM_SOCKET):
        return SYSTEM_SOCKET
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    if runtime or os.access(runtime := f"/run/user/{os.getuid()}", os.X_OK):
        return f"{runtime}/berth.sock"
    return f"/tmp/berth-{os.getuid()}.sock"


def _seconds(value: float | str) -> float:
    """A number of seconds, or a duration such as "1h30m". For ever is -1."""
    text = str(value).lower().replace(" ", "")
    if text in ("forever", "inf"):
        return -1
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    part = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"{value!r} is not a duration such as 30, '500ms' or '1h30m'")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def _bytes(value: float | str) -> int:
    """A number of MiB, or a size such as "1.5G"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?)?", str(value).lower())
    if not match:
        raise ValueError(f"{value!r} is not a size such as 2048 (MiB), '512M' or '1.5G'")
    return int(float(match[1]) * _MIB[match[2] or ""] * 2**20)


def _say(text: str) -> None:
    """Other users' names are in some reasons, so control characters are escaped."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    with contextlib.suppress(OSError, ValueError):
        print(f"berth: {shown}", file=sys.stderr, flush=True)


def _is_trusted(uid: int, path: str) -> bool:
    """berthctl's rule. The broker sets this process's environment, so it has to be trusted."""
    named = os.environ.get("BERTH_BROKER_USER", "")
    with contextlib.suppress(KeyError):
        named = str(pwd.getpwnam(named).pw_uid)
    folders = [*Path(path).absolute().parents, *Path(path).resolve().parents]
    closed = not any(folder.stat().st_mode & 0o022 for folder in folders)
    return uid in (0, os.geteuid()) or str(uid) == named or closed


class _Connection:
    """JSON lines to and from the broker."""

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self._input = b""
        try:
            self.socket.connect(path)
            credentials = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            uid = struct.unpack("iII", credentials)[1]
            if not _is_trusted(uid, path):
                advice = f"if that user runs your broker, set BERTH_BROKER_USER={uid}"
                raise LeaseError(f"{path} belongs to user {uid}; {advice}", "denied")
        except BaseException:
            self.socket.close()
            raise
        self.socket.settimeout(None)  # whatever socket.setdefaulttimeout() has said

    def send(self, message: Message) -> None:
        """A failure shows at the next receive(), after any refusal that explains it."""
        with contextlib.suppress(OSError):
            self.socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def has_input(self) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(self._input or poll.poll(0))

    def receive(self) -> Message:
        while b"\n" not in self._input:
            data = self.socket.recv(65536)
            if not data:
                raise ConnectionResetError("the broker closed the connection")
            self._input += data
        line, _, self._input = self._input.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def close(self) -> None:
        """A forked child has a copy of the socket, so closing it alone would not hang up."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


class _Lease:
    """One lease. The caller waits for the grant; then a thread listens to the broker."""

    def __init__(self, path: str, request: Message, wait: float, quiet: bool) -> None:
        self._path, self._request, self._quiet = path, request, quiet
        self._give_up_at = time.monotonic() + wait if wait >= 0 else float("inf")
        self._lock = threading.Lock()  # for sending, and for the next two
        self._connection: _Connection | None = None
        self._releasing = False
        self._stopping = False
        self._ending: Message = {}
        self._listener = threading.Thread(target=self._listen, name="berth-lease", daemon=True)

    def _note(self, text: str) -> None:
        if not self._quiet:
            _say(text)

    def _dial(self) -> _Connection:
        connection = _Connection(self._path)
        left = max(self._give_up_at - time.monotonic(), 0.001)  # 0 is the broker's default
        op = "reattach" if "lease" in self._request else "acquire"
        connection.send(self._request | {"op": op, "wait": -1 if left == float("inf") else left})
        return connection

    def _redial(self) -> _Connection:
        while True:
            time.sleep(REDIAL_SECONDS)
            try:
                return self._dial()
            except OSError as error:
                if time.monotonic() >= self._give_up_at:
                    raise LeaseError("the broker went away", "timeout") from error

    def _receive(self, connection: _Connection) -> Message:
        message = connection.receive()
        self._request |= {key: message[key] for key in ("lease", "token") if message.get(key)}
        return message

    def _await_grant(self, connection: _Connection) -> Message:
        """A process that was suspended may find the end of its lease behind the grant. So a grant
        counts only when nothing follows it."""
        grant: Message = {}
        obstacle = None
        while not grant or connection.has_input():
            message = self._receive(connection)
            op = message["op"]
            if op == "granted":
                grant = message
            elif op == "refused":
                raise LeaseError(message["reason"], message.get("code", ""))
            elif op in _ENDINGS or op == "drain":
                raise LeaseError("the lease was ended before it could be used", "cancelled")
            elif op == "waiting" and obstacle != (message.get("code"), message.get("behind")):
                obstacle = message.get("code"), message.get("behind")
                self._note(f"waiting: {message['reason']}")

        if grant.get("parent"):
            self._note(f"{grant['lease']} borrows {grant['card']} from {grant['parent']}")
        elif obstacle:
            self._note(f"{grant['lease']} has {grant['card']}")
        if grant.get("reason"):
            _say(grant["reason"])
        return grant

    def acquire(self) -> Message:
        try:
            connection = self._dial()
        except OSError as error:
            raise type(error)(error.errno, f"no broker answers at {self._path}") from error

        while True:
            try:
                grant = self._await_grant(connection)
                break
            except BaseException as error:
                connection.close()
                if isinstance(error, LeaseError) and error.code == "unknown_lease":
                    self._request.pop("lease", None)  # its place is lost, so it queues afresh
                    self._request.pop("token", None)
                elif not isinstance(error, ConnectionError):
                    raise
            connection = self._redial()

        self._connection, self._give_up_at = connection, float("inf")
        self._listener.start()
        return grant

    def _send_release(self, connection: _Connection) -> None:
        connection.send({"op": "finished"})
        connection.send({"op": "release", "lease": self._request["lease"], "keeps_context": True})

    def _handle(self, connection: _Connection, message: Message) -> None:
        op = message["op"]
        if op == "granted":  # by a broker that has restarted
            with self._lock:
                self._connection = connection
                if self._releasing:
                    self._send_release(connection)
        elif op == "notice":
            _say(message["text"])
        elif op == "drain" and not self._stopping and not self._releasing:
            self._stopping = True
            _say(f"stopping {self._request['lease']}: {message['reason']}")
            with self._lock:
                number = self._request["stop_signal"]
                connection.send({"op": "signal", "signal": number, "top_down": True})
        elif op in ("freed", "stuck") or (op == "refused" and message.get("code") != "limit"):
            self._ending = message
            if not self._releasing:
                _say(f"{self._request['lease']} has ended, so this process holds no card")

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        connection = self._connection
        while connection:
            with contextlib.suppress(OSError):
                while not self._ending:
                    self._handle(connection, self._receive(connection))
            with self._lock:
                self._connection = None
                connection.close()
            try:
                connection = None if self._ending else self._redial()
            except LeaseError as error:
                _say(f"{error}; {self._request['lease']} may last until this process exits")
                return

    def release(self) -> None:
        """Returns when the memory is back."""
        with self._lock:
            self._releasing = True
            self._give_up_at = time.monotonic() + ENDING_PATIENCE_SECONDS
            if self._connection:
                self._send_release(self._connection)
        self._listener.join()
        if self._ending.get("op") == "stuck":
            raise LeaseError(self._ending["reason"], "stuck")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.holds_lease = False
        self.acquired = contextlib.ExitStack()


_thread = _ThreadState()
# The card of this process's last lease. A GPU runtime reads the device filter only once.
_last_card: list[str] = []


def _forget_in_child() -> None:
    _thread.holds_lease = False


os.register_at_fork(after_in_child=_forget_in_child)


def _has_gpu_context() -> bool:
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(descriptor).startswith(("/dev/kfd", "/dev/nvidia")):
                return True
    return False


def _free_cached_memory() -> None:
    """PyTorch keeps the memory of freed tensors for later ones, and the broker would wait for it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():
        gc.collect()
        with contextlib.suppress(RuntimeError):  # after a fault, every call to the GPU fails
            cuda.empty_cache()


def _set_environment(values: dict[str, str | None]) -> dict[str, str | None]:
    """None unsets a variable. Returns the values from before."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def _default_name() -> str:
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return "notebook" if _in_notebook() else script if script[:1] not in "-" else "python"


@contextlib.contextmanager
def lease(
    name: str | None = None,
    *,
    gpu: str | int | None = None,
    gpu_backend: str | None = None,
    priority: str | None = None,
    wait: float | str | None = None,
    max_time: float | str | None = None,
    host_mib: float | str | None = None,
    needs_mib: float | str | None = None,
    grace: float | str = 30,
    stop_signal: int | None = None,
    no_borrow: bool = False,
    quiet: bool = False,
    socket: str | os.PathLike[str] | None = None,
) -> Iterator[dict[str, str]]:
    """Waits for a card, and points os.environ at it until the block ends. Yields a copy of that.

    The options are those of berthctl(1), and `name` is its --as. `stop_signal` is SIGTERM, or in a
    notebook SIGINT, which interrupts the cell and spares the kernel. A nested call in the same
    thread reuses the lease, and other threads wait their turn. Raises LeaseError.
    """
    if _thread.holds_lease:
        yield dict(os.environ)
        return

    if gpu is None and _last_card and _has_gpu_context():
        gpu = _last_card[0]
    pid, path = os.getpid(), os.path.abspath(socket or socket_path())
    request = {
        "engine": name or _default_name(),
        "command": " ".join(sys.argv)[:1024],
        "pid": pid,
        "pid_start": int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]),
        "pinned": True,
        "card": None if gpu is None else str(gpu),
        "backend": gpu_backend,
        "priority": priority,
        "max_time": None if max_time is None else _seconds(max_time),
        "host_needs": None if host_mib is None else _bytes(host_mib),
        "needs": None if needs_mib is None else _bytes(needs_mib),
        "grace": _seconds(grace),
        "drain_max": 0,
        "stop_signal": int(stop_signal or (signal.SIGINT if _in_notebook() else signal.SIGTERM)),
        "no_borrow": no_borrow,
    }
    request = {key: value for key, value in request.items() if value is not None}
    held = _Lease(path, request, -1 if wait is None else _seconds(wait), quiet)
    grant = held.acquire()

    _last_card[:] = [grant["addr"]]
    variables = grant["env"] | {"BERTH_SOCKET": path, "BERTH_PCI_ADDRESS": grant["addr"]}
    if os.environ.get("HSA_OVERRIDE_GFX_VERSION") == "":  # ROCm would hide every GPU
        variables["HSA_OVERRIDE_GFX_VERSION"] = None
    before = _set_environment(variables)
    _thread.holds_lease = True
    failed = True
    try:
        yield dict(os.environ)
        failed = False
    finally:
        if os.getpid() == pid:  # a forked child that leaves the block ends nothing
            _thread.holds_lease = False
            _set_environment(before)
            _free_cached_memory()
            try:
                held.release()
            except LeaseError as error:
                if not failed:
                    raise
                _say(str(error))  # the block's own exception matters more


def acquire(name: str | None = None, **options: Any) -> dict[str, str]:
    """As entering lease(). Running it twice, as cells are run, still takes one lease."""
    return _thread.acquired.enter_context(lease(name, **options))


def release() -> None:
    """Ends this thread's acquire(), if there was one."""
    _thread.acquired.close()


if __name__ == "__main__":
    with lease("example"):
        sys.exit(subprocess.call(sys.argv[1:]))
