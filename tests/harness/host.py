"""Hosts with AMD cards: a sysroot that a test edits, and the simulated host that owns one."""

import contextlib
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
BUILD = Path(os.environ.get("BERTH_BUILD", REPOSITORY / "build"))
FIXTURES = BUILD / "fixtures"
SIMHOST = FIXTURES / "berth-simhost"
SIMJOB = FIXTURES / "berth-simjob"

KERNELS = ["6.1", "6.12", "6.14", "7.2"]


def open_files(pid):
    """Each of a process's links in /proc, and its file. One that closes meanwhile is left out."""
    files = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[link] = link.readlink()
    return files


def descriptor_count(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def children(pid):
    """Zombies count. A killed child stays one while it is traced, as the leak checker does at exit,
    so a test waits for this list to empty."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def memory_kib(pid, key="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0])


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
        self.env = {}  # what programs on this host need besides `flags`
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

    def probe(self, backend="amd", env=None):
        """The status object from `berthctl probe`."""
        command = [BUILD / "bin/berthctl", "probe", *self.flags, "--gpu-backend", backend, "--json"]
        return json.loads(subprocess.check_output(command, env=os.environ | self.env | (env or {})))

    def device(self, card=0):
        return self.sysroot / "sys/devices/pci0000:00" / self.addresses[card]

    def write(self, path, text):
        """Replaces a file by rename. A relative path is under the sysroot."""
        path = self.sysroot / path
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{path.name}")
        temporary.write_text(f"{text}\n")
        temporary.replace(path)

    def make_hang(self, path):
        """Puts a FIFO in a file's place, so that whoever opens it waits."""
        os.mkfifo(path.with_name(".fifo"))
        path.with_name(".fifo").replace(path)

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

    def process(self, name="idle"):
        """Starts a process of that name which does nothing, to own entries in the sysroot."""
        program = self.sysroot / "bin" / name
        program.parent.mkdir(exist_ok=True)
        if not program.exists():
            program.symlink_to(shutil.which("cat"))
        process = self.spawn(
            "cat", executable=program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        # An echo shows that the exec is over, and with it the change of name.
        process.stdin.write(b".")
        process.stdout.read(1)
        return process

    def add_used(self, card=0, **sizes):
        """Moves the counters: add_used(gtt=GIB). A SimHost's are its own; see leak()."""
        for pool, size in sizes.items():
            self.write(self.device(card) / f"mem_info_{pool}_used", self.used(pool, card) + size)

    def set_descriptor(self, pid, fd, target, fdinfo):
        self.write(f"proc/{pid}/fdinfo/{fd}", f"pos:\t0\nflags:\t02100002\n{fdinfo}")
        link = self.sysroot / f"proc/{pid}/fd/{fd}"
        link.parent.mkdir(exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(target)

    def set_client(self, pid, client_id, fd=4, card=0, node=None, lines="", **sizes):
        """Gives a process a DRM client: set_client(pid, 7, resident_gtt=GIB, shared_gtt=MIB)."""
        text = f"drm-driver:\tamdgpu\ndrm-client-id:\t{client_id}\n"
        text += f"drm-pdev:\t{self.addresses[card]}\n"
        text += "".join(f"drm-{key.replace('_', '-')}:\t{size}\n" for key, size in sizes.items())
        self.set_descriptor(pid, fd, node or f"/dev/dri/renderD{128 + card}", text + lines)

    def set_kfd_context(self, pid, size=0, card=0):
        kfd = self.sysroot / "sys/class/kfd/kfd"
        gpu_id = int((kfd / f"topology/nodes/{card + 1}/gpu_id").read_text())
        self.write(kfd / f"proc/{pid}/vram_{gpu_id}", size)

    def make_unreadable(self, pid):
        """With a link to itself for a directory, since no mode would stop root."""
        descriptors = self.sysroot / f"proc/{pid}"
        descriptors.mkdir(exist_ok=True)
        for name in "fd", "fdinfo":
            if (descriptors / name).exists():
                (descriptors / name).rename(descriptors / f"{name}.hidden")
            (descriptors / name).symlink_to(name)


class Desktop(Sysroot):
    """Strix Halo driving a display. systemd holds a copy of the compositor's client, and the
    compositor shares each window's buffers with the program that draws in it."""

    def __init__(self):
        super().__init__("strix-halo")
        self.systemd = self.process("systemd")
        self.compositor = self.process("gnome-shell")
        self.browser = self.process("firefox")
        self.shared = 0
        self.add_used(vram=96 * MIB, gtt=200 * MIB)
        self.grow_shared_buffers(64 * MIB)

    def grow_shared_buffers(self, size):
        self.shared += size
        self.add_used(gtt=size)
        for process in self.systemd, self.compositor:
            sizes = {"resident_vram": 96 * MIB, "resident_gtt": self.shared}
            self.set_client(process.pid, 1, node="/dev/dri/card1", shared_gtt=self.shared, **sizes)
        self.set_client(
            self.browser.pid, 2, resident_gtt=200 * MIB + self.shared, shared_gtt=self.shared
        )


class MockNvml:
    """NVIDIA cards for a Sysroot, through fixtures/nvml. Each line is one that it reads."""

    def __init__(self, host, *lines):
        self._host = host
        self.node = host.sysroot / "nvml.node"
        self.env = {
            "BERTH_NVML_LIBRARY": str(FIXTURES / "libmock-nvml.so"),
            "BERTH_MOCK_NVML": str(host.sysroot / "nvml"),
        }
        if lines:
            self.set_cards(*lines)

    def set_cards(self, *lines):
        self._host.write("nvml", "\n".join(lines))

    def is_open_in(self, pid):
        return self.node in open_files(pid).values()


class SimHost(Sysroot):
    """A running berth-simhost. The delays are durations such as "200ms", or "forever". `options`
    are more of its flags, and `kernel` is one of KERNELS."""

    def __init__(
        self, machine="strix-halo", vram_delay="0", gtt_delay="0", kernel="7.2", options=()
    ):
        self._options = ["--vram-delay", vram_delay, "--gtt-delay", gtt_delay, "--kernel", kernel]
        self._options += options
        super().__init__(machine)

    def _fill(self):
        server = self.spawn(
            SIMHOST, *self._options, self.machine, self.sysroot, stdout=subprocess.PIPE, text=True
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
        """starts, overlaps, early_grants, violations, processes and buffers."""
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


class SimDesktop(SimHost):
    """A SimHost whose first card drives a screen. It is still until busy() or steps().

    A buffer's holders are PIDs, or the roles "compositor", "scanout", "browser" and "decoder".
    """

    def __init__(self, machine="strix-halo", readable=True, options=(), **settings):
        options = ["--desktop", "still", *["--unreadable-compositor"] * (not readable), *options]
        super().__init__(machine, options=options, **settings)
        self.pids = json.loads(self._ask("desktop"))

    def close(self):
        for directory in self.sysroot.glob("proc/*/fd*"):
            with contextlib.suppress(OSError):
                directory.chmod(0o755)
        super().close()

    def busy(self, seed=1):
        """Windows, video and the rest come, go and move by themselves until still()."""
        self._ask("busy", seed)

    def still(self):
        self._ask("still")

    def steps(self, count, seed=1):
        """Takes that many of a busy desktop's steps at once."""
        self._ask("steps", seed, count)

    def video(self, playing=True):
        self._ask("video", "on" if playing else "off")

    def move_console(self, pool):
        self._ask("console", pool)

    def create(self, size, *holders, prefers=("vram", "gtt"), discardable=False):
        """Returns the new buffer's id. With no holder, it is the kernel's."""
        return int(self._ask("create", size, *prefers, *["discardable"] * discardable, *holders))

    def move(self, buffer, pool):
        self._ask("move", buffer, pool)

    def destroy(self, buffer):
        self._ask("destroy", buffer)

    def place(self, buffer):
        return next(row["place"] for row in self.ledger()["buffers"] if row["id"] == buffer)
