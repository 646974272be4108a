"""The Debian package: under lintian, and installed in a virtual machine with a real systemd."""

import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest
from harness.host import BUILD, MACHINES, REPOSITORY, SIMHOST, SIMJOB
from harness.models import TINY_MODEL

GUEST = Path(__file__).with_name("guest")
CHECKS = re.findall(r"^check_(\w+)\(\) {$", GUEST.read_text(), re.M)

# What the package depends on, a systemd with user sessions, a kernel that needs no initramfs, and
# the programs that Berth must get along with.
GUEST_PACKAGES = (
    "libcjson1 libcurl4 libmicrohttpd12 libpcre2-8-0 libutf8proc2 jq"
    " dbus libpam-systemd systemd-sysv udev linux-image-cloud-amd64"
    " needrestart munge slurm-client slurmctld slurmd iproute2"
)

UNIT = """
[Unit]
After=multi-user.target
# It runs needrestart, which would otherwise restart it.
RefuseManualStop=yes
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/srv/guest
StandardOutput=tty
"""


@pytest.fixture(scope="module")
def package():
    if built := os.environ.get("BERTH_DEB"):
        return Path(built)
    subprocess.run(["make", "deb", f"BUILD={BUILD}"], cwd=REPOSITORY, check=True)
    return next(BUILD.glob("deb/berth_*.deb"))


def test_lintian_finds_no_error(package):
    lint = subprocess.run(["lintian", package], capture_output=True, text=True)
    assert lint.returncode == 0, lint.stdout


def debian_root():
    """Kept in the build folder, since it takes a download."""
    archive = BUILD / f"bookworm-{zlib.crc32(GUEST_PACKAGES.encode()):08x}.tar"
    if not archive.exists():
        partial = archive.with_stem("partial")
        options = ["--variant=apt", f"--include={GUEST_PACKAGES}"]
        subprocess.run(["mmdebstrap", *options, "bookworm", partial], check=True)
        partial.rename(archive)
    return archive


@pytest.fixture(scope="module")
def console(package, tmp_path_factory):
    """Boots a fresh Debian with no network, and returns what tests/ops/guest printed."""
    if os.geteuid() != 0:
        pytest.skip("building the guest's root needs root")
    root = tmp_path_factory.mktemp("root")
    disk = root.with_suffix(".img")

    subprocess.run(["tar", "-xf", debian_root(), "-C", root], check=True)
    shutil.copy(package, root / "srv/berth.deb")
    lessons = TINY_MODEL.with_name("lessons.json")
    for path in (GUEST, SIMHOST, SIMJOB, MACHINES / "strix-halo.json", TINY_MODEL, lessons):
        shutil.copy(path, root / "srv")
    (root / "etc/systemd/system/checks.service").write_text(UNIT)
    for service in root.glob("etc/systemd/system/multi-user.target.wants/slurm*"):
        service.unlink()  # the guest starts Slurm once it has configured it
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, disk, "2G"], check=True)

    boot = "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 systemd.wants=checks.service"
    command = ["qemu-system-x86_64", "-m", "1G", "-nographic", "-no-reboot", "-nic", "none"]
    command += ["-kernel", next(root.glob("boot/vmlinuz-*"))]
    command += ["-append", f"{boot} systemd.mask=serial-getty@ttyS0.service"]
    command += [
        "-drive",
        f"file={disk},if=none,id=d,format=raw",
        "-device",
        "nvme,serial=0,drive=d",
    ]
    with open(BUILD / "guest.log", "wb") as log:  # to follow while it runs
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, check=True)
    printed = (BUILD / "guest.log").read_text(errors="replace")
    shutil.rmtree(root)
    disk.unlink()
    print(printed)
    return printed.splitlines()


@pytest.mark.parametrize("check", CHECKS)
def test_under_systemd(console, check):
    assert f"ok check_{check}" in console
