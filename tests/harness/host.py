"""Hosts with AMD cards: a sysroot that a test edits, and the simulated host that owns one."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

REPOSITORY = Path(__file__).resolve().parents[2]
MACHINES = REPOSITORY / "fixtures/machines"
FIXTURES = Path(os.environ.get("BERTH_BUILD", REPOSITORY / "build")) / "fixtures"
SIMHOST = FIXTURES / "berth-simhost"
SIMJOB = FIXTURES / "berth-simjob"


class Sysroot:
    """The kernel's files for one of fixtures/machines. A context manager.

    A `card` is a place in the machine's list of cards, which is KFD's order.
    """

    def __init__(self, machine="strix-halo"):
        self.machine = MACHINES / f"{machine}.json"
        self.addresses = [card["address"] for card in json.loads(self.machine.read_text())["cards"]]
        # Not pytest's tmp_path: a socket's path must be short, and other users must get in.
        self.sysroot = Path(tempfile.mkdtemp(prefix="berth-host-"))
        self.sysroot.chmod(0o755)
        self._processes = []
        self._fill()

    def _fill(self):
        subprocess.run([SIMHOST, "--write-only", self.machine, self.sysroot], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for process in self._processes:
            with process:
                process.kill()
        shutil.rmtree(self.sysroot)

    @property
    def flags(self):
        """What points berthd or `berthctl probe` at this host."""
        return ["--gpu-backend", "amd", "--sysroot", str(self.sysroot)]

    def device(self, card=0):
        return self.sysroot / "sys/devices/pci0000:00" / self.addresses[card]

    def write(self, path, text):
        """Replaces a file by rename. A relative path is under the sysroot."""
        path = self.sysroot / path
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{path.name}")
        temporary.write_text(f"{text}\n")
        temporary.replace(path)

    def used(self, pool, card=0):
        return int((self.device(card) / f"mem_info_{pool}_used").read_text())

    def bind(self, driver, card=0):
        """Moves the card to another driver, or with None to none."""
        device = self.device(card)
        lines = (device / "uevent").read_text().splitlines()
        lines = [line for line in lines if not line.startswith("DRIVER=")]
        self.write(device / "uevent", "\n".join([f"DRIVER={driver}"] * bool(driver) + lines))
        (device / "driver").unlink(missing_ok=True)
        if driver:
            (device / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def spawn(self, *command, **options):
        """Starts a process that ends with the host at the latest."""
        process = subprocess.Popen(command, **options)
        self._processes.append(process)
        return process


class SimHost(Sysroot):
    """A running berth-simhost. The delays are durations such as "200ms", or "forever"."""

    def __init__(self, machine="strix-halo", vram_delay="0", gtt_delay="0"):
        self._delays = ["--vram-delay", vram_delay, "--gtt-delay", gtt_delay]
        super().__init__(machine)

    def _fill(self):
        server = self.spawn(
            SIMHOST, *self._delays, self.machine, self.sysroot, stdout=subprocess.PIPE, text=True
        )
        self.socket = server.stdout.readline().strip()
        self.env = {"BERTH_SIMHOST": self.socket}

    def _ask(self, *words):
        request = " ".join(map(str, words))
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(self.socket)
            connection.send(request.encode())
            code, _, text = connection.recv(MIB).decode().partition(" ")
        if int(code) < 0:
            raise OSError(-int(code), os.strerror(-int(code)), request)
        return text

    def delay(self, pool, duration):
        self._ask("delay", pool, duration)

    def hold(self, pool):
        """From now on, the dead keep their "vram" or "gtt" until release()."""
        self.delay(pool, "forever")

    def release(self, pool):
        self._ask("release", pool)

    def leak(self, pool, size, card=0):
        """Moves a counter, up or down, with no client to explain it."""
        self._ask("leak", card, pool, size)

    def set_ram_available(self, size):
        self._ask("ram", size)

    def set_pressure(self, percent):
        self._ask("pressure", percent)

    def ledger(self):
        """starts, overlaps, early_grants, violations, and processes (pid, lease, alive, sizes)."""
        return json.loads(self._ask("ledger"))

    @staticmethod
    def job(*flags, **sizes):
        """The command line of a job: job("--until-eof", vram=64 * MIB, gtt=GIB)."""
        return [str(SIMJOB), *flags, *(f"--{kind}={size}B" for kind, size in sizes.items())]

    def start_outsider(self, *flags, **sizes):
        """Starts a job under no lease, and returns once it holds its memory."""
        env = {k: v for k, v in os.environ.items() if k != "BERTH_LEASE"} | self.env
        command = self.job("--until-eof", *flags, **sizes)
        process = self.spawn(*command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout.readline().startswith(b"ready")
        return process
